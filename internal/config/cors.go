package config

import "bytes"

// Origins lists the origins whose scripts may read a response, in lower case, or "*".
type Origins []string

// MatchOrigin returns the element that allows the value of an Origin header, which is
// "*" only if none is equal to it, or "" if there is none.
func (origins Origins) MatchOrigin(origin []byte) (matched string) {
	for _, allowed := range origins {
		if allowed == "*" {
			matched = allowed
		} else if len(allowed) == len(origin) && bytes.EqualFold([]byte(allowed), origin) {
			return allowed
		}
	}
	return matched
}
