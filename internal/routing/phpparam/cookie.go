package phpparam

import (
	"bytes"
	"iter"
	"net/http"
	"time"

	"gateway/internal/transport/httpmsg"
)

// CookieName selects cookies by their name as PHP reads it.
type CookieName struct {
	Name   string
	Prefix bool // Name is a prefix
	Suffix bool // Name is a suffix
}

func (n CookieName) matchesName(name []byte) bool {
	if n.Suffix {
		name = name[max(0, len(name)-len(n.Name)):]
	}
	if len(name) < len(n.Name) || !n.Prefix && len(name) > len(n.Name) {
		return false
	}
	for i := range len(n.Name) {
		if normalizeNameByte(name[i]) != normalizeNameByte(n.Name[i]) {
			return false
		}
	}
	return true
}

// FindRequestValues yields the undecoded values of the matching request cookies. For
// an exact name it yields only the first, as PHP does.
func (n CookieName) FindRequestValues(header httpmsg.Header) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for i := range header {
			if !header[i].Is("Cookie") {
				continue
			}
			for rest := header[i].Value; len(rest) > 0; {
				var pair []byte
				pair, rest, _ = bytes.Cut(rest, []byte{';'})
				name, value, _ := bytes.Cut(bytes.TrimLeft(pair, " \t"), []byte{'='})
				if n.matchesName(name) && (!yield(value) || !n.Prefix && !n.Suffix) {
					return
				}
			}
		}
	}
}

// FindResponseValue returns the undecoded value of the last matching Set-Cookie,
// or nil. It ignores deletions, which a failed login may send.
func (n CookieName) FindResponseValue(header httpmsg.Header, now time.Time) []byte {
	var lastValue []byte
	for i := range header {
		if !header[i].Is("Set-Cookie") {
			continue
		}
		pair, attributes, _ := bytes.Cut(header[i].Value, []byte{';'})
		name, value, _ := bytes.Cut(pair, []byte{'='})
		if value = httpmsg.TrimSpace(value); len(value) > 0 && n.matchesName(httpmsg.TrimSpace(name)) && !isExpired(attributes, now) {
			lastValue = value
		}
	}
	return lastValue
}

func isExpired(attributes []byte, now time.Time) bool {
	// A placeholder pair is used because net/http rejects values that browsers accept.
	cookie, err := http.ParseSetCookie("name=value;" + string(attributes))
	if err != nil {
		return false
	}
	if cookie.MaxAge != 0 {
		return cookie.MaxAge < 0
	}
	return !cookie.Expires.IsZero() && !cookie.Expires.After(now)
}
