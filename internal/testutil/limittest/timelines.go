// Package limittest holds what the tests of the limiter and of its stores have
// in common: timelines that every implementation of an algorithm must follow,
// and a suite that every store must pass.
package limittest

import (
	"context"
	"testing"
	"time"

	"gateway/limit"
	"gateway/limit/meter"
	"gateway/limit/store"
)

// StartTime is when timelines begin: on the hour, so that windows begin with them.
var StartTime = time.Date(2024, 3, 4, 12, 0, 0, 0, time.UTC)

// Timeline is a sequence of requests from one client against a limit of Count per Period.
type Timeline struct {
	Name      string
	Algorithm limit.Algorithm
	Size      int64 // of a bucket, counting the request that is served at once
	Cost      int64
	Steps     []Step
}

// Step sends requests at one moment.
type Step struct {
	At                         time.Duration
	RequestCount, AllowedCount int
	RetryAfter                 time.Duration // of the last request, if it is refused
}

// The rate of every timeline.
const (
	Count  = 5
	Period = 10 * time.Second
)

const (
	s  = time.Second
	us = time.Microsecond
)

// Timelines covers each algorithm's refill, Retry-After and cost, and a clock that steps back.
var Timelines = []Timeline{
	{"token bucket", limit.TokenBucket, 3, 1, []Step{
		{0, 5, 3, 2 * s}, {2*s - us, 1, 0, us}, {2 * s, 2, 1, 2 * s}, {7 * s, 3, 2, s},
		{s, 1, 0, 7 * s}, {8 * s, 2, 1, 2 * s}, {100 * s, 4, 3, 2 * s},
	}},
	{"token bucket with a cost", limit.TokenBucket, 5, 2, []Step{{0, 3, 2, 2 * s}, {2 * s, 2, 1, 4 * s}}},
	{"leaky bucket", limit.LeakyBucket, 3, 1, []Step{
		{0, 5, 3, 2 * s}, {2 * s, 2, 1, 2 * s}, {s, 1, 0, 3 * s}, {8 * s, 4, 3, 2 * s},
	}},
	{"fixed window", limit.FixedWindow, 5, 1, []Step{
		{3 * s, 4, 4, 0}, {9 * s, 3, 1, s}, {10*s - us, 1, 0, us}, {10 * s, 4, 4, 0},
		{9 * s, 2, 1, 11 * s}, {35 * s, 6, 5, 5 * s},
	}},
	{"fixed window with a cost", limit.FixedWindow, 5, 2, []Step{{0, 3, 2, 10 * s}, {10 * s, 3, 2, 10 * s}}},
	{"sliding window", limit.SlidingWindow, 5, 1, []Step{
		{9 * s, 6, 5, 3 * s}, {10 * s, 1, 0, 2 * s}, {12*s - us, 1, 0, us}, {12 * s, 2, 1, 2 * s},
		{5 * s, 1, 0, 9 * s}, {18 * s, 4, 3, 2 * s}, {25 * s, 4, 3, 2500 * time.Millisecond}, {60 * s, 6, 5, 12 * s},
	}},
	{"sliding window with a cost", limit.SlidingWindow, 5, 2, []Step{{0, 3, 2, 12500 * time.Millisecond}, {15 * s, 2, 1, 2500 * time.Millisecond}}},
	{"sliding log", limit.SlidingLog, 5, 1, []Step{
		{s, 2, 2, 0}, {6 * s, 4, 3, 5 * s}, {11*s - us, 1, 0, us}, {11 * s, 3, 2, 5 * s},
		{8 * s, 1, 0, 8 * s}, {16 * s, 1, 1, 0}, {14 * s, 3, 2, 7 * s}, {24 * s, 5, 4, 2 * s},
	}},
	{"sliding log with a cost", limit.SlidingLog, 5, 2, []Step{{0, 1, 1, 0}, {4 * s, 2, 1, 6 * s}, {10 * s, 2, 1, 4 * s}}},
}

// Run checks an implementation against the timeline. send returns the number of
// allowed requests and the last request's RetryAfter.
func (tl *Timeline) Run(t *testing.T, send func(now time.Time, requests int) (allowed int, retry time.Duration)) {
	t.Helper()
	for _, step := range tl.Steps {
		if allowed, retry := send(StartTime.Add(step.At), step.RequestCount); allowed != step.AllowedCount || retry != step.RetryAfter {
			t.Errorf("%s, at %v: %d of %d allowed and retry in %v, expected %d and %v",
				tl.Name, step.At, allowed, step.RequestCount, retry, step.AllowedCount, step.RetryAfter)
		}
	}
}

// RunTimelines checks a store's arithmetic against all the timelines.
func RunTimelines(t *testing.T, shared store.Store) {
	t.Helper()
	for i, tl := range Timelines {
		size := float64(tl.Size)
		params := &store.RuleParams{
			Meter: meter.Meter{Algorithm: tl.Algorithm, Period: Period.Microseconds(), Limit: size, Rate: Count},
			Cost:  float64(tl.Cost), StoreLimit: size,
		}
		tl.Run(t, func(now time.Time, requestCount int) (int, time.Duration) {
			requests := []store.SyncRequest{{Key: store.Key{Rule: uint64(i)}, Params: params, Now: now.UnixMicro(), From: 1, PendingCount: requestCount}}
			if err := shared.SyncCounters(context.Background(), requests); err != nil {
				t.Fatal(err)
			}
			reply := requests[0].Reply
			if reply.Granted == requestCount {
				return requestCount, 0
			}
			return reply.Granted, time.UnixMicro(reply.RetryAt).Sub(now)
		})
	}
}
