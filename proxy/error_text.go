package proxy

import (
	"net/http"
	"strconv"

	"gateway/internal/admission/policy"
)

// getDefaultReason returns the cause of a local error for the client, or "" if the status says it all.
func getDefaultReason(status int, unavailable policy.UnavailableReason) string {
	switch status {
	case http.StatusForbidden:
		return "the site's access rules do not allow this request"
	case http.StatusNotFound:
		return "there is no page at this address"
	case http.StatusBadGateway:
		return "the site's application could not be reached, or sent an invalid response"
	case http.StatusGatewayTimeout:
		return "the site's application took too long to respond"
	case http.StatusServiceUnavailable:
		if unavailable == policy.ReasonUpstreamDown {
			return "the site's application is down"
		}
		return "the site has more requests than it can serve"
	}
	return ""
}

func describeRefusal(verdict *policy.Verdict) string {
	switch {
	case verdict.Banned:
		return "you are temporarily blocked"
	case verdict.Limit != nil && verdict.Limit.IsGlobal():
		return "the site has reached its request limit"
	}
	return "you have reached a request limit"
}

// appendWaitTime appends seconds in the largest unit that fits at least twice, or exactly. It rounds up, so that the wait is long enough.
func appendWaitTime(dst []byte, seconds int64) []byte {
	count, name := seconds, " second"
	for _, unit := range [...]struct {
		seconds int64
		name    string
	}{{60, " minute"}, {3600, " hour"}, {86400, " day"}} {
		if seconds >= 2*unit.seconds || seconds == unit.seconds {
			count, name = (seconds+unit.seconds-1)/unit.seconds, unit.name
		}
	}
	if dst = append(strconv.AppendInt(dst, count, 10), name...); count != 1 {
		dst = append(dst, 's')
	}
	return dst
}
