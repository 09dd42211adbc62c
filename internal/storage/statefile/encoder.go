package statefile

import (
	"bytes"
	"encoding/gob"

	"gateway/internal/syncutil"
	"gateway/limit"
)

// snapshotEncoder writes any number of gob streams without allocating for their counters. The saver
// runs continuously, so its garbage would let the heap grow to twice the size of the counter table.
//
// A new gob.Encoder allocates a buffer as large as its value. So one is reused, and
// the type definitions, which it sends only once, are repeated at the start of each stream.
type snapshotEncoder struct {
	output          bytes.Buffer
	encoder         *gob.Encoder // writes to output; nil until the first use
	typeDefinitions []byte
	counters        counterBuffer
}

var encoderPool syncutil.Pool[snapshotEncoder]

// appendSnapshot appends a snapshotV1 to output, after the type definitions if startsStream is set.
func (e *snapshotEncoder) appendSnapshot(snapshot limit.Snapshot, firstJournal uint64, startsStream bool) error {
	if e.encoder == nil {
		if err := e.createEncoder(); err != nil {
			return err
		}
	}
	if startsStream {
		e.output.Write(e.typeDefinitions)
	}
	value := e.counters.convertSnapshot(snapshot)
	value.FirstJournal = firstJournal
	return e.encoder.Encode(&value)
}

// createEncoder encodes an empty value twice. The type definitions are the prefix that only the first output has.
func (e *snapshotEncoder) createEncoder() error {
	encoder, start := gob.NewEncoder(&e.output), e.output.Len()
	defer e.output.Truncate(start)
	var ends [2]int
	for i := range ends {
		if err := encoder.Encode(&snapshotV1{}); err != nil {
			return err
		}
		ends[i] = e.output.Len()
	}
	valueSize := ends[1] - ends[0]
	e.encoder, e.typeDefinitions = encoder, bytes.Clone(e.output.Bytes()[start:ends[0]-valueSize])
	return nil
}
