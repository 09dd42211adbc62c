package htaccess

import (
	"bytes"
	"net/netip"
	"strconv"

	"gateway/internal/transport/httpmsg"
)

// valueFunc computes a string of a request. The caller must not modify the result.
type valueFunc func(*Evaluation) []byte

func newConstant(text string) valueFunc {
	value := []byte(text)
	return func(*Evaluation) []byte { return value }
}

// newHeaderValue reads a request header, and notes its name for Vary.
func newHeaderValue(name string) valueFunc {
	varies := !httpmsg.EqualFold([]byte(name), "Host")
	return func(e *Evaluation) []byte {
		value := e.getHeader(name)
		if value != nil && varies {
			e.varyNames = e.joinList(e.varyNames, httpmsg.ViewBytes(name))
		}
		return value
	}
}

func newEnvironmentValue(name string) valueFunc {
	return func(e *Evaluation) []byte { return e.getVariable(httpmsg.ViewBytes(name)) }
}

func newTimeValue(layout string) valueFunc {
	return func(e *Evaluation) []byte {
		start := len(e.arena)
		e.arena = e.request.Time.Local().AppendFormat(e.arena, layout)
		return e.finishValue(start)
	}
}

func newBooleanValue(test condition, trueText, falseText string) valueFunc {
	return func(e *Evaluation) []byte { return selectText(test(e), trueText, falseText) }
}

func selectText(isTrue bool, trueText, falseText string) []byte {
	if isTrue {
		return httpmsg.ViewBytes(trueText)
	}
	return httpmsg.ViewBytes(falseText)
}

// serverVariables has the %{NAME} variables of mod_rewrite and of expressions.
var serverVariables = map[string]valueFunc{
	"HTTP_ACCEPT":           newHeaderValue("Accept"),
	"HTTP_COOKIE":           newHeaderValue("Cookie"),
	"HTTP_FORWARDED":        newHeaderValue("Forwarded"),
	"HTTP_HOST":             newHeaderValue("Host"),
	"HTTP_PROXY_CONNECTION": newHeaderValue("Proxy-Connection"),
	"HTTP_REFERER":          newHeaderValue("Referer"),
	"HTTP_USER_AGENT":       newHeaderValue("User-Agent"),

	"REMOTE_ADDR":      func(e *Evaluation) []byte { return e.formatAddress(e.request.Client) },
	"REMOTE_HOST":      func(e *Evaluation) []byte { return e.formatAddress(e.request.Client) },
	"CONN_REMOTE_ADDR": func(e *Evaluation) []byte { return e.formatAddress(e.request.HTTP.Peer.Addr()) },
	"REMOTE_PORT":      func(e *Evaluation) []byte { return e.formatInteger(int64(e.request.HTTP.Peer.Port())) },
	"REMOTE_USER":      func(e *Evaluation) []byte { return e.User },
	"AUTH_TYPE":        newBooleanValue(func(e *Evaluation) bool { return e.User != nil }, "Basic", ""),
	"IPV6":             newBooleanValue(func(e *Evaluation) bool { return e.request.Client.Is6() }, "on", "off"),
	"HTTPS":            newBooleanValue(func(e *Evaluation) bool { return e.request.HTTPS }, "on", "off"),
	"HTTP2":            newBooleanValue(func(e *Evaluation) bool { return string(e.request.HTTP.Proto) == "HTTP/2.0" }, "on", "off"),
	"IS_SUBREQ":        newBooleanValue(func(e *Evaluation) bool { return e.isSubrequest }, "true", "false"),

	"REQUEST_METHOD":   (*Evaluation).getMethod,
	"REQUEST_SCHEME":   (*Evaluation).getScheme,
	"REQUEST_URI":      func(e *Evaluation) []byte { return e.uri },
	"DOCUMENT_URI":     func(e *Evaluation) []byte { return e.uri },
	"REQUEST_FILENAME": func(e *Evaluation) []byte { return e.filename },
	"SCRIPT_FILENAME":  func(e *Evaluation) []byte { return e.filename },
	"PATH_INFO":        func(e *Evaluation) []byte { return e.pathInfo },
	"QUERY_STRING":     func(e *Evaluation) []byte { return e.query },
	"THE_REQUEST": func(e *Evaluation) []byte {
		request := e.request.HTTP
		return e.concatenate(request.Method, []byte{' '}, request.Target, []byte{' '}, request.Proto)
	},

	"DOCUMENT_ROOT":         func(e *Evaluation) []byte { return httpmsg.ViewBytes(e.site.Root) },
	"CONTEXT_DOCUMENT_ROOT": func(e *Evaluation) []byte { return httpmsg.ViewBytes(e.site.Root) },
	"CONTEXT_PREFIX":        func(e *Evaluation) []byte { return httpmsg.ViewBytes(e.site.BasePath) },
	"SERVER_ADDR":           func(e *Evaluation) []byte { return e.formatAddress(e.request.HTTP.Local.Addr()) },
	"SERVER_NAME":           (*Evaluation).getServerName,
	"SERVER_PORT":           (*Evaluation).getServerPort,
	"SERVER_PROTOCOL":       func(e *Evaluation) []byte { return e.request.HTTP.Proto },
	"SERVER_SOFTWARE":       newConstant("Apache"),

	"CONTENT_TYPE":   func(e *Evaluation) []byte { return e.responseHeader.Get("Content-Type") },
	"REQUEST_STATUS": func(e *Evaluation) []byte { return e.formatInteger(int64(max(200, e.responseStatus))) },

	"TIME":      newTimeValue("20060102150405"),
	"TIME_YEAR": newTimeValue("2006"),
	"TIME_MON":  newTimeValue("01"),
	"TIME_DAY":  newTimeValue("02"),
	"TIME_HOUR": newTimeValue("15"),
	"TIME_MIN":  newTimeValue("04"),
	"TIME_SEC":  newTimeValue("05"),
	"TIME_WDAY": func(e *Evaluation) []byte { return e.formatInteger(int64(e.request.Time.Local().Weekday())) },
}

// getHeader returns all values of a request header as one list, or nil if it is absent.
func (e *Evaluation) getHeader(name string) (value []byte) {
	request := e.request.HTTP
	switch {
	case httpmsg.EqualFold(httpmsg.ViewBytes(name), "Host"):
		return request.Host
	case httpmsg.EqualFold(httpmsg.ViewBytes(name), "Content-Length") && request.ContentLength > 0:
		return e.formatInteger(request.ContentLength)
	}
	start, count := len(e.arena), 0
	for _, field := range request.Header {
		if !field.Is(name) {
			continue
		}
		if count++; count == 1 {
			value = field.Value
			continue
		}
		if count == 2 {
			e.arena = append(e.arena, value...)
		}
		e.arena = append(append(e.arena, selectText(field.Is("Cookie"), "; ", ", ")...), field.Value...)
	}
	if e.work += len(request.Header); count > 1 {
		return e.finishValue(start)
	}
	return value
}

// joinList appends item to a comma-separated list.
func (e *Evaluation) joinList(list, item []byte) []byte {
	if len(list) == 0 {
		return item
	}
	return e.concatenate(list, []byte(", "), item)
}

// getMethod returns GET for subrequests and error documents, as Apache does.
func (e *Evaluation) getMethod() []byte {
	if e.isSubrequest || e.isErrorDocument {
		return httpmsg.ViewBytes("GET")
	}
	return e.request.HTTP.Method
}

func (e *Evaluation) getScheme() []byte      { return selectText(e.request.HTTPS, "https", "http") }
func (e *Evaluation) getDefaultPort() []byte { return selectText(e.request.HTTPS, "443", "80") }

func (e *Evaluation) getServerName() []byte {
	if host := e.request.HTTP.Host; len(host) > 0 {
		return e.mapCase(bytes.TrimSuffix(httpmsg.StripPort(host), []byte{'.'}), 'A', 'a')
	}
	return httpmsg.StripPort([]byte(e.request.HTTP.Local.String()))
}

// getServerPort returns the port that the client addressed, which differs from the listener's behind a proxy.
func (e *Evaluation) getServerPort() []byte {
	host := e.request.HTTP.Host
	if nameLength := len(httpmsg.StripPort(host)); nameLength+1 < len(host) {
		return host[nameLength+1:]
	}
	return e.getDefaultPort()
}

// mapCase converts the ASCII letters of the case that starts at from to the case that starts at to.
func (e *Evaluation) mapCase(text []byte, from, to byte) []byte {
	mapped := e.concatenate(text)
	for i, c := range mapped {
		if c-from < 26 {
			mapped[i] = c - from + to
		}
	}
	return mapped
}

func (e *Evaluation) formatAddress(address netip.Addr) []byte {
	start := len(e.arena)
	e.arena = address.AppendTo(e.arena)
	return e.finishValue(start)
}

func (e *Evaluation) formatInteger(value int64) []byte {
	start := len(e.arena)
	e.arena = strconv.AppendInt(e.arena, value, 10)
	return e.finishValue(start)
}

// parseInteger is C's atoi: it reads a leading decimal number, and returns 0 if there is none.
func parseInteger(text []byte) int64 {
	text = bytes.TrimLeft(text, whitespace)
	end := 0
	for end < len(text) && (isDigit(text[end]) || end == 0 && (text[0] == '-' || text[0] == '+')) {
		end++
	}
	value, _ := strconv.ParseInt(string(text[:end]), 10, 64)
	return value
}

// newConcatenation joins the values of parts.
func newConcatenation(parts []valueFunc) valueFunc {
	switch len(parts) {
	case 0:
		return newConstant("")
	case 1:
		return parts[0]
	}
	return func(e *Evaluation) []byte {
		var buffer [8][]byte
		values, length := buffer[:0], 0
		for _, part := range parts {
			value := part(e)
			if length += len(value); length > maxValueLength || e.Err != nil {
				e.recordFailure(errValueTooLong)
				return nil
			}
			values = append(values, value)
		}
		return e.concatenate(values...)
	}
}
