package http1client

import (
	"strconv"

	"gateway/internal/backend/protocol"
	"gateway/internal/transport/httpmsg"
)

// appendRequestHeader appends the request line and the header section, with fields as the forwarded fields.
func appendRequestHeader(dst []byte, request *protocol.Request, fields httpmsg.Header, defaultHost string) []byte {
	dst = append(append(append(dst, request.Method...), ' '), request.Target...)
	dst = append(append(dst, " HTTP/1.1\r\nHost: "...), request.Host...)
	if len(request.Host) == 0 {
		dst = append(dst, defaultHost...)
	}
	dst = append(dst, "\r\n"...)
	for _, field := range fields {
		if !field.Is("X-Forwarded-For") && !field.Is("X-Forwarded-Proto") {
			dst = field.AppendTo(dst)
		}
	}
	dst = appendForwardedFor(append(dst, "X-Forwarded-For: "...), request)
	dst = append(append(dst, "\r\nX-Forwarded-Proto: "...), request.Scheme()...)
	if request.AllowUpgrade {
		dst = append(append(dst, "\r\nConnection: Upgrade\r\nUpgrade: "...), request.Header.Get("Upgrade")...)
	}
	if request.NeedsContentLength() {
		dst = strconv.AppendInt(append(dst, "\r\nContent-Length: "...), request.Body.Size(), 10)
	}
	return append(dst, "\r\n\r\n"...)
}

// appendForwardedFor appends a trusted peer's X-Forwarded-For list, then the peer
// address. If the peer identified the client in another header, the list starts with the client.
func appendForwardedFor(dst []byte, request *protocol.Request) []byte {
	peerAddr, listStart := request.Peer.Addr(), len(dst)
	if request.IsTrustedPeer {
		for _, field := range request.Header {
			if field.Is("X-Forwarded-For") && len(field.Value) > 0 {
				dst = append(append(dst, field.Value...), ", "...)
			}
		}
	}
	if len(dst) == listStart && request.ClientAddr != peerAddr && request.ClientAddr.IsValid() {
		dst = append(request.ClientAddr.AppendTo(dst), ", "...)
	}
	return peerAddr.AppendTo(dst)
}
