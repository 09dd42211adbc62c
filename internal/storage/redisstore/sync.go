package redisstore

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"gateway/limit/store"
)

// SyncCounters applies the requests with sync.lua. Those whose counter is probably new first
// try SET NX, which costs Redis a fraction of the script's time.
func (s *Store) SyncCounters(ctx context.Context, requests []store.SyncRequest) error {
	if !slices.ContainsFunc(requests, func(request store.SyncRequest) bool { return request.IsProbablyNew }) {
		return s.syncWithScript(ctx, requests)
	}
	pipe, created := s.getClient().Pipeline(), make([]*redis.BoolCmd, len(requests))
	for i := range requests {
		request, counter := &requests[i], new(store.SharedCounter)
		if request.IsProbablyNew && !counter.ApplyRequest(request) && !request.Reply.Lost && counter.ExpiresAt(request) > request.Now {
			ttl := time.Duration(counter.ExpiresAt(request)-request.Now)*time.Microsecond + time.Second
			created[i] = pipe.SetNX(ctx, s.counterPrefix+request.Key.String(), encodeCounter(counter), ttl.Truncate(time.Second)+time.Second)
		}
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return s.reloadClusterOnError(ctx, err)
	}
	var remaining []store.SyncRequest
	var indexes []int
	for i, command := range created {
		if command == nil || !command.Val() {
			remaining, indexes = append(remaining, requests[i]), append(indexes, i)
		}
	}
	err := s.syncWithScript(ctx, remaining)
	for i, index := range indexes {
		requests[index].Reply = remaining[i].Reply
	}
	return err
}

// syncWithScript sends the requests in one round trip: as one script call or, in a
// Cluster, where a script may access only one slot, as a pipeline of calls.
func (s *Store) syncWithScript(ctx context.Context, requests []store.SyncRequest) error {
	size := len(requests)
	if s.getClient().cluster != nil {
		size = 1
	}
	batches := slices.Collect(slices.Chunk(requests, max(size, 1)))
	unexecuted, err := s.execSyncScript(ctx, batches, "evalsha", syncScript.Hash())
	if err == nil && len(unexecuted) > 0 {
		_, err = s.execSyncScript(ctx, unexecuted, "eval", syncSource)
	}
	return s.reloadClusterOnError(ctx, err)
}

// execSyncScript calls the script once per batch. It returns the batches that failed with NOSCRIPT.
func (s *Store) execSyncScript(ctx context.Context, batches [][]store.SyncRequest, commandName, script string) (unexecuted [][]store.SyncRequest, err error) {
	pipe := s.getClient().Pipeline()
	commands := make([]*redis.Cmd, len(batches))
	for i, requests := range batches {
		commands[i] = s.buildSyncCommand(ctx, requests, commandName, script)
		if err := pipe.Process(ctx, noRetryCmd{commands[i]}); err != nil {
			return nil, err
		}
	}
	if _, err := pipe.Exec(ctx); err != nil && !redis.HasErrorPrefix(err, "NOSCRIPT") {
		return nil, err
	}
	for i, command := range commands {
		encoded, err := command.Text()
		if redis.HasErrorPrefix(err, "NOSCRIPT") {
			unexecuted = append(unexecuted, batches[i])
			continue
		}
		if err == nil {
			err = decodeReplies(encoded, batches[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return unexecuted, nil
}

func (s *Store) buildSyncCommand(ctx context.Context, requests []store.SyncRequest, commandName, script string) *redis.Cmd {
	const firstKeyIndex, typicalHeaderSize, typicalRequestSize = 3, 160, 112                          // the last two in bytes
	args := append(make([]any, 0, firstKeyIndex+len(requests)+2), commandName, script, len(requests)) //nolint:forbidigo // The library's type for arguments.
	text := make([]byte, 0, typicalHeaderSize+typicalRequestSize*len(requests))
	for i := range requests {
		start := len(text)
		text = requests[i].Key.AppendTo(append(text, s.counterPrefix...))
		args = append(args, text[start:])
	}
	args = append(args, s.channel, appendRequests(text[len(text):], requests))
	command := redis.NewCmd(ctx, args...)
	command.SetFirstKeyPos(firstKeyIndex)
	return command
}

// encodeCounter returns the value that sync.lua would store.
func encodeCounter(counter *store.SharedCounter) []byte {
	const nodeRecordSize = 3 * doubleSize
	usage := &counter.Usage
	buf := appendDoubles(make([]byte, 0, 16*doubleSize), float64(usage.At), usage.Amount, usage.Previous,
		float64(counter.SyncUntil), float64(counter.NextRevocationAt), float64(len(counter.Nodes)*nodeRecordSize))
	for _, node := range counter.Nodes {
		buf = appendDoubles(buf, float64(node.ID), float64(node.ReportSeq), float64(node.SyncUntil))
	}
	if usage.Log != nil {
		for _, entry := range usage.Log.Entries[usage.Log.FirstLive:] {
			buf = appendDoubles(buf, float64(entry.At), entry.Amount)
		}
	}
	return buf
}
