package accesslog

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
)

const caddyLine = `{"level":"info","ts":1773476813.75,"logger":"http.log.access","request":{"remote_ip":"10.0.0.1","client_ip":"203.0.113.7",` +
	`"proto":"HTTP/2.0","method":"GET","host":"example.com","uri":"/a?b=c","headers":{"User-Agent":["curl"]}},"duration":0.25,"size":5,"status":200,` +
	`"resp_headers":{"User-Agent":["other"]}}`

func formatRecord(r *Record) string {
	return fmt.Sprintf("%s %s %s %s %d %s", r.Client, r.Request.Method, r.Request.Host, r.Request.Target, r.Status, r.Request.Header)
}

func TestCollectorPrefixesAndWrappersChangeNothing(t *testing.T) {
	for _, line := range []string{commonLine, "example.com " + commonLine, caddyLine} {
		expected := formatRecord(readRecord(t, line))
		for _, collected := range []string{
			"2026-03-14T09:26:50.123456789Z " + line,
			"[pod/web-5d9c/nginx] " + line,
			"[pod/web-5d9c/nginx] 2026-03-14T09:26:50.1Z " + line,
			"2026-03-14T09:26:50.123456789+01:00 stdout F " + line,
			"web-1  | " + line,
			"\x1b[36mweb_1  |\x1b[0m " + line,
			"Mar  4 09:26:50 web1 nginx: " + line,
			"<190>Mar 14 09:26:50 nginx: " + line,
			"2026-03-14T09:26:50+0100 web1 apache2[812]: " + line,
			"<190>1 2026-03-14T09:26:50Z web1 nginx 812 - - " + line,
			`{"log":` + strconv.Quote(line+"\n") + `,"stream":"stdout","time":"2026-03-14T09:26:50.1Z"}`,
			`{"_PID":"812","MESSAGE":` + strconv.Quote(line) + `}`,
		} {
			if actual := formatRecord(readRecord(t, collected)); actual != expected {
				t.Errorf("%q:\ngot      %s\nexpected %s", collected, actual, expected)
			}
		}
	}
}

func TestUnknownPrefixesAreNotReadAsAHost(t *testing.T) {
	for _, prefix := range []string{"web/1 ", "(nginx) ", "web-5d9c nginx "} {
		if lines, _ := readAll(prefix + commonLine); len(lines) != 1 || !strings.HasPrefix(lines[0], "1: ") {
			t.Errorf("%q: got %q", prefix, lines)
		}
	}
}

func TestReadsTheJSONOfOtherServers(t *testing.T) {
	for name, line := range map[string]string{
		"Caddy": caddyLine,
		"nginx": `{"time_iso8601":"2026-03-14T09:26:53+01:00","msec":"1773476813.750","remote_addr":"203.0.113.7","request":"GET /a?b=c HTTP/1.1",` +
			`"uri":"/index.php","status":"200","request_time":"0.250","host":"example.com","http_user_agent":"curl","http_x_forwarded_for":""}`,
		"nginx with separate fields": `{"@timestamp":"2026-03-14T08:26:53.5Z","remote_addr":"203.0.113.7","request_method":"GET","uri":"/a","args":"b=c",` +
			`"status":200,"request_time":0.25,"host":"web1","http_host":"example.com","http_user_agent":"curl","http_referer":"-"}`,
		"Traefik": `{"ClientAddr":"10.0.0.1:4711","ClientHost":"203.0.113.7","DownstreamStatus":200,"Duration":250000000,"RequestHost":"example.com",` +
			`"RequestMethod":"GET","RequestPath":"/a?b=c","StartUTC":"2026-03-14T08:26:53.5Z","request_User-Agent":"curl","time":"2026-03-14T08:26:54Z"}`,
		"Cloudflare": `{"ClientIP":"203.0.113.7","ClientRequestHost":"example.com","ClientRequestMethod":"GET","ClientRequestURI":"/a?b=c",` +
			`"ClientRequestUserAgent":"curl","EdgeResponseStatus":200,"EdgeStartTimestamp":1773476813500000000}`,
	} {
		record := readRecord(t, line)
		if actual := formatRecord(record); actual != "203.0.113.7 GET example.com /a?b=c 200 [{User-Agent curl}]" {
			t.Errorf("%s: got %s", name, actual)
		}
		if !record.Time.Equal(time.UnixMilli(1773476813500)) || !record.Precise || record.Timed != (name != "Cloudflare") || record.Timed && record.Elapsed != time.Second/4 {
			t.Errorf("%s: started at %v and took %v", name, record.Time, record.Elapsed)
		}
	}
}

func TestForwardedAddressesBeforeThePeer(t *testing.T) {
	for prefix, expected := range map[string]string{
		"203.0.113.7 10.0.0.2":             "10.0.0.2 GET  /a?b=c 200 [{X-Forwarded-For 203.0.113.7}]",
		"- 10.0.0.2":                       "10.0.0.2 GET  /a?b=c 200 []",
		"192.0.2.1, 203.0.113.7 10.0.0.2":  "10.0.0.2 GET  /a?b=c 200 [{X-Forwarded-For 192.0.2.1} {X-Forwarded-For 203.0.113.7}]",
		"example.com 203.0.113.7 10.0.0.2": "10.0.0.2 GET example.com /a?b=c 200 [{X-Forwarded-For 203.0.113.7}]",
	} {
		if actual := formatRecord(readRecord(t, strings.Replace(commonLine, "203.0.113.7", prefix, 1))); actual != expected {
			t.Errorf("%s: got %s", prefix, actual)
		}
	}
}
