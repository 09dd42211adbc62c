// Package challenge issues proof-of-work challenges, and exchanges their solutions for signed
// clearances. Both are self-contained tokens, so any gateway with the same key accepts them.
package challenge

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// ClearanceTTL is how long a clearance is valid, from the time of its challenge.
	ClearanceTTL = 24 * time.Hour
	challengeTTL = 5 * time.Minute
	// maxClockSkew is how far the clock of another gateway may be ahead.
	maxClockSkew = 5 * time.Minute

	// Each bit of difficulty doubles the work: a solution takes nonceCount << difficulty hashes on average.
	minDifficulty, maxDifficulty = 15, 20
	// difficultyDecayInterval is how long solutions must stay below half the capacity for the difficulty to fall by one.
	difficultyDecayInterval = 10 * time.Second

	// KeySize is the length of a generated key.
	KeySize = 32
	// maxKeyCount bounds the signing key and the earlier keys that still verify.
	maxKeyCount = 4
	// redeemedTableSize bounds the solutions that are remembered, only so that a replay is not counted again.
	redeemedTableSize = 1 << 16
)

// The errors of RedeemSolution.
var (
	ErrInvalidSolution = errors.New("the solution is not valid")
	ErrExpired         = errors.New("the challenge has expired")
)

// Authority issues and verifies tokens. It is safe for concurrent use.
type Authority struct {
	generatedKeys atomic.Pointer[[]*signingKey] // the first one signs
	configuredKey atomic.Pointer[signingKey]    // replaces generatedKeys if set

	difficulty               atomic.Int32
	issuedCount, solvedCount atomic.Uint64

	mu                sync.Mutex
	redeemed          *[redeemedTableSize]uint32 // direct-mapped fingerprints; created on first use
	solvedAtLastTick  uint64
	lastTick          time.Time
	lastHighSolveRate time.Time
}

// Stats counts challenges since the process started.
type Stats struct {
	Issued, Solved uint64
	// Difficulty is the current work relative to the minimum: 1, 2, 4 and so on.
	Difficulty int
}

// NewAuthority returns an Authority with a random key.
func NewAuthority() *Authority {
	a, key := new(Authority), make([]byte, KeySize)
	rand.Read(key)
	a.generatedKeys.Store(&[]*signingKey{{secret: key}})
	a.difficulty.Store(minDifficulty)
	return a
}

// SetSecret derives the only key from the configured secret. An empty one selects the generated keys.
func (a *Authority) SetSecret(secret string) {
	if secret == "" {
		a.configuredKey.Store(nil)
		return
	}
	key := sha256.Sum256([]byte(secret))
	a.configuredKey.Store(&signingKey{secret: key[:]})
}

// ListKeys returns the generated keys, the signing key first.
func (a *Authority) ListKeys() (keys [][]byte) {
	for _, key := range *a.generatedKeys.Load() {
		keys = append(keys, key.secret)
	}
	return keys
}

// AdoptKey makes secret the signing key. The previous keys still verify, so no client is challenged again.
func (a *Authority) AdoptKey(secret []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	previous := slices.DeleteFunc(slices.Clone(*a.generatedKeys.Load()), func(k *signingKey) bool { return bytes.Equal(k.secret, secret) })
	keys := append([]*signingKey{{secret: secret}}, previous[:min(len(previous), maxKeyCount-1)]...)
	a.generatedKeys.Store(&keys)
}

func (a *Authority) appendSignedToken(dst []byte, t token) []byte {
	key := a.configuredKey.Load()
	if key == nil {
		key = (*a.generatedKeys.Load())[0]
	}
	key.signToken(&t)
	return hex.AppendEncode(dst, t[:])
}

func (a *Authority) isAuthentic(t *token, kind tokenKind) bool {
	if t.kind() != kind {
		return false
	}
	if key := a.configuredKey.Load(); key != nil {
		return key.verifyToken(t)
	}
	for _, key := range *a.generatedKeys.Load() {
		if key.verifyToken(t) {
			return true
		}
	}
	return false
}

func isUnexpired(t *token, ttl time.Duration, now time.Time) bool {
	age := now.Sub(t.issuedAt())
	return age > -maxClockSkew && age < ttl
}

// appendChallengeToken appends a new challenge for a client in network, which is a /24 or a /48.
func (a *Authority) appendChallengeToken(dst []byte, network [16]byte, now time.Time) []byte {
	// The first byte is that of a multicast address, so an ID never equals a client's address.
	id := ID{0xff}
	digest := sha256.Sum256(network[:])
	copy(id[1:6], digest[:])
	binary.BigEndian.PutUint16(id[6:], uint16(mathrand.Uint32()))
	binary.BigEndian.PutUint64(id[8:], mathrand.Uint64())
	a.issuedCount.Add(1)
	return a.appendSignedToken(dst, newToken(kindChallenge, int(a.difficulty.Load()), now, id))
}

// RedeemSolution verifies the value of SolutionHeader, and returns a clearance. The
// same solution always yields the same clearance, so reusing it gains nothing.
func (a *Authority) RedeemSolution(solution []byte, now time.Time) (clearance []byte, err error) {
	text, nonces, _ := bytes.Cut(solution, []byte{'.'})
	t, ok := parseToken(text)
	if !ok || !a.isAuthentic(&t, kindChallenge) || !verifyProof(&t, nonces) {
		return nil, ErrInvalidSolution
	}
	if !isUnexpired(&t, challengeTTL, now) {
		return nil, ErrExpired
	}
	a.countSolution(t.id())
	return a.appendSignedToken(nil, newToken(kindClearance, 0, t.issuedAt(), t.id())), nil
}

// countSolution ignores a replay, which must not raise the difficulty for other clients.
func (a *Authority) countSolution(id ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.redeemed == nil {
		a.redeemed = new([redeemedTableSize]uint32)
	}
	entry, fingerprint := &a.redeemed[binary.BigEndian.Uint32(id[8:])%redeemedTableSize], binary.BigEndian.Uint32(id[12:])|1
	if *entry != fingerprint {
		*entry = fingerprint
		a.solvedCount.Add(1)
	}
}

// VerifyClearance returns the ID of a clearance that is authentic and unexpired.
func (a *Authority) VerifyClearance(clearance []byte, now time.Time) (id ID, isValid bool) {
	t, ok := parseToken(clearance)
	return t.id(), ok && isUnexpired(&t, ClearanceTTL, now) && a.isAuthentic(&t, kindClearance)
}

// AdjustDifficulty doubles the work while solutions arrive faster than capacity, the requests
// per second that the overloaded upstreams serve; 0 means that none is overloaded. Call it once a second.
func (a *Authority) AdjustDifficulty(now time.Time, capacity float64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	solvedCount, difficulty := a.solvedCount.Load(), a.difficulty.Load()
	solveRate := float64(solvedCount-a.solvedAtLastTick) / now.Sub(a.lastTick).Seconds()
	a.solvedAtLastTick, a.lastTick = solvedCount, now
	switch {
	case capacity > 0 && solveRate > capacity:
		difficulty, a.lastHighSolveRate = difficulty+1, now
	case capacity > 0 && solveRate > capacity/2:
		a.lastHighSolveRate = now
	case now.Sub(a.lastHighSolveRate) >= difficultyDecayInterval:
		difficulty, a.lastHighSolveRate = difficulty-1, now
	}
	a.difficulty.Store(max(minDifficulty, min(difficulty, maxDifficulty)))
}

// Stats returns the current statistics.
func (a *Authority) Stats() Stats {
	return Stats{Issued: a.issuedCount.Load(), Solved: a.solvedCount.Load(), Difficulty: 1 << (a.difficulty.Load() - minDifficulty)}
}
