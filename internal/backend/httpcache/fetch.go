package httpcache

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"gateway/internal/syncutil"
	"gateway/internal/transport/httpmsg"
)

const (
	// bufferTimeout is how long a body may take to arrive before it is relayed as a stream and not stored.
	bufferTimeout = 10 * time.Second
	// bufferShare is the part of cache.size that bodies may use while they arrive, beside the entries.
	bufferShare = 4
	// maxVaryNames bounds the work of building a variant's key.
	maxVaryNames = 32
)

var bodyBuffers syncutil.Pool[[]byte]

// fetchState describes the upstream request of a miss.
type fetchState struct {
	flight        *flight // set while others may wait for this request
	purgeSequence uint64
	requestedAt   time.Time

	isFetching      bool
	hadExpiredEntry bool
	isRevalidating  bool
	isStored        bool
	upstreamStatus  int
	freshness       freshness
	varyNames       []string

	buffer        *[]byte
	reservedBytes int64
}

// UpstreamResponse is the header section of a response to BuildUpstreamRequest.
type UpstreamResponse struct {
	Status int
	Header httpmsg.Header
	// EditedHeader is Header after the .htaccess directives, if any apply. It restricts storing as RouteHeader does.
	EditedHeader httpmsg.Header
	// Length is that of the body, or -1 if it is unknown.
	Length int64
	// IsStream says that each part of the body must reach the client at once.
	IsStream bool
}

// BuildUpstreamRequest returns the request that fills the entry, and Query without its ignored
// parameters. It omits whatever could change the response without being part of the key.
func (t *Transaction) BuildUpstreamRequest() (*httpmsg.Request, []byte) {
	header := t.upstreamRequest.Header[:0]
	// Nothing is likely to be stored for such a key, so the upstream evaluates the client's validators.
	forwardsConditions := !t.uncacheableAt.IsZero()
	for _, field := range t.Header {
		if class := t.rules.classifyHeader(field.Name); t.isSentUpstream(class) || forwardsConditions && class == classConditional {
			header = append(header, field)
		}
	}
	// An application may derive its validators from less than the whole page, as WordPress does
	// for feeds. Only one that also states a lifetime is trusted to extend an entry by them.
	if t.entry != nil && t.entry.status == http.StatusOK && t.entry.lifetime != unspecified {
		if etag := t.entry.validators.ETag; len(etag) > 0 {
			header, t.isRevalidating = append(header, httpmsg.Field{Name: httpmsg.ViewBytes("If-None-Match"), Value: etag}), true
		}
		if date := t.entry.validators.LastModified; date != nil {
			header, t.isRevalidating = append(header, httpmsg.Field{Name: httpmsg.ViewBytes("If-Modified-Since"), Value: date}), true
		}
	}
	t.upstreamRequest, t.hadExpiredEntry = *t.Request.Request, t.entry != nil
	t.upstreamRequest.Target, t.upstreamRequest.Header = t.target, header
	return &t.upstreamRequest, t.query
}

// IsFetching reports whether Lookup returned ActionFetch, and the fetch has not been abandoned.
func (t *Transaction) IsFetching() bool { return t.isFetching }

// AbandonFetch releases the waiting requests. Nothing is stored afterwards.
func (t *Transaction) AbandonFetch() {
	t.finishFlight()
	t.isFetching = false
}

// Disposition is what the caller of AcceptHeader does with the upstream's response.
type Disposition uint8

const (
	// DispositionRelay means: send the response to this client alone.
	DispositionRelay Disposition = iota + 1
	// DispositionStore means: pass the body to Store or ReadBody.
	DispositionStore
	// DispositionServe means: discard the response, and send BuildResponse.
	DispositionServe
	// DispositionRelayStoredBody means: send GetUnstoredResponse, since a 304 has made the entry uncacheable.
	DispositionRelayStoredBody
)

// AcceptHeader decides what becomes of response. Its header must stay valid until the response is sent.
func (t *Transaction) AcceptHeader(response UpstreamResponse, now time.Time) Disposition {
	t.upstreamStatus = response.Status
	if isTransientFailure(response.Status) && t.TryServeStale(now) {
		return DispositionServe
	}
	if response.Status == http.StatusNotModified && t.isRevalidating {
		t.mergedHeader = t.entry.mergeHeader(t.mergedHeader[:0], response.Header)
		if !t.isStorable(UpstreamResponse{Status: t.entry.status, Header: t.mergedHeader, EditedHeader: response.EditedHeader}, now) {
			return DispositionRelayStoredBody
		}
		e := newEntry(t.entry.status, t.mergedHeader, t.entry.identity.body, t.Compress, now)
		e.shareCompressedBodies(t.entry)
		t.storeEntry(e)
		return DispositionServe
	}
	if !t.isStorable(response, now) {
		return DispositionRelay
	}
	switch {
	case response.Length < 0 && (t.uncacheableReason == ReasonTooLarge || t.uncacheableReason == ReasonStream):
		t.reason = t.uncacheableReason // until the marker expires, the body is not delayed to find that out again
	case !t.isWorthRecording():
		t.reason = ReasonFirstRequest
	default:
		return DispositionStore
	}
	t.finishFlight()
	return DispositionRelay
}

// GetUnstoredResponse returns the expired entry updated by the upstream's 304, for this client alone.
func (t *Transaction) GetUnstoredResponse() (status int, header httpmsg.Header, body []byte) {
	return t.entry.status, t.mergedHeader, t.entry.identity.body
}

// isStorable sets freshness and varyNames, or else rejects the response.
func (t *Transaction) isStorable(response UpstreamResponse, now time.Time) bool {
	var reason Reason
	addedProhibition := cmp.Or(findAddedProhibition(t.RouteHeader), findAddedProhibition(response.EditedHeader))
	switch t.freshness, reason = evaluateResponse(response.Status, response.Header, t.Settings, t.requestedAt, now); {
	case reason != ReasonNone:
	case addedProhibition != ReasonNone:
		reason = addedProhibition
	case response.IsStream:
		reason = ReasonStream
	case response.Length > t.storage.maxObject:
		reason = ReasonTooLarge
	default:
		t.varyNames, reason = t.parseVaryNames(slices.Concat(response.Header, t.RouteHeader, response.EditedHeader))
	}
	if reason != ReasonNone {
		t.rejectResponse(reason, now)
	}
	return reason == ReasonNone
}

// parseVaryNames returns the lower-case names that select a variant, without those that the upstream never receives.
func (t *Transaction) parseVaryNames(header httpmsg.Header) (names []string, reason Reason) {
	for _, field := range header {
		list := field.Value
		if field.Is("Content-Encoding") {
			list = httpmsg.ViewBytes("Accept-Encoding")
		} else if !field.Is("Vary") {
			continue
		}
		for name := range splitQuotedList(list) {
			lowerName := string(httpmsg.AppendLowerASCII(nil, name))
			if t.isSentUpstream(t.rules.classifyHeader(name)) && !slices.Contains(names, lowerName) {
				names = append(names, lowerName)
			}
			if !httpmsg.IsValidName(name) || len(names) > maxVaryNames {
				return nil, ReasonVary
			}
		}
	}
	slices.Sort(names)
	return names, ReasonNone
}

// rejectResponse releases the waiters to fetch for themselves, and replaces the key's entry
// with a marker that keeps later requests from waiting.
func (t *Transaction) rejectResponse(reason Reason, now time.Time) {
	t.reason = reason
	isMarkerRecent := !t.uncacheableAt.IsZero() && now.Sub(t.uncacheableAt) < uncacheableRetention/2
	if !isTransientFailure(t.upstreamStatus) && reason != ReasonBufferFull && !isMarkerRecent && t.isWorthRecording() {
		t.cache.setRecord(t.storage, t.key, record{uncacheableAt: now, uncacheableReason: reason}, 0, uncacheableRetention)
	}
	if t.flight != nil {
		t.flight.isUncacheable = true
	}
	t.finishFlight()
}

// ReadBody reads a body that is still arriving. If isComplete, pass body to Store. Otherwise the response
// is not stored: send body, and then the rest of source. body is valid until ReleaseBody or End.
func (t *Transaction) ReadBody(source io.Reader) (body []byte, isComplete bool, err error) {
	const readSize = 32 << 10
	t.buffer = bodyBuffers.Get()
	body = (*t.buffer)[:0]
	for start := time.Now(); ; {
		now, reason := time.Now(), ReasonNone
		switch {
		case int64(len(body)) > t.storage.maxObject:
			reason = ReasonTooLarge
		case now.Sub(start) > bufferTimeout:
			reason = ReasonStream
		case !t.reserveBytes(int64(len(body) + readSize)):
			reason = ReasonBufferFull
		}
		if reason != ReasonNone {
			t.rejectResponse(reason, now)
			return body, false, nil
		}
		body = slices.Grow(body, readSize)
		n, err := source.Read(body[len(body) : len(body)+readSize])
		body = body[:len(body)+n]
		if *t.buffer = body; errors.Is(err, io.EOF) && int64(len(body)) <= t.storage.maxObject {
			return body, true, nil
		} else if err != nil && !errors.Is(err, io.EOF) {
			return nil, false, err
		}
	}
}

// reserveBytes raises the transaction's reservation to total, if the budget for arriving bodies allows it.
func (t *Transaction) reserveBytes(total int64) bool {
	added := total - t.reservedBytes
	t.reservedBytes = total
	return t.cache.bufferedBytes.Add(added) <= max(t.storage.size/bufferShare, 4*t.storage.maxObject, 1<<20)
}

// ReleaseBody returns the memory of ReadBody to the budget that all fetches share.
func (t *Transaction) ReleaseBody() {
	if t.buffer != nil {
		t.cache.bufferedBytes.Add(-t.reservedBytes)
		bodyBuffers.Put(t.buffer)
		t.buffer, t.reservedBytes = nil, 0
	}
}

// Store copies the response that AcceptHeader approved into an entry. Send BuildResponse next.
func (t *Transaction) Store(response UpstreamResponse, body []byte) {
	t.storeEntry(newEntry(response.Status, response.Header, bytes.Clone(body), t.Compress, t.freshness.receivedAt))
	t.ReleaseBody()
}

func (t *Transaction) storeEntry(e *entry) {
	t.selectVariant(t.varyNames)
	e.key, e.varyNames, e.freshness = string(t.key), t.varyNames, t.freshness
	e.setPurgeIdentity(t.Host, t.target, e.upstreamHeader, t.purgeSequence)
	if t.isStored = !t.cache.purges.isPurged(&e.purgeIdentity); t.isStored {
		if e.varyNames != nil {
			// The index has no expiry, since it must outlast every variant.
			t.cache.setRecord(t.storage, t.key[:t.primaryLength], record{varyNames: e.varyNames}, int64(32*len(e.varyNames)), 0)
		}
		t.setEntry(e, (t.hasRecord || t.isVariantMiss) && (t.entry == nil || e.computeCost() > t.entry.computeCost()))
	}
	if t.entry = e; t.flight != nil {
		t.flight.entry = e
	}
	t.finishFlight()
}

// setEntry stores e under the transaction's key. ristretto evicts nothing when an update
// raises a cost, so a record that may have grown is deleted first.
func (t *Transaction) setEntry(e *entry, mayHaveGrown bool) {
	if mayHaveGrown {
		t.storage.records.Delete(t.key)
	}
	t.cache.setRecord(t.storage, t.key, record{entry: e}, e.computeCost(), e.getRetention(t.Settings))
}

func (t *Transaction) finishFlight() {
	if t.flight != nil {
		t.flight.wakeWaiters()
		t.flight = nil
	}
}
