package policy

import (
	"regexp"
	"strconv"
)

// envelopeStatusPattern matches the members that follow "body" in the response to a WordPress REST request with _envelope.
var envelopeStatusPattern = regexp.MustCompile(`"status": ?([1-5]\d\d),\s*"headers":`)

// findEnvelopeStatus returns the last status in text, since the enveloped body precedes the real one, or else 0.
func findEnvelopeStatus(text []byte) (status int) {
	if matches := envelopeStatusPattern.FindAllSubmatch(text, -1); len(matches) > 0 {
		status, _ = strconv.Atoi(string(matches[len(matches)-1][1])) // three digits
	}
	return status
}
