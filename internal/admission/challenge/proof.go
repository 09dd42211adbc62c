package challenge

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"strconv"
)

// nonceCount is the number of nonces in a solution. Several easy ones take a
// more predictable time than a hard one. solver.js has the same number.
const nonceCount = 8

// isValidNonce reports whether SHA-256 of the token's MAC and nonce starts with the token's difficulty in zero bits.
func isValidNonce(t *token, nonce uint32) bool {
	var input [macSize + 4]byte
	binary.BigEndian.PutUint32(input[copy(input[:], t.mac()):], nonce)
	digest := sha256.Sum256(input[:])
	return bits.LeadingZeros32(binary.BigEndian.Uint32(digest[:])) >= t.difficulty()
}

// verifyProof checks nonceCount decimal nonces that are separated by dots and strictly ascending.
func verifyProof(t *token, nonces []byte) bool {
	count, previous := 0, int64(-1)
	for text := range bytes.SplitSeq(nonces, []byte{'.'}) {
		nonce, err := strconv.ParseUint(string(text), 10, 32)
		if count++; err != nil || count > nonceCount || int64(nonce) <= previous || !isValidNonce(t, uint32(nonce)) {
			return false
		}
		previous = int64(nonce)
	}
	return count == nonceCount
}

// SolvePage does the work of solver.js, for tests and load generators. It returns
// the value for SolutionHeader, or false if page is not a challenge.
func SolvePage(page []byte) (solution string, ok bool) {
	_, text, _ := bytes.Cut(page, []byte(tokenAttribute))
	t, ok := parseToken(text[:min(len(text), tokenTextSize)])
	if !ok {
		return "", false
	}
	solution = string(text[:tokenTextSize])
	for nonce, count := uint32(0), 0; count < nonceCount; nonce++ {
		if isValidNonce(&t, nonce) {
			solution, count = solution+"."+strconv.FormatUint(uint64(nonce), 10), count+1
		}
	}
	return solution, true
}
