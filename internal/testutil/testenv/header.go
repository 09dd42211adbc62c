package testenv

import (
	"strings"

	"gateway/internal/transport/httpmsg"
)

// NewHeader builds a header from lines of the form "Name: value".
func NewHeader(lines ...string) httpmsg.Header {
	var header httpmsg.Header
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		header = append(header, httpmsg.NewField(name, strings.TrimSpace(value)))
	}
	return header
}
