package challenge

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"time"

	"gateway/internal/syncutil"
)

// ID identifies a clearance. Its first six bytes depend only on the network in which the
// challenge was issued, so the queue groups the clearances of one network like its addresses.
type ID [16]byte

type tokenKind byte

const (
	kindChallenge tokenKind = 1
	kindClearance tokenKind = 2
)

// A token is sent in hexadecimal: the kind, the difficulty, the Unix time of issue, the ID, and a truncated HMAC of those.
const (
	payloadSize   = 1 + 1 + 4 + len(ID{})
	macSize       = 16
	tokenTextSize = 2 * (payloadSize + macSize)
)

type token [payloadSize + macSize]byte

func newToken(kind tokenKind, difficulty int, issuedAt time.Time, id ID) (t token) {
	t[0], t[1] = byte(kind), byte(difficulty)
	binary.BigEndian.PutUint32(t[2:], uint32(issuedAt.Unix()))
	copy(t[6:], id[:])
	return t
}

func parseToken(text []byte) (t token, ok bool) {
	if len(text) != tokenTextSize {
		return t, false
	}
	_, err := hex.Decode(t[:], text)
	return t, err == nil
}

func (t *token) kind() tokenKind     { return tokenKind(t[0]) }
func (t *token) difficulty() int     { return int(t[1]) }
func (t *token) issuedAt() time.Time { return time.Unix(int64(binary.BigEndian.Uint32(t[2:])), 0) }
func (t *token) id() ID              { return ID(t[6:payloadSize]) }
func (t *token) mac() []byte         { return t[payloadSize:] }

// signingKey computes MACs without allocating.
type signingKey struct {
	secret []byte
	states syncutil.Pool[macState]
}

type macState struct {
	hash   hash.Hash
	buffer [sha256.Size]byte // on the heap, since hash is an interface
}

func (k *signingKey) computeMAC(t *token) [macSize]byte {
	state := k.states.Get()
	defer k.states.Put(state)
	if state.hash == nil {
		state.hash = hmac.New(sha256.New, k.secret)
	}
	state.hash.Reset()
	state.hash.Write(append(state.buffer[:0], t[:payloadSize]...))
	return [macSize]byte(state.hash.Sum(state.buffer[:0]))
}

func (k *signingKey) signToken(t *token) {
	mac := k.computeMAC(t)
	copy(t.mac(), mac[:])
}

func (k *signingKey) verifyToken(t *token) bool {
	mac := k.computeMAC(t)
	return hmac.Equal(mac[:], t.mac())
}
