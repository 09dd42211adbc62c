package protocol

import (
	"bytes"
	"net/netip"
	"slices"
	"unicode"

	"gateway/internal/routing/docroot"
	"gateway/internal/transport/compress"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/spool"
)

// Request is the client's request with everything else that a transport encodes.
type Request struct {
	*httpmsg.Request
	Body *spool.Buffer // nil if there is none

	ClientAddr    netip.Addr
	IsHTTPS       bool
	IsTrustedPeer bool
	// ClientIPHeader is the configured client_ip_header.
	ClientIPHeader string

	// AllowUpgrade forwards the Upgrade header and permits a 101. HTTP only.
	AllowUpgrade bool

	// Script, Query and ConstantParams (see fastcgi.NewConstantParams) are for FastCGI only.
	Script         *docroot.Target
	Query          []byte
	ConstantParams [][]byte
	// AwaitsScriptExit sets FCGI_KEEP_CONN. PHP-FPM then closes the connection when the script
	// has exited, and not in fastcgi_finish_request. The connection is not reused. EncodeHeader clears it for a large or binary body.
	AwaitsScriptExit bool
	// KeepsConn also sets FCGI_KEEP_CONN, and offers the connection to the next request.
	KeepsConn bool
	// ScriptParams are further FastCGI variables. The gateway's own variables and env override them.
	ScriptParams httpmsg.Header
}

// EncodeBuffers is the memory that Conn.EncodeHeader reuses between requests.
type EncodeBuffers struct {
	Output []byte
	Fields httpmsg.Header
	Value  []byte // scratch space for one formatted value
}

// SetsKeepConnFlag reports whether a FastCGI request has FCGI_KEEP_CONN.
func (r *Request) SetsKeepConnFlag() bool { return r.AwaitsScriptExit || r.KeepsConn }

// Scheme returns the URL scheme that the client used.
func (r *Request) Scheme() string {
	if r.IsHTTPS {
		return "https"
	}
	return "http"
}

// NeedsContentLength reports whether the body length is sent, even if it is zero.
func (r *Request) NeedsContentLength() bool {
	return r.Body.Size() > 0 || r.MethodIs("POST") || r.MethodIs("PUT") || r.MethodIs("PATCH")
}

// SelectForwardedFields returns the header fields that a server may receive. It overwrites buffer.
func (r *Request) SelectForwardedFields(buffer httpmsg.Header) httpmsg.Header {
	var options connectionOptions
	selected := buffer[:0]
	for _, field := range r.Header {
		if field.Is("Connection") {
			options.parseList(field.Value)
		} else if !hopByHopNames.Contains(field.Name) && !r.shouldStripField(field.Name) {
			selected = append(selected, field)
		}
	}
	compress.RestoreRequestETags(selected)
	selected = options.removeNamedFields(selected)
	for _, override := range r.Overrides {
		selected = slices.DeleteFunc(selected, func(field httpmsg.Field) bool { return haveSameCGIName(field, override) })
		if len(override.Value) > 0 && !override.Is("Host") {
			selected = append(selected, override)
		}
	}
	return selected
}

// haveSameCGIName compares names without case, and with "_" equal to "-".
func haveSameCGIName(a, b httpmsg.Field) bool {
	return slices.EqualFunc(a.Name, b.Name, func(x, y byte) bool {
		return unicode.ToLower(rune(x)) == unicode.ToLower(rune(y)) || (x == '-' || x == '_') && (y == '-' || y == '_')
	})
}

// shouldStripField reports whether the application must not receive a field of this name from this peer.
func (r *Request) shouldStripField(name []byte) bool {
	if !r.IsTrustedPeer && r.isForwardingField(name) {
		return true
	}
	if bytes.IndexByte(name, '_') >= 0 {
		// CGI maps X_Real_IP to the same variable as X-Real-IP, and no proxy sends that form.
		dashed := bytes.ReplaceAll(name, []byte("_"), []byte("-"))
		return reservedNames.Contains(dashed) || r.isForwardingField(dashed)
	}
	return reservedNames.Contains(name)
}

// reservedNames are the fields that the gateway consumes or generates, and
// Proxy, which many programs read as their HTTP_PROXY setting (CVE-2016-5385).
var reservedNames = httpmsg.NewNameSet("Expect", "Proxy", "X-Gateway-User", "X-Gateway-Tier", "Content-Length", "Transfer-Encoding")

var forwardingNames = httpmsg.NewNameSet("Forwarded", "Forwarded-For", "X-Real-IP", "Client-IP", "X-Client-IP",
	"X-Cluster-Client-IP", "True-Client-IP", "CF-Connecting-IP")

// isForwardingField matches the fields in which a proxy describes its client.
func (r *Request) isForwardingField(name []byte) bool {
	return httpmsg.HasPrefixFold(name, "X-Forwarded") || httpmsg.EqualFold(name, r.ClientIPHeader) || forwardingNames.Contains(name)
}
