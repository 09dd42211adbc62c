package protocol

import (
	"errors"

	"gateway/internal/transport/httpmsg"
)

// Errors for a malformed or incomplete response in either protocol.
var (
	ErrHeaderTooLarge = errors.New("response header section exceeds 64 KB")
	ErrNoResponse     = errors.New("server closed the connection before the end of the response header section")
	ErrContentLength  = errors.New("response has a malformed Content-Length, or two that differ")
	ErrTruncatedBody  = errors.New("response body is truncated")
)

// Response is a decoded header section and the progress of the body.
type Response struct {
	Status int
	// Header has no Content-Length or hop-by-hop field, except that a 101 keeps Upgrade.
	Header httpmsg.Header
	// RepairedField names the first malformed field that was repaired or dropped, if any.
	RepairedField string
	// HeaderSize is the size in bytes of the header section, including any 1xx responses.
	HeaderSize int
	// ContentLength is the declared body length, or -1.
	ContentLength int64
	// IsStream reports that the server asked for the body to be forwarded unbuffered.
	IsStream bool
	// KeepAlive reports that the connection may be reused after this response.
	KeepAlive bool
	// BodyPrefix is the part of the body that arrived with the header section.
	// Its spare capacity is free for the caller to use.
	BodyPrefix []byte

	// RemainingBytes is the part of the declared body not yet received, or -1 if no length was declared.
	RemainingBytes int64
	// IsComplete reports that the server has ended the response. FastCGI can do
	// so long after RemainingBytes reaches zero.
	IsComplete bool
	// HasExcessData reports that the server sent bytes past the end of the body.
	HasExcessData bool
	// Stderr is the start of the FastCGI error output.
	Stderr []byte
}

// HopFields summarizes the fields that ExtractHopFields removed.
type HopFields struct {
	TransferEncodingCount  int
	IsChunked              bool
	HasClose, HasKeepAlive bool
	// HasInvalidLength reports a malformed Content-Length, or two that differ. An empty one is ignored.
	HasInvalidLength bool
}

// ExtractHopFields removes Content-Length and the hop-by-hop fields from r.Header,
// and sets r.ContentLength and r.IsStream.
func (r *Response) ExtractHopFields(keepUpgrade bool) (hop HopFields) {
	var options connectionOptions
	r.ContentLength = -1
	kept := r.Header[:0]
	for _, field := range r.Header {
		switch {
		case field.Is("Content-Length"):
			length := parseDecimal(field.Value)
			if length < 0 || r.ContentLength >= 0 && length != r.ContentLength {
				r.recordRepair(field.Name)
				hop.HasInvalidLength = hop.HasInvalidLength || len(field.Value) > 0
			} else {
				r.ContentLength = length
			}
		case field.Is("Transfer-Encoding"):
			hop.TransferEncodingCount++
			hop.IsChunked = httpmsg.EqualFold(field.Value, "chunked")
		case field.Is("Connection"):
			options.parseList(field.Value)
		case !hopByHopNames.Contains(field.Name) || keepUpgrade && field.Is("Upgrade"):
			r.IsStream = r.IsStream || disablesBuffering(field)
			kept = append(kept, field)
		}
	}
	hop.HasClose, hop.HasKeepAlive = options.hasClose, options.hasKeepAlive
	r.Header = options.removeNamedFields(kept)
	if hop.HasInvalidLength {
		r.ContentLength = -1
	}
	return hop
}

func disablesBuffering(field httpmsg.Field) bool {
	return field.Is("Content-Type") && httpmsg.HasPrefixFold(field.Value, "text/event-stream") ||
		field.Is("X-Accel-Buffering") && httpmsg.EqualFold(field.Value, "no")
}

// BeginBody sets r.RemainingBytes, and reports whether the request method and the
// status allow a body (RFC 9112, section 6.3).
func (r *Response) BeginBody(request *Request) (hasBody bool) {
	if httpmsg.HasBody(request.Method, r.Status) {
		r.RemainingBytes = r.ContentLength
		return true
	}
	if !request.MethodIs("HEAD") {
		r.ContentLength = 0
	}
	r.RemainingBytes, r.IsStream = 0, false
	return false
}

// CountBodyBytes records byteCount decoded bytes, and returns how many of them lie
// within the declared length. Update r.IsComplete first.
func (r *Response) CountBodyBytes(byteCount int) (int, error) {
	if r.RemainingBytes < 0 {
		return byteCount, nil
	}
	if int64(byteCount) > r.RemainingBytes {
		byteCount, r.HasExcessData = int(r.RemainingBytes), true
	}
	if r.RemainingBytes -= int64(byteCount); r.IsComplete && r.RemainingBytes > 0 {
		return byteCount, ErrTruncatedBody
	}
	return byteCount, nil
}

// ParseStatusCode parses three digits and ignores any reason phrase. It returns -1 if text is malformed.
func ParseStatusCode(text []byte) int {
	if len(text) < 3 || len(text) > 3 && text[3] != ' ' && text[3] != '\r' {
		return -1
	}
	return int(parseDecimal(text[:3]))
}

// parseDecimal returns -1 unless text consists of 1 to 18 digits.
func parseDecimal(text []byte) (value int64) {
	if len(text) == 0 || len(text) > 18 {
		return -1
	}
	for _, digit := range text {
		if digit < '0' || digit > '9' {
			return -1
		}
		value = value*10 + int64(digit-'0')
	}
	return value
}
