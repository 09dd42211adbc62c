package compress

import (
	"bytes"
	"net/http"

	"gateway/internal/transport/httpmsg"
)

// minLength is the smallest body that is compressed. A smaller one fits in one packet with its header,
// so compression would save no time.
const minLength = 512

// compressibleTypes lists the compressible types other than text/*, *+json and *+xml.
var compressibleTypes = []string{
	"application/json", "application/javascript", "application/x-javascript", "application/xml",
	"application/wasm", "application/yaml", "application/rtf", "application/vnd.ms-fontobject",
	"font/ttf", "font/otf", "image/bmp", "image/x-icon", "image/vnd.microsoft.icon",
}

// IsCompressible reports whether a response should be compressed for clients that accept it. length is
// -1 if unknown. The caller must exclude responses that are streamed for a reason other than their
// Content-Type.
func IsCompressible(status int, header httpmsg.Header, length int64) bool {
	if length >= 0 && length < minLength || !hasCompleteBody(status) {
		return false
	}
	return isCompressibleType(header.Get("Content-Type")) &&
		!header.Has("Content-Encoding") && !header.Has("Content-Range") &&
		!header.HasToken("Cache-Control", "no-transform")
}

func hasCompleteBody(status int) bool {
	switch status {
	case http.StatusNoContent, http.StatusResetContent, http.StatusPartialContent, http.StatusNotModified:
		return false
	}
	return status >= http.StatusOK
}

func isCompressibleType(contentType []byte) bool {
	mediaType := httpmsg.GetMediaType(contentType)
	if httpmsg.HasPrefixFold(mediaType, "text/") {
		return !httpmsg.EqualFold(mediaType, "text/event-stream")
	}
	if plus := bytes.LastIndexByte(mediaType, '+'); plus >= 0 {
		return httpmsg.EqualFold(mediaType[plus:], "+json") || httpmsg.EqualFold(mediaType[plus:], "+xml")
	}
	for _, known := range compressibleTypes {
		if httpmsg.EqualFold(mediaType, known) {
			return true
		}
	}
	return false
}

// SetEncodingHeaders updates header in place for a compressible response that is sent as e. Call it
// for Identity too, because caches need the Vary field.
func SetEncodingHeaders(header httpmsg.Header, e Encoding) httpmsg.Header {
	if e == Off {
		return header
	}
	if !header.HasToken("Vary", "Accept-Encoding") && !header.HasToken("Vary", "*") {
		header = append(header, httpmsg.NewField("Vary", "Accept-Encoding"))
	}
	if !e.Compresses() {
		return header
	}
	kept := header[:0]
	for _, field := range header {
		if field.Is("ETag") && isStrongETag(field.Value) {
			field.Value = addETagSuffix(field.Value, e)
		}
		if !describesUncompressedBody(field) {
			kept = append(kept, field)
		}
	}
	return append(kept, httpmsg.NewField("Content-Encoding", e.String()))
}

func describesUncompressedBody(field httpmsg.Field) bool {
	return field.Is("Accept-Ranges") || field.Is("Content-Digest") || field.Is("Repr-Digest") || field.Is("Content-MD5")
}
