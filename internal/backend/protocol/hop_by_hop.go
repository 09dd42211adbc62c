package protocol

import (
	"bytes"
	"slices"

	"gateway/internal/transport/httpmsg"
)

// hopByHopNames are the fields that apply to one connection only (RFC 9110,
// section 7.6.1). They include Trailer, since trailers are not forwarded.
var hopByHopNames = httpmsg.NewNameSet("Connection", "Keep-Alive", "Proxy-Connection", "Upgrade", "TE", "Trailer",
	"Transfer-Encoding", "Proxy-Authenticate", "Proxy-Authorization")

// connectionOptions holds the parsed Connection fields. Only the first few field
// names are recorded, so that the cost of removing them stays linear.
type connectionOptions struct {
	hasClose, hasKeepAlive bool
	fieldNames             [8][]byte
	fieldNameCount         int
}

func (o *connectionOptions) parseList(list []byte) {
	for len(list) > 0 {
		var name []byte
		name, list, _ = bytes.Cut(list, []byte{','})
		switch name = httpmsg.TrimSpace(name); {
		case httpmsg.EqualFold(name, "keep-alive"):
			o.hasKeepAlive = true
		case httpmsg.EqualFold(name, "close"):
			o.hasClose = true
		case !httpmsg.EqualFold(name, "upgrade") && o.fieldNameCount < len(o.fieldNames):
			o.fieldNames[o.fieldNameCount] = name
			o.fieldNameCount++
		}
	}
}

func (o *connectionOptions) removeNamedFields(fields httpmsg.Header) httpmsg.Header {
	for _, name := range o.fieldNames[:o.fieldNameCount] {
		fields = slices.DeleteFunc(fields, func(field httpmsg.Field) bool { return bytes.EqualFold(field.Name, name) })
	}
	return fields
}
