package fastcgi

import (
	"errors"
	"net/http"
	"slices"

	"gateway/internal/backend/protocol"
	"gateway/internal/transport/httpmsg"
)

// ErrStatusField is returned for a malformed Status field.
var ErrStatusField = errors.New("response Status field is not a code from 200 to 999")

// responseDecoder decodes one CGI response (RFC 3875, section 6) from FastCGI records.
type responseDecoder struct{ records recordDecoder }

func (d *responseDecoder) DecodeHeader(data []byte, newOffset int, request *protocol.Request, response *protocol.Response) ([]byte, error) {
	n, err := d.extractStdout(data[newOffset:], response)
	if data = data[:newOffset+n]; err != nil {
		return data, err
	}
	if response.HeaderSize, err = response.ParseHeader(data); err != nil {
		return data, err
	}
	if err = extractStatus(response); err != nil {
		return data, err
	}
	response.ExtractHopFields(false) // the records delimit the body, so an invalid length is harmless
	response.BeginBody(request)
	response.KeepAlive = request.KeepsConn
	n, err = response.CountBodyBytes(len(data) - response.HeaderSize)
	response.BodyPrefix = data[response.HeaderSize:][:n]
	return data, err
}

func (d *responseDecoder) DecodeBody(data []byte, isEOF bool, response *protocol.Response) (int, error) {
	if isEOF {
		return 0, protocol.ErrTruncatedBody
	}
	n, err := d.extractStdout(data, response)
	if err != nil {
		return 0, err
	}
	return response.CountBodyBytes(n)
}

func (d *responseDecoder) extractStdout(data []byte, response *protocol.Response) (int, error) {
	n, err := d.records.decodeInPlace(data)
	response.IsComplete, response.Stderr = d.records.isDone, d.records.stderr
	response.HasExcessData = response.HasExcessData || d.records.hasExcessData
	return n, err
}

// extractStatus sets response.Status from the last Status field, and removes those
// fields. Without one, the status is 302 if there is a Location, and otherwise 200.
func extractStatus(response *protocol.Response) error {
	response.Status = http.StatusOK
	hasStatus := false
	for _, field := range response.Header {
		if field.Is("Status") {
			response.Status, hasStatus = protocol.ParseStatusCode(field.Value), true
		} else if !hasStatus && field.Is("Location") {
			response.Status = http.StatusFound
		}
	}
	if response.Status < http.StatusOK {
		return ErrStatusField
	}
	if hasStatus {
		response.Header = slices.DeleteFunc(response.Header, func(field httpmsg.Field) bool { return field.Is("Status") })
	}
	return nil
}
