package certs

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"gateway/internal/syncutil"

	"github.com/mholt/acmez/v3/acme"
)

// sharedChallengeCacheTTL bounds the reads of the shared store that clients can cause.
const sharedChallengeCacheTTL = 250 * time.Millisecond

// pendingChallenges holds the challenge of a domain's current order.
type pendingChallenges struct {
	own atomic.Pointer[acme.Challenge]

	mu           sync.Mutex
	shared       acme.Challenge // another gateway's
	sharedReadAt time.Time
}

// findChallenge returns the pending challenge of this or another gateway. d may be nil.
func (d *acmeDomain) findChallenge(challengeType string) (challenge acme.Challenge, ok bool) {
	if d == nil {
		return challenge, false
	}
	if own := d.challenges.own.Load(); own != nil {
		challenge = *own
	} else if d.source.shared != nil {
		challenge = d.readSharedChallenge()
	}
	return challenge, challenge.Type == challengeType
}

func (d *acmeDomain) readSharedChallenge() acme.Challenge {
	c, requestedAt := &d.challenges, time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if requestedAt.Sub(c.sharedReadAt) >= sharedChallengeCacheTTL {
		c.shared, c.sharedReadAt = acme.Challenge{}, time.Now()
		if encoded, err := d.source.shared.readValue(context.Background(), d.name+challengeSuffix); err == nil {
			_ = json.Unmarshal(encoded, &c.shared) // fails if there is none
		}
	}
	return c.shared
}

// challengeSolver is the acmez.Solver of one order. The listeners answer the challenge.
type challengeSolver struct {
	domain       *acmeDomain
	hasPresented bool
}

func (s *challengeSolver) Present(ctx context.Context, challenge acme.Challenge) error {
	d := s.domain
	d.challenges.own.Store(&challenge)
	if shared := d.source.shared; shared != nil {
		encoded, err := json.Marshal(challenge)
		if err == nil {
			err = shared.writeValueWithTTL(ctx, d.name+challengeSuffix, encoded, orderLockTTL)
		}
		d.logStorageError(ctx, err) // the authority may still reach this gateway
		if !syncutil.Sleep(ctx, sharedChallengeCacheTTL) {
			return ctx.Err()
		}
	}
	s.hasPresented = true
	return nil
}

func (s *challengeSolver) CleanUp(ctx context.Context, _ acme.Challenge) error {
	s.domain.challenges.own.Store(nil)
	if shared := s.domain.source.shared; shared != nil {
		shared.deleteValue(ctx, s.domain.name+challengeSuffix)
	}
	return nil
}
