package httpcache

import (
	"bytes"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"gateway/internal/backend/conditional"
	"gateway/internal/transport/compress"
	"gateway/internal/transport/httpmsg"
)

// record is the value stored under a key: an entry, a list of varyNames, or a marker.
type record struct {
	entry *entry
	// varyNames, under a primary key, are the request headers that complete the key.
	varyNames []string
	// uncacheableAt is when the key's response was found uncacheable (hit-for-miss).
	uncacheableAt     time.Time
	uncacheableReason Reason
}

// entry is a stored response. Apart from its atomic fields it is immutable.
type entry struct {
	key       string
	varyNames []string
	freshness
	purgeIdentity

	status         int
	upstreamHeader httpmsg.Header // as received, for merging with a 304
	validators     conditional.Validators
	isCompressible bool

	identity representation
	// compressMutex makes concurrent requests compress each encoding once.
	compressMutex sync.Mutex
	compressed    [compress.Zstd + 1]atomic.Pointer[representation]
}

// representation is an entry's response in one content coding.
type representation struct {
	header httpmsg.Header
	body   []byte
}

// newEntry copies header, and takes ownership of body.
func newEntry(status int, header httpmsg.Header, body []byte, isCompressionEnabled bool, now time.Time) *entry {
	e := &entry{status: status, upstreamHeader: header.Clone()}
	clientHeader := make(httpmsg.Header, 0, len(header)+2)
	for _, field := range e.upstreamHeader {
		if isStoredField(field) {
			clientHeader = append(clientHeader, field)
		}
	}
	if !clientHeader.Has("Date") {
		date := now.UTC().AppendFormat(make([]byte, 0, len(http.TimeFormat)), http.TimeFormat)
		clientHeader = append(clientHeader, httpmsg.Field{Name: httpmsg.ViewBytes("Date"), Value: date})
	}
	if e.isCompressible = isCompressionEnabled && compress.IsCompressible(status, clientHeader, int64(len(body))); e.isCompressible {
		clientHeader = compress.SetEncodingHeaders(clientHeader, compress.Identity)
	}
	e.identity = representation{clientHeader, body}

	e.validators = conditional.Validators{ETag: clientHeader.Get("ETag"), ModifiedAt: now.Unix()}
	lastModified := clientHeader.Get("Last-Modified")
	if seconds, ok := conditional.ParseDate(lastModified); ok {
		e.validators.LastModified, e.validators.ModifiedAt = lastModified, seconds
	}
	return e
}

// isStoredField reports whether field is sent to the clients that an entry serves.
func isStoredField(field httpmsg.Field) bool {
	return !field.Is("Age") && !IsTagField(field) && !field.HasPrefix("X-Accel-") && !field.Is("X-Sendfile") &&
		!field.HasPrefix("RateLimit") && !field.HasPrefix("X-RateLimit-") && !field.Is("Proxy-Authentication-Info")
}

// getRepresentation returns the response in encoding. isNew says that this call compressed it.
func (e *entry) getRepresentation(encoding compress.Encoding) (r *representation, isNew bool) {
	if !e.isCompressible || !encoding.Compresses() {
		return &e.identity, false
	}
	if r = e.compressed[encoding].Load(); r != nil {
		return r, false
	}
	e.compressMutex.Lock()
	defer e.compressMutex.Unlock()
	if r = e.compressed[encoding].Load(); r != nil {
		return r, false
	}
	buffer := bodyBuffers.Get()
	defer bodyBuffers.Put(buffer)
	*buffer = encoding.AppendStored((*buffer)[:0], e.identity.body)
	return e.setCompressedBody(encoding, bytes.Clone(*buffer)), true
}

// buildRepresentation returns the response whose body, in encoding, is body.
func (e *entry) buildRepresentation(encoding compress.Encoding, body []byte) *representation {
	header := append(make(httpmsg.Header, 0, len(e.identity.header)+1), e.identity.header...)
	return &representation{compress.SetEncodingHeaders(header, encoding), body}
}

func (e *entry) setCompressedBody(encoding compress.Encoding, body []byte) *representation {
	r := e.buildRepresentation(encoding, body)
	e.compressed[encoding].Store(r)
	return r
}

// shareCompressedBodies reuses the encodings of previous, which has the same body.
func (e *entry) shareCompressedBodies(previous *entry) {
	for encoding := compress.Gzip; encoding <= compress.Zstd && e.isCompressible; encoding++ {
		if r := previous.compressed[encoding].Load(); r != nil {
			e.setCompressedBody(encoding, r.body)
		}
	}
}

// countCompressedBytes returns the memory reserved for the compressed bodies, and the memory that they use.
// Both encodings of a typical page fit the reservation, so compressing one rarely changes the entry's cost.
func (e *entry) countCompressedBytes() (reserved, used int) {
	if !e.isCompressible {
		return 0, 0
	}
	for i := range e.compressed {
		if r := e.compressed[i].Load(); r != nil {
			used += cap(r.body)
		}
	}
	return len(e.identity.body)/2 + 256, used
}

// computeCost returns the bytes of memory that the entry holds.
func (e *entry) computeCost() int64 {
	const headerListCount = 4 // the upstream's, and one for each encoding
	cost := int(unsafe.Sizeof(*e)) + len(e.key) + e.countIdentityBytes() + cap(e.identity.body) + max(e.countCompressedBytes())
	for _, field := range e.upstreamHeader {
		cost += len(field.Name) + len(field.Value)
	}
	return int64(cost + headerListCount*(len(e.upstreamHeader)+3)*int(unsafe.Sizeof(httpmsg.Field{})))
}

// mergeHeader appends the stored header updated by that of a 304 response (RFC 9111, section 3.2).
func (e *entry) mergeHeader(dst, update httpmsg.Header) httpmsg.Header {
	describesStoredBody := func(field httpmsg.Field) bool {
		// PHP adds its default Content-Type to any response.
		return field.Is("Content-Encoding") || field.Is("Content-Range") || field.Is("Content-Type")
	}
	for _, field := range e.upstreamHeader {
		isUpdated := slices.ContainsFunc(update, func(f httpmsg.Field) bool { return bytes.EqualFold(f.Name, field.Name) })
		if describesStoredBody(field) || !isUpdated && !field.Is("Age") && !field.Is("Date") {
			dst = append(dst, field)
		}
	}
	for _, field := range update {
		if !describesStoredBody(field) {
			dst = append(dst, field)
		}
	}
	return dst
}
