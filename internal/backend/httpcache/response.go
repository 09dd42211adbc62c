package httpcache

import (
	"bytes"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"gateway/internal/backend/conditional"
	"gateway/internal/transport/compress"
	"gateway/internal/transport/httpmsg"
)

// BuildResponse appends the entry's header fields to header, and returns the response to the client's
// preconditions, Range and Accept-Encoding. body is shared: do not modify it. For HEAD it is that of GET.
func (t *Transaction) BuildResponse(header httpmsg.Header, now time.Time) (status int, _ httpmsg.Header, body []byte) {
	e, conditions := t.entry, conditional.Parse(t.Header)
	status = e.status
	if status == http.StatusOK && conditions.Evaluate(&e.validators) == http.StatusNotModified {
		for _, field := range t.selectRepresentation().header {
			if isSentWithNotModified(field) {
				header = append(header, field)
			}
		}
		return http.StatusNotModified, t.appendAgeAndStatus(header, now), nil
	}
	r := t.selectRepresentation()
	header, body = append(header, r.header...), r.body
	if size := int64(len(body)); status == http.StatusOK && t.hasRange {
		part := conditions.SelectRange(&e.validators, size)
		if status, body = part.Status, body[part.Offset:part.Offset+part.Length]; status != http.StatusOK {
			if status == http.StatusRequestedRangeNotSatisfiable {
				header = header[:len(header)-len(r.header)] // its freshness is not that of the error
			}
			start := len(t.text)
			t.text = part.AppendContentRange(t.text, size)
			header = t.appendField(header.Without("Content-Range"), "Content-Range", start)
		}
	}
	t.RestoreIgnoredParams(status, header)
	return status, t.appendAgeAndStatus(header, now), body
}

func (t *Transaction) selectRepresentation() *representation {
	e := t.entry
	if !e.isCompressible || t.hasRange { // a range counts the uncompressed bytes
		return &e.identity
	}
	encoding := compress.NegotiateEncoding(t.Header)
	if t.result == ResultMiss && encoding.Compresses() && e.compressed[encoding].Load() == nil {
		return t.compressForMiss(encoding)
	}
	r, isNew := e.getRepresentation(encoding)
	if isNew {
		if reserved, used := e.countCompressedBytes(); used > reserved {
			if current, _ := t.storage.records.Get(t.key); current.entry == e {
				t.setEntry(e, true)
			}
		}
	}
	return r
}

// compressForMiss compresses the entry as an uncached response would be. Many entries are never
// requested again, so the slower compression that is stored waits for the first hit.
func (t *Transaction) compressForMiss(encoding compress.Encoding) *representation {
	if t.buffer == nil {
		t.buffer = bodyBuffers.Get()
	}
	*t.buffer = encoding.Append((*t.buffer)[:0], t.entry.identity.body)
	return t.entry.buildRepresentation(encoding, *t.buffer)
}

// isSentWithNotModified selects the fields of RFC 9110, section 15.4.5.
func isSentWithNotModified(field httpmsg.Field) bool {
	return field.Is("ETag") || field.Is("Last-Modified") || field.Is("Cache-Control") || field.Is("CDN-Cache-Control") ||
		field.Is("Expires") || field.Is("Vary") || field.Is("Date") || field.Is("Content-Location")
}

// RestoreIgnoredParams adds the request's ignored parameters to the Location of a redirect within
// the site. The upstream did not receive them, and campaign tracking would otherwise lose them.
func (t *Transaction) RestoreIgnoredParams(status int, header httpmsg.Header) {
	if status/100 != 3 || len(t.target) == len(t.Target) {
		return
	}
	for i, field := range header {
		if !field.Is("Location") {
			continue
		}
		if _, isSameSite := resolveTarget(t.Request.Request, field.Value); !isSameSite {
			return
		}
		location, _, _ := bytes.Cut(field.Value, []byte{'#'})
		separator := "?"
		if bytes.IndexByte(location, '?') >= 0 {
			separator = "&"
		}
		start := len(t.text)
		_, query := t.SplitTarget()
		t.text = append(t.rules.appendParams(append(t.text, location...), query, separator, true), field.Value[len(location):]...)
		header[i].Value = t.text[start:]
	}
}

// resolveTarget returns the request target that reference names, if it is on the site of request.
func resolveTarget(request *httpmsg.Request, reference []byte) (target string, isSameSite bool) {
	base, err := url.ParseRequestURI(string(request.Target))
	if err != nil {
		return "", false
	}
	resolved, err := base.Parse(string(reference))
	if err != nil || resolved.Opaque != "" {
		return "", false
	}
	return resolved.RequestURI(), resolved.Host == "" || normalizeHost(resolved.Host) == normalizeHost(string(request.Host))
}

func (t *Transaction) appendAgeAndStatus(header httpmsg.Header, now time.Time) httpmsg.Header {
	if age := t.entry.getAge(now); t.result != ResultMiss || age >= time.Second {
		start := len(t.text)
		t.text = strconv.AppendInt(t.text, int64(age/time.Second), 10)
		header = t.appendField(header, "Age", start)
	}
	return t.AppendCacheStatus(header, now)
}

// AppendCacheStatus appends the Cache-Status field (RFC 9211), if the request's route has a cache.
func (t *Transaction) AppendCacheStatus(header httpmsg.Header, now time.Time) httpmsg.Header {
	if t.result == ResultNone {
		return header
	}
	start := len(t.text)
	t.text = append(append(t.text, "gateway; "...), t.describeForwarding()...)
	if t.upstreamStatus == http.StatusNotModified || t.result == ResultStale && t.upstreamStatus != 0 {
		t.text = strconv.AppendInt(append(t.text, "; fwd-status="...), int64(t.upstreamStatus), 10)
	}
	if t.isStored {
		t.text = append(t.text, "; stored"...)
	}
	if t.isStored || t.result == ResultHit || t.result == ResultStale {
		remaining := t.entry.getLifetime(t.Settings)/time.Second - t.entry.getAge(now)/time.Second
		t.text = strconv.AppendInt(append(t.text, "; ttl="...), int64(remaining), 10)
	}
	if t.reason != ReasonNone {
		t.text = append(append(t.text, "; detail="...), t.reason.String()...)
	} else if t.result == ResultStale {
		t.text = append(t.text, "; detail=stale"...)
	}
	return t.appendField(header, "Cache-Status", start)
}

func (t *Transaction) describeForwarding() string {
	switch {
	case t.isCoalesced:
		return "fwd=miss; collapsed"
	case t.result == ResultHit || t.result == ResultStale && t.upstreamStatus == 0:
		return "hit"
	case t.reason == ReasonMethod:
		return "fwd=method"
	case t.result == ResultBypass:
		return "fwd=bypass"
	case t.hadExpiredEntry:
		return "fwd=stale"
	case t.isVariantMiss:
		return "fwd=vary-miss"
	}
	return "fwd=uri-miss"
}

// appendField appends a field whose value is text from start on.
func (t *Transaction) appendField(header httpmsg.Header, name string, start int) httpmsg.Header {
	return append(header, httpmsg.Field{Name: httpmsg.ViewBytes(name), Value: t.text[start:]})
}
