package replay

const (
	batchSize     = 256
	queuedBatches = 64
)

// A batchChannel sends items, in order and in batches, to a consumer goroutine,
// so that the stages of a replay run in parallel.
type batchChannel[T any] struct {
	batch      []T
	full, free chan []T
	done       chan struct{}
}

func startBatchChannel[T any](consume func(T)) *batchChannel[T] {
	b := &batchChannel[T]{full: make(chan []T, queuedBatches), free: make(chan []T, queuedBatches), done: make(chan struct{})}
	for range queuedBatches {
		b.free <- nil
	}
	b.batch = <-b.free
	go func() {
		defer close(b.done)
		for batch := range b.full {
			for _, item := range batch {
				consume(item)
			}
			b.free <- batch[:0]
		}
	}()
	return b
}

func (b *batchChannel[T]) sendItem(item T) {
	if b.batch = append(b.batch, item); len(b.batch) == batchSize {
		b.full <- b.batch
		b.batch = <-b.free
	}
}

// closeAndWait returns once every item has been consumed.
func (b *batchChannel[T]) closeAndWait() {
	b.full <- b.batch
	close(b.full)
	<-b.done
}
