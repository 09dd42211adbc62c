package httpcache

import (
	"bytes"
	"encoding/binary"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

// Request is a client's request together with the routing decisions that select its response.
type Request struct {
	*httpmsg.Request
	HTTPS    bool
	Settings config.RouteCache
	// Compress says that the gateway compresses this route's responses.
	Compress bool
	// RouteHeader holds the fields that the route adds to responses. They can forbid storing one or extend its Vary, but not allow storing.
	RouteHeader httpmsg.Header
	// Scope separates requests for one URL that routing treats differently, as by upstream or rewrite.
	Scope []byte
	// Query is the query that PHP receives, which a rewrite may have extended.
	Query []byte
	// Fetcher ranks the request after a miss. If it is nil, all requests rank equally.
	Fetcher Fetcher
}

// Bypass says why a request cannot use the cache. Its zero value means that it can.
type Bypass struct {
	Reason Reason
	Name   []byte // of the cookie or header that is the cause, if any
}

// requestKey is the cache's view of a request. Its buffers are reused.
type requestKey struct {
	Request
	rules *Rules

	key           []byte // the primary key, followed by any variant
	primaryLength int
	target        []byte // without the ignored parameters
	query         []byte // Query without them
	hasRange      bool
	scratch       []byte
}

// FindBypass returns why request would bypass the cache.
func (r *Rules) FindBypass(request Request) Bypass {
	k := requestKey{Request: request, rules: r}
	return k.buildPrimaryKey()
}

// buildPrimaryKey sets key, target and hasRange, unless the request must bypass the cache.
func (k *requestKey) buildPrimaryKey() Bypass {
	switch _, query := k.SplitTarget(); {
	case !k.MethodIs("GET") && !k.MethodIs("HEAD"):
		return Bypass{Reason: ReasonMethod}
	case k.ContentLength != 0:
		return Bypass{Reason: ReasonBody}
	case len(query) > 0 && k.rules.hasMethodParam(query, &k.scratch):
		return Bypass{Reason: ReasonMethodOverride}
	}
	k.target, k.hasRange = k.rules.appendTarget(k.target[:0], k.Target), false
	k.query = k.rules.appendParams(k.query[:0], k.Query, "", false)
	k.key = binary.LittleEndian.AppendUint64(k.key[:0], k.rules.fingerprint)
	k.key = append(k.key, encodeFlag(k.HTTPS), encodeFlag(k.Compress))
	// Host keeps its case and port: an application may redirect one variant to another.
	k.key = appendComponent(appendComponent(appendComponent(k.key, k.Scope), k.Host), k.target)
	k.key = appendComponent(k.key, k.query)
	for i := range k.Header {
		if bypass := k.addHeader(&k.Header[i]); bypass.Reason != ReasonNone {
			return bypass
		}
	}
	k.key = appendComponent(k.key, nil) // no header has an empty name, so this ends the list
	k.primaryLength = len(k.key)
	return Bypass{}
}

// addHeader adds the part of field that can select a response to the key.
func (k *requestKey) addHeader(field *httpmsg.Field) Bypass {
	switch k.rules.classifyHeader(field.Name) {
	case classUnknown, classNeverAllowed:
		return Bypass{ReasonHeader, field.Name}
	case classAuthorization:
		return Bypass{ReasonAuthorization, field.Name}
	case classMethodOverride:
		return Bypass{ReasonMethodOverride, field.Name}
	case classCookie:
		if name, found := k.rules.findPersonalCookie(field.Value); found {
			return Bypass{ReasonCookie, name}
		}
	case classRange:
		k.hasRange = true
	case classKeyed:
		k.addKeyedValue(field.Name, field.Value)
	case classAccept:
		// Laravel and ActivityPub plugins answer with JSON if that type comes first.
		mediaType, _, _ := bytes.Cut(field.Value, []byte{','})
		if string(mediaType) != "text/html" && string(field.Value) != "*/*" {
			k.addKeyedValue(field.Name, mediaType)
		}
	case classProxyElements:
		for pair := range bytes.FieldsFuncSeq(field.Value, func(c rune) bool { return c == ',' || c == ';' }) {
			if pair = httpmsg.TrimSpace(pair); !httpmsg.HasPrefixFold(pair, "for=") && !httpmsg.HasPrefixFold(pair, "by=") {
				k.addKeyedValue(field.Name, pair)
			}
		}
	default:
	}
	return Bypass{}
}

func (k *requestKey) addKeyedValue(name, value []byte) {
	k.scratch = httpmsg.AppendLowerASCII(k.scratch[:0], name)
	k.key = appendComponent(appendComponent(k.key, k.scratch), value)
}

// selectVariant makes key the primary key followed by the request's values for varyNames.
func (k *requestKey) selectVariant(varyNames []string) {
	k.key = k.key[:k.primaryLength]
	for _, name := range varyNames {
		k.scratch = k.scratch[:0]
		for _, field := range k.Header {
			if field.Is(name) {
				k.scratch = appendNormalized(append(k.scratch, ','), field)
			}
		}
		k.key = appendComponent(appendComponent(k.key, httpmsg.ViewBytes(name)), k.scratch)
	}
}

// appendNormalized appends a field value without the spaces around its commas (RFC 9111, section 4.1).
func appendNormalized(dst []byte, field httpmsg.Field) []byte {
	if bytes.IndexByte(field.Value, '"') >= 0 {
		return append(dst, field.Value...) // spaces in a quoted string are significant
	}
	separator := ""
	for item := range bytes.SplitSeq(field.Value, []byte{','}) {
		dst, separator = append(dst, separator...), ","
		if field.Is("Accept-Language") {
			dst = httpmsg.AppendLowerASCII(dst, httpmsg.TrimSpace(item))
		} else {
			dst = append(dst, httpmsg.TrimSpace(item)...)
		}
	}
	return dst
}

// isSentUpstream reports whether a request that fills an entry keeps the headers of class.
func (k *requestKey) isSentUpstream(class headerClass) bool {
	switch class {
	case classRemoved, classConditional, classRange, classCookie:
		return false
	case classAcceptEncoding:
		return !k.Compress
	default:
		return true
	}
}

// appendComponent appends text after its length, so that no two lists of components encode alike.
func appendComponent(dst, text []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

func encodeFlag(flag bool) byte {
	if flag {
		return 1
	}
	return 0
}
