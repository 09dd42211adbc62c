package proxy

import (
	"strconv"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/transport/httpmsg"
)

// headerBuilder accumulates a response header without allocating.
type headerBuilder struct {
	header  httpmsg.Header
	scratch []byte // backs computed values and the bodies of local responses
}

func (b *headerBuilder) addField(name string, value []byte) {
	b.header = append(b.header, httpmsg.Field{Name: httpmsg.ViewBytes(name), Value: value})
}

func (b *headerBuilder) addText(name, value string) { b.addField(name, httpmsg.ViewBytes(value)) }

func (b *headerBuilder) addNumber(name string, value int64) {
	start := len(b.scratch)
	b.scratch = strconv.AppendInt(b.scratch, value, 10)
	b.addField(name, b.scratch[start:])
}

// replaceFields adds fields and removes the earlier ones of the same names, except for names that accumulate.
func (b *headerBuilder) replaceFields(fields httpmsg.Header) {
	for _, field := range fields {
		if !field.Is("Set-Cookie") && !field.Is("Link") && !field.Is("Vary") {
			b.header = b.header.Without(string(field.Name))
		}
	}
	b.header = append(b.header, fields...)
}

// addMissingFields adds those fields whose names the header lacks.
func (b *headerBuilder) addMissingFields(fields httpmsg.Header) {
	existing := b.header
	for _, field := range fields {
		if !existing.Has(string(field.Name)) {
			b.header = append(b.header, field)
		}
	}
}

// addRateHeaders describes the tightest limit, in each style that the application has not used itself.
func (b *headerBuilder) addRateHeaders(rc *policy.RequestContext, verdict *policy.Verdict) {
	charge := rc.FindTightestCharge()
	if charge == nil || !rc.Settings.RateHeaders {
		return
	}
	needsIETF, needsLegacy := true, true
	for _, field := range b.header {
		needsIETF = needsIETF && !field.HasPrefix("RateLimit")
		needsLegacy = needsLegacy && !field.HasPrefix("X-RateLimit-")
	}
	remaining, reset := charge.Decision.Remaining, charge.Decision.Reset
	if verdict.Kind == policy.Limited {
		remaining, reset = 0, verdict.RetryAfter
	}
	if needsIETF {
		b.addText("RateLimit-Policy", charge.Quota.PolicyHeader)
		start := len(b.scratch)
		b.scratch = strconv.AppendInt(append(b.scratch, charge.Quota.HeaderPrefix...), remaining, 10)
		b.scratch = strconv.AppendInt(append(b.scratch, ";t="...), ceilSeconds(reset), 10)
		b.addField("RateLimit", b.scratch[start:])
	}
	if needsLegacy {
		b.addText("X-RateLimit-Limit", charge.Quota.CountText)
		b.addNumber("X-RateLimit-Remaining", remaining)
		b.addNumber("X-RateLimit-Reset", (rc.DecidedAt.UnixNano()+int64(reset+time.Second-1))/int64(time.Second))
	}
}

// ceilSeconds rounds up, to at least 1, so that a client that waits that long is admitted.
func ceilSeconds(wait time.Duration) int64 { return max(1, int64((wait+time.Second-1)/time.Second)) }
