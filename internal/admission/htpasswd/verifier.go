// Package htpasswd verifies HTTP Basic credentials against htpasswd files. It hashes a
// correct password once, bounds the CPU spent on hashing, and limits failures per client.
package htpasswd

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"hash/maphash"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"gateway/internal/transport/httpmsg"
	"gateway/localcache"
)

const (
	// A client may fail failureBurst times, and then once per failureInterval, for each file.
	failureBurst    = 10
	failureInterval = 6 * time.Second
	maxClients      = 50_000

	maxPendingHashes = 256
	hashWaitTimeout  = 5 * time.Second
	// maxCredentialsLength is that of "user:password". htpasswd allows 255 bytes for each.
	maxCredentialsLength = 513
)

var (
	errHashingBusy   = errors.New("too many passwords are waiting to be hashed")
	errWrongPassword = errors.New("the password does not match")
)

// Result is the outcome of Verify.
type Result struct {
	// Status is 0 for valid credentials. Otherwise it is 401, 429 after too many
	// failures, 500 if the file cannot be read, or 503 if hashing is saturated.
	Status int
	// User is set if Status is 0.
	User []byte
	// RetryAfter is set for 429 and 503.
	RetryAfter time.Duration
	// Err is a cause that the operator must see.
	Err error
}

// credentialDigest is a keyed hash of a user and a password.
type credentialDigest [sha256.Size]byte

// clientState limits the failures of one client on one file.
type clientState struct {
	// recoveredAt is when all failures will have expired, in Unix nanoseconds.
	recoveredAt int64
	// lastDigest identifies the latest charged attempt. A browser sends the same
	// credentials with every request of a page, and those count as one attempt.
	lastDigest credentialDigest
	// rejectedBy is the account that lastDigest failed against, or nil.
	rejectedBy *account
}

// Verifier is safe for concurrent use, and lives across reloads.
type Verifier struct {
	accounts fileCache[map[string]*account]
	groups   fileCache[map[membership]bool]
	clients  *localcache.Table[clientState]
	secret   [32]byte
	seed     maphash.Seed

	flights      singleflight.Group
	hashSlots    chan struct{}
	pendingCount atomic.Int32
}

// NewVerifier returns a verifier that hashes on at most half of the cores.
func NewVerifier() *Verifier {
	v := &Verifier{seed: maphash.MakeSeed(), hashSlots: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2))}
	v.accounts, v.groups = newFileCache(parseAccounts), newFileCache(parseGroups)
	v.clients = localcache.NewTable(maxClients, func(_ localcache.Key, state *clientState, now int64) float64 {
		return float64(max(0, state.recoveredAt-now))
	})
	_, _ = rand.Read(v.secret[:]) // It never returns an error.
	return v
}

// Verify checks the value of an Authorization header against filename. Result.User is appended to buffer.
// It may block while a password is hashed.
func (v *Verifier) Verify(buffer []byte, filename string, authorization []byte, client [16]byte, now time.Time) Result {
	var decoded [maxCredentialsLength]byte
	credentials := decodeCredentials(&decoded, authorization)
	user, password, isValid := bytes.Cut(credentials, []byte{':'})
	if !isValid {
		return Result{Status: http.StatusUnauthorized}
	}
	accounts, err := v.accounts.getFile(filename, now)
	if err != nil {
		return Result{Status: http.StatusInternalServerError, Err: err}
	}
	a := attempt{
		account: accounts[string(user)], digest: v.computeDigest(credentials), now: now.UnixNano(),
		slot: v.clients.NewSlot(localcache.Key{Client: client, Group: uint32(maphash.String(v.seed, filename))}),
	}
	result, needsHash := v.beginAttempt(&a)
	if needsHash {
		result = v.hashPassword(a.account, a.digest, bytes.Clone(password))
		v.endAttempt(&a, result.Status)
	}
	if result.Status == 0 {
		buffer = append(buffer, user...)
		result.User = buffer
	}
	return result
}

// IsGroupMember reports whether an AuthGroupFile lists user under group.
func (v *Verifier) IsGroupMember(filename, group string, user []byte, now time.Time) (bool, error) {
	members, err := v.groups.getFile(filename, now)
	return members[membership{strings.ToLower(group), string(user)}], err
}

// decodeCredentials returns "user:password", or nil if authorization is not valid Basic credentials.
func decodeCredentials(buffer *[maxCredentialsLength]byte, authorization []byte) []byte {
	const scheme = "Basic "
	if !httpmsg.HasPrefixFold(authorization, scheme) {
		return nil
	}
	encoded := bytes.TrimRight(httpmsg.TrimSpace(authorization[len(scheme):]), "=")
	if base64.RawStdEncoding.DecodedLen(len(encoded)) > len(buffer) {
		return nil
	}
	length, err := base64.RawStdEncoding.Decode(buffer[:], encoded)
	if err != nil || bytes.IndexByte(buffer[:length], 0) >= 0 {
		return nil
	}
	return buffer[:length]
}

func (v *Verifier) computeDigest(credentials []byte) credentialDigest {
	var buffer [len(v.secret) + maxCredentialsLength]byte
	return sha256.Sum256(append(append(buffer[:0], v.secret[:]...), credentials...))
}

// attempt is one call of Verify.
type attempt struct {
	account   *account // nil for an unknown user
	digest    credentialDigest
	slot      localcache.Slot
	now       int64
	isCharged bool
}

func (a *account) isVerified(digest credentialDigest) bool {
	if a == nil {
		return false
	}
	verified := a.verifiedDigest.Load()
	return verified != nil && subtle.ConstantTimeCompare(verified[:], digest[:]) == 1
}

// beginAttempt charges a failure before the password is hashed, so that parallel guesses cannot exceed the
// limit. A client over the limit is refused even with cached credentials, which would otherwise confirm a guess.
func (v *Verifier) beginAttempt(a *attempt) (result Result, needsHash bool) {
	v.clients.Lock(a.slot.Shard())
	defer v.clients.Unlock(a.slot.Shard())
	if state := v.clients.Find(&a.slot); state != nil {
		if delay := time.Duration(state.recoveredAt-a.now) - (failureBurst-1)*failureInterval; delay > 0 {
			return Result{Status: http.StatusTooManyRequests, RetryAfter: delay}, false
		}
	}
	if a.account.isVerified(a.digest) {
		return Result{}, false
	}
	state := v.clients.FindOrInsert(&a.slot, a.now)
	if a.isCharged = state.lastDigest != a.digest; a.isCharged {
		*state = clientState{recoveredAt: max(state.recoveredAt, a.now) + int64(failureInterval), lastDigest: a.digest}
	}
	result.Status = http.StatusUnauthorized
	if a.account != nil {
		result.Err = a.account.err
	}
	return result, a.account != nil && a.account.err == nil && state.rejectedBy != a.account
}

// endAttempt records a wrong password, or refunds the charge of a correct one.
func (v *Verifier) endAttempt(a *attempt, status int) {
	v.clients.Lock(a.slot.Shard())
	defer v.clients.Unlock(a.slot.Shard())
	state := v.clients.Find(&a.slot)
	switch {
	case state == nil:
	case status == http.StatusUnauthorized && state.lastDigest == a.digest:
		state.rejectedBy = a.account
	case status == 0 && a.isCharged:
		state.recoveredAt -= int64(failureInterval)
	}
}

// hashPassword shares one computation among concurrent requests with the same account and credentials.
func (v *Verifier) hashPassword(account *account, digest credentialDigest, password []byte) Result {
	//nolint:forbidigo // The signature is singleflight's.
	_, err, _ := v.flights.Do(string(digest[:])+account.hash, func() (any, error) {
		if account.isVerified(digest) {
			return nil, nil
		}
		if err := v.acquireHashSlot(); err != nil {
			return nil, err
		}
		defer func() { <-v.hashSlots }()
		if !account.checkPassword(password) {
			return nil, errWrongPassword
		}
		account.verifiedDigest.Store(&digest)
		return nil, nil
	})
	switch {
	case err == nil:
		return Result{}
	case errors.Is(err, errWrongPassword):
		return Result{Status: http.StatusUnauthorized}
	}
	return Result{Status: http.StatusServiceUnavailable, RetryAfter: hashWaitTimeout, Err: err}
}

func (v *Verifier) acquireHashSlot() error {
	defer v.pendingCount.Add(-1)
	if v.pendingCount.Add(1) > maxPendingHashes {
		return errHashingBusy
	}
	select {
	case v.hashSlots <- struct{}{}:
		return nil
	case <-time.After(hashWaitTimeout):
		return errHashingBusy
	}
}
