package policy

import (
	"fmt"
	"net/http"
	"time"
)

// Verdict is the result of Evaluate. The zero value admits the request.
type Verdict struct {
	Kind Kind
	// Banned means that a Limited request matched a ban.
	Banned bool
	// Fallback means that the route's fallback is served instead of this refusal.
	Fallback bool
	// Limit is the limit that refused. It is nil if none did, as under an operator's ban.
	Limit *Limit
	// RetryAfter is the time until a Limited request would be admitted.
	RetryAfter time.Duration
	// Delay is the time for which a leaky bucket delays an Admitted request.
	Delay time.Duration
	// Reason tells the client why the request was not admitted. It contains none of the client's text.
	Reason string
}

// Kind classifies a Verdict.
type Kind uint8

// The kinds of verdict.
const (
	Admitted     Kind = iota
	Limited           // over a limit, or banned
	Forbidden         // deny, only, or no key under "missing: refuse"
	NotFound          // an internal route
	BadRequest        // a malformed path, or a key whose values conflict or cannot be read
	TooLarge          // the body exceeds max_body
	Failed            // the buffered body could not be read back, or a password file could not be read
	Unauthorized      // basic_auth
)

var kinds = [...]struct {
	name   string
	status int
}{
	Admitted:     {"admitted", 0},
	Limited:      {"limited", http.StatusTooManyRequests},
	Forbidden:    {"forbidden", http.StatusForbidden},
	NotFound:     {"not found", http.StatusNotFound},
	BadRequest:   {"bad request", http.StatusBadRequest},
	TooLarge:     {"too large", http.StatusRequestEntityTooLarge},
	Failed:       {"failed", http.StatusInternalServerError},
	Unauthorized: {"unauthorized", http.StatusUnauthorized},
}

func (k Kind) String() string { return kinds[k].name }

// HTTPStatus returns the default status of the response, or 0 for Admitted.
func (k Kind) HTTPStatus() int { return kinds[k].status }

// NewTooLargeVerdict returns the verdict on a body of more than maxBody bytes.
func NewTooLargeVerdict(maxBody int64) Verdict {
	return Verdict{Kind: TooLarge, Reason: fmt.Sprintf("the request body exceeds max_body (%d bytes)", maxBody)}
}
