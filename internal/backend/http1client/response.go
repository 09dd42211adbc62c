package http1client

import (
	"bytes"
	"errors"
	"net/http"

	"gateway/internal/backend/protocol"
	"gateway/internal/transport/httpmsg"
)

// Errors for a malformed response.
var (
	ErrStatusLine        = errors.New("response does not start with an HTTP/1 status line")
	ErrTransferEncoding  = errors.New("response has a Transfer-Encoding other than chunked, or also has a Content-Length")
	ErrUnexpectedUpgrade = errors.New("server sent 101 Switching Protocols for a request without Upgrade")
	ErrChunkedEncoding   = errors.New("response has malformed chunked encoding")
)

// bodyFraming is how the end of a body is delimited (RFC 9112, section 6.3).
type bodyFraming uint8

const (
	framedByLength bodyFraming = iota
	framedByChunks
	framedByClose
)

// responseDecoder decodes one response. The zero value is ready to use.
type responseDecoder struct {
	framing bodyFraming
	chunks  chunkDecoder
	// mayHaveUnexpectedBody marks a response that allows no body. Some servers
	// send one anyway, and it must not be parsed as the next response.
	mayHaveUnexpectedBody bool
}

func (d *responseDecoder) DecodeHeader(data []byte, _ int, request *protocol.Request, response *protocol.Response) ([]byte, error) {
	isHTTP11, err := parseFinalHeader(data, response)
	if err != nil {
		return data, err
	}
	isUpgrade := response.Status == http.StatusSwitchingProtocols
	hop := response.ExtractHopFields(isUpgrade)
	switch {
	case hop.HasInvalidLength:
		return data, protocol.ErrContentLength
	case isUpgrade && !request.AllowUpgrade:
		return data, ErrUnexpectedUpgrade
	case hop.TransferEncodingCount > 0 && (hop.TransferEncodingCount > 1 || !hop.IsChunked || !isHTTP11 || response.ContentLength >= 0):
		return data, ErrTransferEncoding
	}
	response.KeepAlive = !hop.HasClose && response.RepairedField == "" && (isHTTP11 || hop.HasKeepAlive)
	response.BodyPrefix = data[response.HeaderSize:]
	switch {
	case isUpgrade:
		response.ContentLength = 0
		return data, nil
	case !response.BeginBody(request):
		d.mayHaveUnexpectedBody = true
	case hop.IsChunked:
		d.framing = framedByChunks
	case response.ContentLength < 0:
		d.framing, response.KeepAlive = framedByClose, false
	}
	n, err := d.DecodeBody(response.BodyPrefix, false, response)
	response.BodyPrefix = response.BodyPrefix[:n]
	return data, err
}

func (d *responseDecoder) DecodeBody(data []byte, isEOF bool, response *protocol.Response) (n int, err error) {
	switch {
	case d.framing == framedByClose:
		response.IsComplete = isEOF
		return len(data), nil
	case isEOF:
		return 0, protocol.ErrTruncatedBody
	case d.framing == framedByLength:
		response.IsComplete = int64(len(data)) >= response.RemainingBytes
		return response.CountBodyBytes(len(data))
	}
	if n, response.HasExcessData, err = d.chunks.decodeInPlace(data); err != nil {
		return 0, err
	}
	response.IsComplete = d.chunks.state == chunksDone
	return n, nil
}

// parseFinalHeader skips informational responses other than 101, and sets the
// Status, Header and HeaderSize of response.
func parseFinalHeader(data []byte, response *protocol.Response) (isHTTP11 bool, err error) {
	for offset := 0; ; {
		statusLine, fieldLines, found := bytes.Cut(data[offset:], []byte{'\n'})
		if !found {
			return false, httpmsg.ErrIncomplete
		}
		if response.Status, isHTTP11, err = parseStatusLine(statusLine); err != nil {
			return false, err
		}
		var fieldsSize int
		if fieldsSize, err = response.ParseHeader(fieldLines); err != nil {
			return false, err
		}
		offset += len(statusLine) + 1 + fieldsSize
		if response.Status >= http.StatusOK || response.Status == http.StatusSwitchingProtocols {
			response.HeaderSize = offset
			return isHTTP11, nil
		}
	}
}

func parseStatusLine(line []byte) (status int, isHTTP11 bool, err error) {
	rest, isHTTP := bytes.CutPrefix(line, []byte("HTTP/1."))
	if !isHTTP || len(rest) < 2 || rest[0] != '0' && rest[0] != '1' || rest[1] != ' ' {
		return 0, false, ErrStatusLine
	}
	if status = protocol.ParseStatusCode(rest[2:]); status < http.StatusContinue {
		return 0, false, ErrStatusLine
	}
	return status, rest[0] == '1', nil
}
