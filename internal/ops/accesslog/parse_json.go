package accesslog

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/valyala/fastjson"
)

// jsonField is a piece of information that JSON logs hold under various names.
type jsonField uint8

const (
	fieldStartTime jsonField = iota
	fieldEndTime
	fieldClient
	fieldForwardedFor
	fieldHost
	fieldMethod
	fieldTarget
	fieldRequestLine
	fieldPath
	fieldQuery
	fieldProtocol
	fieldStatus
	fieldBytes
	fieldSeconds
	fieldNanoseconds
	fieldReferer
	fieldUserAgent
	fieldWrappedLine
	jsonFieldCount
)

// jsonFieldNames has the names that the gateway, Caddy, Traefik and Cloudflare use, and the nginx
// variables that a log_format usually takes as names. If a line has several, the first listed wins.
var jsonFieldNames = [jsonFieldCount]string{
	fieldStartTime:    "StartUTC EdgeStartTimestamp time_iso8601 time timestamp @timestamp time_local",
	fieldEndTime:      "ts msec",
	fieldClient:       "client client_ip ClientIP ClientHost remote_addr remote_ip ClientAddr",
	fieldForwardedFor: "http_x_forwarded_for x_forwarded_for X-Forwarded-For request_X-Forwarded-For",
	fieldHost:         "http_host RequestHost ClientRequestHost vhost host server_name",
	fieldMethod:       "request_method method RequestMethod ClientRequestMethod",
	fieldTarget:       "target request_uri RequestPath ClientRequestURI",
	fieldRequestLine:  "request",
	fieldPath:         "uri path ClientRequestPath",
	fieldQuery:        "args query_string request_query",
	fieldProtocol:     "protocol proto server_protocol RequestProtocol ClientRequestProtocol",
	fieldStatus:       "status DownstreamStatus EdgeResponseStatus",
	fieldBytes:        "bytes size body_bytes_sent DownstreamContentSize EdgeResponseBytes bytes_sent",
	fieldSeconds:      "seconds request_time duration",
	fieldNanoseconds:  "Duration",
	fieldReferer:      "referer http_referer http_referrer Referer request_Referer ClientRequestReferer",
	fieldUserAgent:    "user_agent http_user_agent User-Agent request_User-Agent ClientRequestUserAgent",
	fieldWrappedLine:  "log MESSAGE message",
}

type jsonAlias struct {
	field jsonField
	rank  int // from 1; lower wins
}

var jsonAliases = func() map[string]jsonAlias {
	aliases := map[string]jsonAlias{}
	for field, names := range jsonFieldNames {
		for i, name := range strings.Fields(names) {
			aliases[name] = jsonAlias{jsonField(field), i + 1}
		}
	}
	return aliases
}()

// jsonLine holds the text of each field of one line. Numbers keep their digits.
type jsonLine struct {
	values  [jsonFieldCount][]byte
	ranks   [jsonFieldCount]int
	numbers []byte
}

// collectFields reads object, and the nested objects in which Caddy keeps the request and its headers.
func (l *jsonLine) collectFields(object *fastjson.Object) {
	object.Visit(func(name []byte, value *fastjson.Value) {
		if nested := value.GetObject(); nested != nil && (string(name) == "request" || string(name) == "headers") {
			l.collectFields(nested)
			return
		}
		alias, isKnown := jsonAliases[string(name)]
		if rank := l.ranks[alias.field]; !isKnown || rank > 0 && rank < alias.rank {
			return
		}
		if items := value.GetArray(); len(items) > 0 {
			value = items[len(items)-1]
		}
		text := value.GetStringBytes()
		if start := len(l.numbers); value.Type() == fastjson.TypeNumber {
			l.numbers = value.MarshalTo(l.numbers)
			text = l.numbers[start:]
		}
		if len(text) > 0 && string(text) != "-" {
			l.values[alias.field], l.ranks[alias.field] = text, alias.rank
		}
	})
}

// parseJSON fills record, or returns the line that a collector such as Docker has wrapped in JSON.
func (r *Reader) parseJSON(record *Record, line []byte) (wrappedLine []byte, err error) {
	parsed, err := r.json.ParseBytes(line)
	if err != nil {
		return nil, errJSON
	}
	r.jsonLine = jsonLine{numbers: r.jsonLine.numbers[:0]}
	r.jsonLine.collectFields(parsed.GetObject())
	values := &r.jsonLine.values
	if values[fieldStatus] == nil {
		if wrappedLine = bytes.TrimSpace(values[fieldWrappedLine]); len(wrappedLine) == 0 {
			return nil, errJSON
		}
		return bytes.Clone(wrappedLine), nil // the parser reuses its memory
	}

	record.request.Host, record.request.Proto = record.copyText(values[fieldHost]), record.copyText(values[fieldProtocol])
	record.addHeader("Referer", record.copyText(values[fieldReferer]))
	record.addHeader("User-Agent", record.copyText(values[fieldUserAgent]))
	record.addHeader("X-Forwarded-For", record.copyText(values[fieldForwardedFor]))
	record.Bytes = parseUnsigned(values[fieldBytes])
	if values[fieldSeconds] != nil {
		record.Elapsed, record.Timed = parseSeconds(values[fieldSeconds])
	} else if values[fieldNanoseconds] != nil {
		record.Elapsed, record.Timed = time.Duration(parseUnsigned(values[fieldNanoseconds])), true
	}
	_, clientErr := record.setLastHop(values[fieldClient])
	return nil, cmp.Or(r.setJSONTime(record, values), clientErr, record.setJSONRequest(values), record.setStatus(int(parseUnsigned(values[fieldStatus]))))
}

func (r *Reader) setJSONTime(record *Record, values *[jsonFieldCount][]byte) error {
	if values[fieldEndTime] == nil {
		return r.times.parseTime(record, values[fieldStartTime])
	}
	err := r.times.parseTime(record, values[fieldEndTime])
	record.Time = record.Time.Add(-record.Elapsed)
	return err
}

// setJSONRequest prefers the client's own target to a path, which nginx logs after its rewrites.
func (record *Record) setJSONRequest(values *[jsonFieldCount][]byte) error {
	method, target := record.copyText(values[fieldMethod]), values[fieldTarget]
	switch {
	case target != nil:
	case bytes.IndexByte(values[fieldRequestLine], ' ') > 0:
		return record.setRequestLine(record.copyText(values[fieldRequestLine]))
	case values[fieldQuery] != nil:
		target = bytes.Join([][]byte{values[fieldPath], values[fieldQuery]}, []byte{'?'})
	default:
		target = values[fieldPath]
	}
	return record.setTarget(method, record.copyText(target))
}

// parseUnixTime reads seconds, milliseconds, microseconds or nanoseconds since 1970. For dates after 1973, the magnitude tells which.
func parseUnixTime(text []byte) (time.Time, error) {
	number, err := strconv.ParseFloat(string(text), 64)
	for number >= 1e11 && number < 1e20 {
		number /= 1000
	}
	sinceEpoch, ok := secondsToDuration(number, err)
	if !ok || number < 1e8 {
		return time.Time{}, errTime
	}
	return time.Unix(0, 0).Add(sinceEpoch).UTC(), nil
}
