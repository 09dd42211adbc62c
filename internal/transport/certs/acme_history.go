package certs

import (
	"encoding/json"
	"time"

	"github.com/mholt/acmez/v3/acme"
)

const (
	// maxFailedValidations per validationQuotaPeriod stays below Let's Encrypt's quota of five.
	maxFailedValidations  = 4
	validationQuotaPeriod = time.Hour

	validationBackoff = 5 * time.Minute  // after both challenge types have failed
	errorBackoff      = 15 * time.Second // after an error that used no quota
	maxBackoff        = 3 * time.Hour
)

// orderHistory is what limits a domain's next order. It is stored, so that the limits hold across
// restarts and gateways. The JSON tags are a stored format.
type orderHistory struct {
	UpdatedAt         time.Time   `json:"updated_at"`
	FailedValidations []time.Time `json:"failed_validations"` // the latest maxFailedValidations, oldest first
	RetryAfter        time.Time   `json:"retry_after"`        // from the authority
	// UsesHTTP selects http-01 for the next order, in place of tls-alpn-01. Each failure inverts it.
	UsesHTTP bool `json:"uses_http"`
}

// orderResult is the outcome of one order.
type orderResult struct {
	err          error
	wasValidated bool // a challenge was presented, so a failure may have used quota
	retryAfter   time.Time
}

func decodeHistory(encoded []byte) (history versionedValue[orderHistory]) {
	if json.Unmarshal(encoded, &history.value) != nil {
		return versionedValue[orderHistory]{}
	}
	history.encoded, history.version = encoded, history.value.UpdatedAt
	return history
}

func (h orderHistory) getChallengeType() string {
	if h.UsesHTTP {
		return acme.ChallengeTypeHTTP01
	}
	return acme.ChallengeTypeTLSALPN01
}

// withFailure returns the history after a failed order.
func (h orderHistory) withFailure(result orderResult, now time.Time) versionedValue[orderHistory] {
	// The clock of the gateway that wrote h may be ahead.
	h.UpdatedAt = selectLaterTime(now, h.UpdatedAt.Add(time.Millisecond))
	h.RetryAfter, h.UsesHTTP = result.retryAfter, !h.UsesHTTP
	if result.wasValidated {
		h.FailedValidations = append(h.FailedValidations[max(len(h.FailedValidations)-maxFailedValidations+1, 0):], now)
	}
	encoded, _ := json.Marshal(h) // fails only for a year after 9999
	return decodeHistory(encoded)
}

// getEarliestOrderTime returns when the authority accepts the next order.
func (h orderHistory) getEarliestOrderTime() time.Time {
	if len(h.FailedValidations) < maxFailedValidations {
		return h.RetryAfter
	}
	return selectLaterTime(h.RetryAfter, h.FailedValidations[0].Add(validationQuotaPeriod))
}

// orderBackoff spaces the orders of one process, so a restart tries again as soon as orderHistory allows.
type orderBackoff struct {
	failedValidationCount, errorCount int
	until                             time.Time
}

func (b *orderBackoff) recordFailure(result orderResult, now time.Time) {
	const maxDoublings = 10
	var delay time.Duration // the other challenge type is tried at once
	if !result.wasValidated {
		delay = errorBackoff << min(b.errorCount, maxDoublings)
		b.errorCount++
	} else if b.failedValidationCount++; b.failedValidationCount > 1 {
		delay = validationBackoff << min(b.failedValidationCount-2, maxDoublings)
	}
	b.until = now.Add(min(delay, maxBackoff))
}

func selectLaterTime(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
