package httpserver

import (
	"slices"

	"github.com/pires/go-proxyproto"
)

// hasClientTLSFlag reports whether a PROXY v2 header says that the client connected over TLS.
// Package tlvparse is not used, because it rejects a TLV without the optional version string.
func hasClientTLSFlag(header *proxyproto.Header) bool {
	const clientSSLBit = 0x01 // PP2_CLIENT_SSL, in the first byte of the value
	tlvs, _ := header.TLVs()  // invalid TLVs count as absent
	return slices.ContainsFunc(tlvs, func(tlv proxyproto.TLV) bool {
		return tlv.Type == proxyproto.PP2_TYPE_SSL && len(tlv.Value) > 0 && tlv.Value[0]&clientSSLBit != 0
	})
}
