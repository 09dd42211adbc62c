package accesslog

import (
	"bytes"
	"errors"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"gateway/internal/transport/httpmsg"
)

var (
	errFormat  = errors.New("not in the common, combined or a known JSON format")
	errJSON    = errors.New("not a known JSON access log, which has the time, client, method, target and status")
	errPrefix  = errors.New("the field before the client is neither a host nor a known prefix")
	errClient  = errors.New("the client is not an IP address")
	errTime    = errors.New("the time is not like 02/Jan/2006:15:04:05 -0700 or 2006-01-02T15:04:05Z")
	errRequest = errors.New("the client sent no method and path")
	errStatus  = errors.New("the status is not an integer from 100 to 999")
	errLineEnd = errors.New("the line contains a carriage return; lines must end in LF or CRLF")
)

// parseCombined reads
//
//	[host] client ident user [time] "request" status bytes ["referer" "agent" ["forwarded for"]] [name=value]...
func (r *Reader) parseCombined(record *Record, line []byte) error {
	// The user name is client-controlled and may contain anything but an unescaped quote.
	prefix, rest, found := bytes.Cut(line, []byte(`] "`))
	bracket := bytes.LastIndexByte(prefix, '[')
	if !found || bracket < 0 {
		return errFormat
	}
	if err := record.setHostAndClient(prefix[:bracket]); err != nil {
		return err
	}
	if err := r.times.parseTime(record, prefix[bracket+1:]); err != nil {
		return err
	}
	requestLine, rest := cutQuoted(rest)
	if err := record.setRequestLine(record.unescapeField(requestLine)); err != nil {
		return err
	}
	status, rest := cutWord(rest)
	size, rest := cutWord(rest)
	record.Bytes = parseUnsigned(size)
	record.parseExtraFields(rest)
	return record.setStatus(int(parseUnsigned(status)))
}

// setHostAndClient reads the fields before the time: [host] [forwarded for] client ident user.
func (record *Record) setHostAndClient(prefix []byte) error {
	first, rest := cutWord(prefix)
	if len(rest) > 0 && rest[0] != '-' && !endsInComma(first) && record.setForwardedClient(rest) == nil {
		return record.setLeadingField(first)
	}
	return record.setForwardedClient(prefix)
}

// setForwardedClient is setLastHop for a list that may be followed by the address of the peer.
func (record *Record) setForwardedClient(text []byte) error {
	rest, err := record.setLastHop(text)
	if word, _ := cutWord(rest); err == nil && len(word) > 1 {
		if lastHop := record.Client; record.setClient(word) == nil {
			record.addForwardedAddress(lastHop)
		}
	}
	return err
}

func (record *Record) addForwardedAddress(address netip.Addr) {
	record.addHeader("X-Forwarded-For", record.copyText(address.AppendTo(nil)))
}

// setLeadingField reads the field before the client: a virtual host, or the one address in X-Forwarded-For.
func (record *Record) setLeadingField(field []byte) error {
	address, err := netip.ParseAddr(string(field))
	switch {
	case string(field) == "-":
	case err == nil && !isInternalAddress(address) && isInternalAddress(record.Client):
		record.addForwardedAddress(address)
	case len(bytes.TrimLeft(field, hostCharacters)) > 0:
		return errPrefix
	default:
		record.request.Host = record.copyText(field)
		record.HostMayBeClient = err == nil && isInternalAddress(address) == isInternalAddress(record.Client)
	}
	return nil
}

const hostCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._*:[]"

func isInternalAddress(address netip.Addr) bool { return address.IsPrivate() || address.IsLoopback() }

// setLastHop reads the address that text starts with. Servers behind a balancer often log
// X-Forwarded-For instead; the last address of that list is the peer, and the others are unverified.
func (record *Record) setLastHop(text []byte) (rest []byte, err error) {
	list, rest := cutWord(text)
	for word := list; endsInComma(word); {
		start := len(text) - len(rest)
		word, rest = cutWord(rest)
		list = text[:start+len(word)]
	}
	comma := bytes.LastIndexByte(list, ',')
	if err := record.setClient(httpmsg.TrimSpace(list[comma+1:])); err != nil {
		return nil, err
	}
	if comma >= 0 {
		record.addHeader("X-Forwarded-For", record.copyText(list[:comma]))
	}
	return rest, nil
}

func endsInComma(word []byte) bool { return len(word) > 0 && word[len(word)-1] == ',' }

// loggedHeaders are the quoted fields after the size. nginx's default format has the third.
var loggedHeaders = [...]string{"Referer", "User-Agent", "X-Forwarded-For"}

// parseExtraFields parses the fields after the size, and skips unknown ones.
func (record *Record) parseExtraFields(tail []byte) {
	var name, value []byte
	for _, header := range loggedHeaders {
		if len(tail) == 0 || tail[0] != '"' {
			break
		}
		value, tail = cutQuoted(tail[1:])
		record.addHeader(header, record.unescapeField(value))
	}
	for len(tail) > 0 {
		name, value, tail = cutNamedField(tail)
		switch string(name) {
		case "host":
			record.request.Host = record.unescapeField(value)
		case "rt":
			record.Elapsed, record.Timed = parseSeconds(value)
		case "at":
			// Only to refine the time: another server's at= may mean something else.
			if at, ok := parseSeconds(value); ok && int64(at/time.Second) == record.Time.Unix() {
				record.Time, record.Precise = record.Time.Add(at%time.Second), true
			}
		}
	}
}

func (record *Record) setClient(text []byte) error {
	addr, err := netip.ParseAddr(string(text))
	if err != nil {
		withPort, err := netip.ParseAddrPort(string(text))
		if err != nil {
			return errClient
		}
		addr = withPort.Addr()
	}
	record.Client = addr.Unmap().WithZone("")
	record.request.Peer = netip.AddrPortFrom(record.Client, 0)
	return nil
}

// setRequestLine keeps slices of line, which must belong to the record.
func (record *Record) setRequestLine(line []byte) error {
	method, target := cutWord(line)
	if space := bytes.LastIndexByte(target, ' '); space >= 0 && bytes.HasPrefix(target[space:], []byte(" HTTP/")) {
		target, record.request.Proto = target[:space], target[space+1:]
	}
	return record.setTarget(method, target)
}

func (record *Record) setTarget(method, target []byte) error {
	if httpmsg.HasPrefixFold(target, "http://") || httpmsg.HasPrefixFold(target, "https://") {
		_, address, _ := bytes.Cut(target, []byte("//"))
		record.request.Host, target = address, httpmsg.ViewBytes("/")
		if slash := bytes.IndexByte(address, '/'); slash >= 0 {
			record.request.Host, target = address[:slash], address[slash:]
		}
	}
	if !httpmsg.IsValidName(method) || len(target) == 0 || target[0] != '/' {
		return errRequest
	}
	record.request.Method, record.request.Target = method, target
	return nil
}

func (record *Record) setStatus(status int) error {
	if record.Status = status; status < 100 || status > 999 {
		return errStatus
	}
	return nil
}

func (record *Record) addHeader(name string, value []byte) {
	if len(value) > 0 {
		record.request.Header = append(record.request.Header, httpmsg.Field{Name: httpmsg.ViewBytes(name), Value: value})
	}
}

// copyText copies text into the record, out of the reader's buffer.
func (record *Record) copyText(text []byte) []byte {
	start := len(record.text)
	record.text = append(record.text, text...)
	return record.text[start:len(record.text):len(record.text)]
}

// unescapeField is copyText for a field with nginx's or Apache's escapes, in which "-" means empty.
func (record *Record) unescapeField(field []byte) []byte {
	if string(field) == "-" {
		return nil
	}
	text := record.copyText(field)
	n := bytes.IndexByte(text, '\\')
	if n < 0 {
		return text
	}
	for rest := field[n:]; len(rest) > 0; n++ {
		var size int
		text[n], size = unescapeByte(rest)
		rest = rest[size:]
	}
	return text[:n]
}

// unescapeByte returns the first decoded byte of field, and the length of its encoding.
func unescapeByte(field []byte) (c byte, size int) {
	if field[0] != '\\' || len(field) == 1 {
		return field[0], 1
	}
	if i := strings.IndexByte(`"\bnrtv`, field[1]); i >= 0 {
		return "\"\\\b\n\r\t\v"[i], 2
	}
	if decoded, ok := httpmsg.DecodeHexByte(field[2:]); ok && field[1] == 'x' {
		return decoded, 4
	}
	return '\\', 1
}

func cutWord(text []byte) (word, rest []byte) {
	word, rest, _ = bytes.Cut(text, []byte{' '})
	return word, httpmsg.TrimSpace(rest)
}

// cutQuoted cuts text, which starts just after a quote, at the quote that closes it.
func cutQuoted(text []byte) (field, rest []byte) {
	for end := 0; ; end++ {
		quote := bytes.IndexByte(text[end:], '"')
		if quote < 0 {
			return text, nil
		}
		end += quote
		if backslashes := end - len(bytes.TrimRight(text[:end], `\`)); backslashes%2 == 0 {
			return text[:end], httpmsg.TrimSpace(text[end+1:])
		}
	}
}

// cutNamedField cuts off name=value or name="value". Any other field has no name.
func cutNamedField(text []byte) (name, value, rest []byte) {
	if end := bytes.IndexAny(text, `=" `); end >= 0 && text[end] == '=' {
		name, text = text[:end], text[end+1:]
	}
	if len(text) > 0 && text[0] == '"' {
		value, rest = cutQuoted(text[1:])
	} else {
		value, rest = cutWord(text)
	}
	return name, value, rest
}

// parseUnsigned returns 0 for text that is not a number, such as Apache's "-" for no bytes.
func parseUnsigned(text []byte) int64 {
	if len(text) == 0 || text[0] < '0' {
		return 0
	}
	n, _ := strconv.ParseInt(string(text), 10, 64)
	return n
}

func parseSeconds(text []byte) (time.Duration, bool) {
	return secondsToDuration(strconv.ParseFloat(string(text), 64))
}

// secondsToDuration rounds to microseconds, which a float64 holds exactly even for a date.
func secondsToDuration(seconds float64, err error) (time.Duration, bool) {
	if ok := err == nil && seconds >= 0 && seconds < 1<<32; !ok {
		return 0, false
	}
	return time.Duration(seconds*1e6+0.5) * time.Microsecond, true
}
