// Package compress chooses a content coding for a response and applies it:
// gzip or zstd, at levels that favor speed unless the result is stored.
package compress

import (
	"bytes"

	"gateway/internal/transport/httpmsg"
)

// Encoding is the content coding of a response.
type Encoding uint8

const (
	// Off is for routes that never compress, whose responses need no Vary.
	Off Encoding = iota
	// Identity is for a client that accepts no compression, on a route that compresses.
	Identity
	// Gzip is RFC 1952.
	Gzip
	// Zstd is RFC 8878.
	Zstd
)

// String returns the coding's name in HTTP.
func (e Encoding) String() string {
	return [...]string{"identity", "identity", "gzip", "zstd"}[e]
}

// Compresses reports whether e changes the body.
func (e Encoding) Compresses() bool { return e >= Gzip }

// maxWeight is q=1. Weights have three decimals, so they are stored in thousandths.
const maxWeight = 1000

// NegotiateEncoding returns the coding with the highest weight in Accept-Encoding (RFC 9110, section
// 12.5.3), preferring zstd in a tie. It never returns Off.
func NegotiateEncoding(request httpmsg.Header) Encoding {
	var accepted acceptedEncodings
	for i := range request {
		if request[i].Is("Accept-Encoding") {
			accepted.parseList(request[i].Value)
		}
	}
	gzip, zstd := accepted.getWeight(Gzip), accepted.getWeight(Zstd)
	switch best := max(gzip, zstd); {
	case best == 0 || best < accepted.getWeight(Identity):
		return Identity
	case best == zstd:
		return Zstd
	}
	return Gzip
}

type acceptedEncodings struct {
	listed         [Zstd + 1]bool
	weights        [Zstd + 1]int
	wildcardWeight int // the weight of "*"
}

func (a *acceptedEncodings) getWeight(e Encoding) int {
	if a.listed[e] {
		return a.weights[e]
	}
	return a.wildcardWeight
}

func (a *acceptedEncodings) parseList(list []byte) {
	for item := range bytes.SplitSeq(list, []byte{','}) {
		name, parameter, _ := bytes.Cut(item, []byte{';'})
		name = httpmsg.TrimSpace(name)
		weight := parseWeight(httpmsg.TrimSpace(parameter))
		if string(name) == "*" {
			a.wildcardWeight = weight
		}
		for e := Identity; e <= Zstd; e++ {
			if httpmsg.EqualFold(name, e.String()) {
				a.listed[e], a.weights[e] = true, weight
			}
		}
	}
}

// parseWeight parses a parameter such as "q=0.5". An invalid one yields 0, because every client can
// read an uncompressed response.
func parseWeight(parameter []byte) int {
	if len(parameter) == 0 {
		return maxWeight
	}
	if !httpmsg.HasPrefixFold(parameter, "q=") {
		return 0
	}
	integerPart, decimals, _ := bytes.Cut(parameter[len("q="):], []byte{'.'})
	if string(integerPart) == "1" {
		return maxWeight
	}
	if string(integerPart) != "0" {
		return 0
	}
	weight, scale := 0, maxWeight
	for _, digit := range decimals {
		if digit < '0' || digit > '9' {
			return 0
		}
		scale /= 10
		weight += scale * int(digit-'0')
	}
	return weight
}
