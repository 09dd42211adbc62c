package fastcgi

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"gateway/internal/backend/protocol"
	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/spool"
)

// NewConstantParams encodes the parameters that are the same for every request, followed by env.
func NewConstantParams(env []config.Pair) (constants ConstantParams, err error) {
	params := []config.Pair{
		{Name: "GATEWAY_INTERFACE", Value: "CGI/1.1"},
		// WordPress offers pretty permalinks only to servers whose name it recognizes.
		{Name: "SERVER_SOFTWARE", Value: "gateway/1.0 (nginx-compatible)"},
	}
	for _, param := range append(params, env...) {
		if err := constants.addParam(param.Name, param.Value); err != nil {
			return nil, fmt.Errorf("env %s: %w", param.Name, err)
		}
	}
	return constants, nil
}

const flagKeepConn = 1

// paramEncoder maps a request to CGI parameters (RFC 3875, section 4.1).
type paramEncoder struct {
	recordEncoder
	request *protocol.Request
	buffers *protocol.EncodeBuffers
}

// encodeParams writes the records that precede the request body to buffers.Output.
func encodeParams(request *protocol.Request, requestID uint16, buffers *protocol.EncodeBuffers) (err error) {
	e := paramEncoder{request: request, buffers: buffers}
	var flags byte
	if request.SetsKeepConnFlag() && mayContainRequest(request.Body) {
		request.AwaitsScriptExit, request.KeepsConn = false, false
	}
	if request.SetsKeepConnFlag() {
		flags = flagKeepConn
	}
	e.beginRequest(buffers.Output[:0], requestID, flags)
	// PHP built with --enable-force-cgi-redirect refuses to run without it. An error document overrides it.
	e.addParam("REDIRECT_STATUS", httpmsg.ViewBytes("200"))
	for _, param := range request.ScriptParams {
		e.addParam(string(param.Name), param.Value)
	}
	e.addScriptParams()
	e.addConnectionParams()
	e.addHeaderParams()
	e.addConstantParams(request.ConstantParams) // last, so that env overrides the rest
	buffers.Output, err = e.endParams()
	return err
}

// mayContainRequest reports whether body could be read as a further FastCGI request. On a kept
// connection, PHP-FPM parses whatever part of a body its script has left unread as one.
func mayContainRequest(body *spool.Buffer) bool {
	content, isInMemory := body.Bytes()
	// With one record, no byte of the client's follows a header of the gateway's that could supply the type.
	return !isInMemory || len(content) > protocol.MaxInlineBodySize || bytes.IndexByte(content, typeBeginRequest) >= 0
}

func (e *paramEncoder) addScriptParams() {
	request := e.request
	e.addParam("REQUEST_METHOD", request.Method)
	e.addParam("REQUEST_URI", request.Target)
	e.addParam("QUERY_STRING", request.Query)
	e.addParam("SERVER_PROTOCOL", request.Proto)
	e.addParam("SCRIPT_FILENAME", request.Script.ScriptFilename)
	e.addParam("SCRIPT_NAME", request.Script.ScriptName)
	e.addParam("DOCUMENT_URI", request.Script.ScriptName)
	e.addParam("DOCUMENT_ROOT", request.Script.DocumentRoot)
	if len(request.Script.PathInfo) > 0 {
		e.addParam("PATH_INFO", request.Script.PathInfo)
	}
}

// addConnectionParams adds the scheme and the client and server addresses.
func (e *paramEncoder) addConnectionParams() {
	request := e.request
	e.addParam("REQUEST_SCHEME", httpmsg.ViewBytes(request.Scheme()))
	if request.IsHTTPS {
		e.addParam("HTTPS", httpmsg.ViewBytes("on"))
	}
	e.addParam("REMOTE_ADDR", e.formatAddr(request.ClientAddr))
	if request.ClientAddr == request.Peer.Addr() {
		e.addParam("REMOTE_PORT", e.formatInt(int64(request.Peer.Port())))
	} else {
		e.addParam("REMOTE_PORT", nil) // the proxy's port is not the client's
	}
	e.addParam("SERVER_ADDR", e.formatAddr(request.Local.Addr()))
	e.addParam("SERVER_PORT", e.formatServerPort())
	if len(request.Host) == 0 {
		e.addParam("SERVER_NAME", e.formatAddr(request.Local.Addr()))
		return
	}
	e.addParam("SERVER_NAME", httpmsg.StripPort(request.Host))
	e.addParam("HTTP_HOST", request.Host)
}

func (e *paramEncoder) addHeaderParams() {
	request := e.request
	var length, contentType []byte
	if request.NeedsContentLength() {
		length = e.formatInt(request.Body.Size())
		e.addParam("HTTP_CONTENT_LENGTH", length)
	}
	e.addParam("CONTENT_LENGTH", length)

	e.buffers.Fields = request.SelectForwardedFields(e.buffers.Fields)
	slices.SortStableFunc(e.buffers.Fields, compareFieldNames) // groups repeated fields
	for rest := e.buffers.Fields; len(rest) > 0; {
		count := 1
		for count < len(rest) && compareFieldNames(rest[0], rest[count]) == 0 {
			count++
		}
		if rest[0].Is("Content-Type") {
			contentType = rest[0].Value // the first one, which limits also use to parse the body
		}
		if isValidParamName(rest[0].Name) {
			e.addHeaderParam(rest[0].Name, e.joinValues(rest[:count]))
		}
		rest = rest[count:]
	}
	e.addParam("CONTENT_TYPE", contentType)
}

// formatServerPort returns the port that the client connected to. Behind a trusted proxy that
// states the scheme, that is the port of the client's URL, and not the listener's.
func (e *paramEncoder) formatServerPort() []byte {
	request := e.request
	if !request.IsTrustedPeer || !request.IsHTTPS && !request.Header.Has("X-Forwarded-Proto") {
		return e.formatInt(int64(request.Local.Port()))
	}
	if suffix := request.Host[len(httpmsg.StripPort(request.Host)):]; len(suffix) > 1 {
		if port, err := strconv.ParseUint(string(suffix[1:]), 10, 16); err == nil {
			return e.formatInt(int64(port))
		}
	}
	if request.IsHTTPS {
		return e.formatInt(443)
	}
	return e.formatInt(80)
}

// compareFieldNames orders fields so that those of one name, in any letter case, are equal.
func compareFieldNames(a, b httpmsg.Field) int {
	if len(a.Name) != len(b.Name) {
		return cmp.Compare(len(a.Name), len(b.Name))
	}
	for i, c := range a.Name {
		if order := cmp.Compare(httpmsg.ToLowerASCII(c), httpmsg.ToLowerASCII(b.Name[i])); order != 0 {
			return order
		}
	}
	return 0
}

// isValidParamName is false for a name that could map to the same parameter as another header.
func isValidParamName(name []byte) bool {
	for _, c := range name {
		if c = httpmsg.ToLowerASCII(c); (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' {
			return false
		}
	}
	return true
}

// The results of joinValues, formatInt and formatAddr are valid until the next call of any of them.

func (e *paramEncoder) joinValues(fields httpmsg.Header) []byte {
	if len(fields) == 1 {
		return fields[0].Value
	}
	separator := ", "
	if fields[0].Is("Cookie") {
		separator = "; "
	}
	e.buffers.Value = append(e.buffers.Value[:0], fields[0].Value...)
	for _, field := range fields[1:] {
		e.buffers.Value = append(append(e.buffers.Value, separator...), field.Value...)
	}
	return e.buffers.Value
}

func (e *paramEncoder) formatInt(n int64) []byte {
	e.buffers.Value = strconv.AppendInt(e.buffers.Value[:0], n, 10)
	return e.buffers.Value
}

func (e *paramEncoder) formatAddr(a netip.Addr) []byte {
	e.buffers.Value = a.AppendTo(e.buffers.Value[:0])
	return e.buffers.Value
}
