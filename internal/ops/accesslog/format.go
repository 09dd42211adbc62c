package accesslog

import (
	"encoding/json/jsontext"
	"strconv"
	"time"
	"unicode/utf8"

	"gateway/internal/transport/httpmsg"
)

// A formatter turns entries into lines. It keeps its buffers, and the text of
// the latest second, from one line to the next.
type formatter struct {
	line     []byte
	redactor redactor
	encoded  []byte // scratch buffer of appendJSONString

	second       int64
	secondLayout string
	secondText   []byte
}

var emptyRequest httpmsg.Request

// formatLine returns the entry's line, which is valid until the next call.
func (f *formatter) formatLine(e *Entry, keys *keyParams, asJSON bool) []byte {
	request := e.Request
	if request == nil {
		request = &emptyRequest
	}
	if asJSON {
		f.line = f.appendJSON(f.line[:0], e, request, keys)
	} else {
		f.line = f.appendCombined(f.line[:0], e, request, keys)
	}
	return f.line
}

// appendCombined writes the combined format, followed by the gateway's name=value fields.
func (f *formatter) appendCombined(b []byte, e *Entry, r *httpmsg.Request, keys *keyParams) []byte {
	if e.Client.IsValid() {
		b = e.Client.AppendTo(b)
	} else {
		b = append(b, '-')
	}
	b = f.appendSecond(append(b, " - - ["...), e.Time, combinedTimeLayout)
	b = appendEscaped(append(b, `] "`...), r.Method)
	if len(r.Method) > 0 {
		b = appendEscaped(append(b, ' '), f.redactor.redactTarget(r.Target, keys))
		b = appendEscaped(append(b, ' '), r.Proto)
	}
	b = strconv.AppendInt(append(b, `" `...), int64(e.Status), 10)
	b = strconv.AppendInt(append(b, ' '), e.Bytes, 10)
	b = appendEscaped(append(b, ` "`...), f.redactor.redactReferer(r.Header.Get("referer"), keys))
	b = appendEscaped(append(b, `" "`...), r.Header.Get("user-agent"))
	b = appendEscaped(append(b, `" host="`...), r.Host)
	b = appendEscaped(append(b, `" limit="`...), httpmsg.ViewBytes(e.Limit))
	b = appendEscaped(append(b, `" upstream="`...), httpmsg.ViewBytes(e.Upstream))
	b = appendSeconds(append(b, `" rt=`...), e.Elapsed.Microseconds())
	b = appendSeconds(append(b, ` at=`...), e.Time.UnixMicro())
	b = appendOptional(appendOptional(b, ` cache="`, e.Cache), ` cache_reason="`, e.CacheReason)
	b = appendOptional(appendOptional(b, ` class="`, e.QueueClass), ` unavailable="`, e.Unavailable)
	b = appendOptionalSeconds(appendOptionalSeconds(b, ` queue_time=`, e.QueueTime), ` upstream_time=`, e.UpstreamTime)
	return append(b, '\n')
}

func (f *formatter) appendJSON(b []byte, e *Entry, r *httpmsg.Request, keys *keyParams) []byte {
	b = f.appendSecond(append(b, `{"time":"`...), e.Time.UTC(), "2006-01-02T15:04:05")
	b = appendMicros(b, int64(e.Time.Nanosecond()/1000))
	b = e.Client.AppendTo(append(b, `Z","client":"`...))
	b = f.appendJSONString(append(b, `","host":`...), r.Host)
	b = f.appendJSONString(append(b, `,"method":`...), r.Method)
	b = f.appendJSONString(append(b, `,"target":`...), f.redactor.redactTarget(r.Target, keys))
	b = f.appendJSONString(append(b, `,"protocol":`...), r.Proto)
	b = strconv.AppendInt(append(b, `,"status":`...), int64(e.Status), 10)
	b = strconv.AppendInt(append(b, `,"bytes":`...), e.Bytes, 10)
	b = appendSeconds(append(b, `,"seconds":`...), e.Elapsed.Microseconds())
	b = f.appendJSONString(append(b, `,"referer":`...), f.redactor.redactReferer(r.Header.Get("referer"), keys))
	b = f.appendJSONString(append(b, `,"user_agent":`...), r.Header.Get("user-agent"))
	b = f.appendJSONString(append(b, `,"limit":`...), httpmsg.ViewBytes(e.Limit))
	b = f.appendJSONString(append(b, `,"upstream":`...), httpmsg.ViewBytes(e.Upstream))
	b = appendOptional(appendOptional(b, `,"cache":"`, e.Cache), `,"cache_reason":"`, e.CacheReason)
	b = appendOptional(appendOptional(b, `,"class":"`, e.QueueClass), `,"unavailable":"`, e.Unavailable)
	b = appendOptionalSeconds(appendOptionalSeconds(b, `,"queue_seconds":`, e.QueueTime), `,"upstream_seconds":`, e.UpstreamTime)
	return append(b, "}\n"...)
}

// appendOptional appends prefix, keyword and a closing quote, unless keyword is empty. keyword needs no escaping.
func appendOptional(b []byte, prefix, keyword string) []byte {
	if keyword == "" {
		return b
	}
	return append(append(append(b, prefix...), keyword...), '"')
}

func appendOptionalSeconds(b []byte, prefix string, duration time.Duration) []byte {
	if duration == 0 {
		return b
	}
	return appendSeconds(append(b, prefix...), duration.Microseconds())
}

func (f *formatter) appendSecond(b []byte, t time.Time, layout string) []byte {
	if second := t.Unix(); second != f.second || layout != f.secondLayout {
		f.second, f.secondLayout, f.secondText = second, layout, t.AppendFormat(f.secondText[:0], layout)
	}
	return append(b, f.secondText...)
}

func appendSeconds(b []byte, micros int64) []byte {
	micros = max(micros, 0)
	return appendMicros(strconv.AppendInt(b, micros/1e6, 10), micros%1e6)
}

// appendMicros writes a decimal point and six digits.
func appendMicros(b []byte, micros int64) []byte {
	point := len(b)
	b = strconv.AppendInt(b, 1e6+micros, 10)
	b[point] = '.'
	return b
}

const hexDigits = "0123456789ABCDEF"

// appendEscaped escapes text as nginx does: "-" if it is empty, and \xHH for quotes,
// backslashes and all that is not printable ASCII.
func appendEscaped(b, text []byte) []byte {
	if len(text) == 0 {
		return append(b, '-')
	}
	for {
		n := countUnescapedPrefix(text)
		if b = append(b, text[:n]...); n == len(text) {
			return b
		}
		b = append(b, '\\', 'x', hexDigits[text[n]>>4], hexDigits[text[n]&15])
		text = text[n+1:]
	}
}

// appendJSONString appends text as a quoted JSON string.
func (f *formatter) appendJSONString(b, text []byte) []byte {
	if countUnescapedPrefix(text) < len(text) {
		f.encoded = appendPercentEncoded(f.encoded[:0], text)
		text = f.encoded
	}
	b, _ = jsontext.AppendQuote(b, text) // It fails only on invalid UTF-8.
	return b
}

// appendPercentEncoded percent-encodes what JSON quoting does not make safe: invalid UTF-8, which
// JSON cannot represent, and unprintable characters from DEL up, which a terminal may interpret.
// The encoding preserves a URL's meaning.
func appendPercentEncoded(b, text []byte) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if r == utf8.RuneError && size == 1 || r > '~' && !strconv.IsPrint(r) {
			for _, c := range text[:size] {
				b = httpmsg.AppendPercentEscape(b, c)
			}
		} else {
			b = append(b, text[:size]...)
		}
		text = text[size:]
	}
	return b
}

// countUnescapedPrefix counts the leading bytes that neither format escapes.
func countUnescapedPrefix(text []byte) int {
	// Eight bytes at a time, with one branch: most of a line's cost is here.
	n := 0
	for ; n+8 <= len(text); n += 8 {
		c := text[n : n+8]
		if needsEscape[c[0]]|needsEscape[c[1]]|needsEscape[c[2]]|needsEscape[c[3]]|needsEscape[c[4]]|needsEscape[c[5]]|needsEscape[c[6]]|needsEscape[c[7]] != 0 {
			break
		}
	}
	for n < len(text) && needsEscape[text[n]] == 0 {
		n++
	}
	return n
}

var needsEscape = func() (table [256]uint8) {
	for c := range table {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			table[c] = 1
		}
	}
	return table
}()
