package compress

import (
	"bytes"
	"slices"

	"gateway/internal/transport/httpmsg"
)

// etagSuffixes mark the strong ETag of a compressed body, since such a tag must identify the exact bytes
// (RFC 9110, section 8.8.3.3) and a weak one never satisfies If-Match. They differ from those of other servers.
var etagSuffixes = [...]string{Gzip: "-gateway-gzip", Zstd: "-gateway-zstd"}

func isStrongETag(etag []byte) bool { return len(etag) > 0 && !bytes.HasPrefix(etag, []byte("W/")) }

// addETagSuffix returns a copy of etag for a body compressed as e. Some applications omit the quotes.
func addETagSuffix(etag []byte, e Encoding) []byte {
	opaque := bytes.TrimSuffix(etag, []byte{'"'})
	return slices.Concat(opaque, httpmsg.ViewBytes(etagSuffixes[e]), etag[len(opaque):])
}

// TrimETagSuffix returns etag without its closing quote and the suffix of any encoding, for comparison.
func TrimETagSuffix(etag []byte) []byte {
	etag = bytes.TrimSuffix(etag, []byte{'"'})
	for _, suffix := range etagSuffixes[Gzip:] {
		etag = bytes.TrimSuffix(etag, httpmsg.ViewBytes(suffix))
	}
	return etag
}

// RestoreRequestETags replaces the tags in a request's preconditions with those that the application sent.
// If-Range, and If-Match on a range request, must not match: the range would be of the uncompressed bytes.
func RestoreRequestETags(request httpmsg.Header) {
	for i, field := range request {
		if !field.Is("If-None-Match") && !field.Is("If") && (!field.Is("If-Match") || request.Has("Range")) {
			continue
		}
		for _, suffix := range etagSuffixes[Gzip:] {
			if bytes.Contains(request[i].Value, httpmsg.ViewBytes(suffix)) {
				request[i].Value = bytes.ReplaceAll(request[i].Value, httpmsg.ViewBytes(suffix), nil)
			}
		}
	}
}

// SetNotModifiedHeaders gives an application's 304 the ETag and Vary that its 200 had after SetEncodingHeaders.
// If the request does not show whether that response was compressible, Vary is added.
func SetNotModifiedHeaders(header, request httpmsg.Header) httpmsg.Header {
	accepted := NegotiateEncoding(request)
	if index := slices.IndexFunc(header, func(f httpmsg.Field) bool { return f.Is("ETag") && isStrongETag(f.Value) }); index >= 0 {
		if etag := findCompressedETag(request, header[index].Value, accepted); etag != nil {
			header[index].Value = etag
			return SetEncodingHeaders(header, Identity)
		}
		if accepted.Compresses() && request.Has("If-None-Match") && !header.Has("Vary") {
			return header // this client's copy would have been compressed if it were compressible
		}
	}
	if contentType := header.Get("Content-Type"); contentType != nil && !isCompressibleType(contentType) || header.HasToken("Cache-Control", "no-transform") {
		return header
	}
	return SetEncodingHeaders(header, Identity)
}

// findCompressedETag returns the compressed form of etag that If-None-Match lists, or nil.
func findCompressedETag(request httpmsg.Header, etag []byte, accepted Encoding) []byte {
	for _, e := range [...]Encoding{accepted, Gzip, Zstd} {
		for _, field := range request {
			if !e.Compresses() || !field.Is("If-None-Match") || !bytes.Contains(field.Value, httpmsg.ViewBytes(etagSuffixes[e])) {
				continue
			}
			if compressed := addETagSuffix(etag, e); bytes.Contains(field.Value, compressed) {
				return compressed
			}
		}
	}
	return nil
}
