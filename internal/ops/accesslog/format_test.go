package accesslog

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

func newSampleEntry() *Entry {
	return &Entry{
		Time:   time.Date(2026, 3, 14, 9, 26, 53, 589_793_000, time.FixedZone("", 3600)),
		Client: netip.MustParseAddr("203.0.113.7"),
		Request: &httpmsg.Request{
			Method: []byte("POST"), Target: []byte("/login"), Host: []byte("example.com"), Proto: []byte("HTTP/1.1"),
			Header: httpmsg.Header{
				httpmsg.NewField("User-Agent", "curl/8.5.0"),
				httpmsg.NewField("Referer", "https://example.com/"),
				httpmsg.NewField("Authorization", "Bearer s3cret"),
				httpmsg.NewField("Cookie", "PHPSESSID=s3cret"),
			},
		},
		Status: 429, Bytes: 18, Elapsed: 42 * time.Microsecond, Limit: "login", Upstream: "site",
	}
}

func formatTestLine(e *Entry, asJSON bool) string {
	return string(new(formatter).formatLine(e, &keyParams{}, asJSON))
}

func TestFormats(t *testing.T) {
	for asJSON, expected := range map[bool]string{
		false: `203.0.113.7 - - [14/Mar/2026:09:26:53 +0100] "POST /login HTTP/1.1" 429 18 "https://example.com/" "curl/8.5.0"` +
			` host="example.com" limit="login" upstream="site" rt=0.000042 at=1773476813.589793`,
		true: `{"time":"2026-03-14T08:26:53.589793Z","client":"203.0.113.7","host":"example.com","method":"POST","target":"/login",` +
			`"protocol":"HTTP/1.1","status":429,"bytes":18,"seconds":0.000042,"referer":"https://example.com/",` +
			`"user_agent":"curl/8.5.0","limit":"login","upstream":"site"}`,
	} {
		if actual := formatTestLine(newSampleEntry(), asJSON); actual != expected+"\n" {
			t.Errorf("got  %sexpected %s", actual, expected)
		}
	}
}

func TestUnparsedRequestIsLogged(t *testing.T) {
	e := newSampleEntry()
	e.Request, e.Status = nil, 400
	if actual := formatTestLine(e, false); !strings.Contains(actual, `] "-" 400 18 "-" "-" host="-"`) {
		t.Errorf("got %s", actual)
	}
}

func TestCredentialsAreRedactedFromURLs(t *testing.T) {
	keys := newKeyParams(&config.Config{
		Tiers: []config.Tier{{By: config.KeyPart{Kind: config.KeyParam, Name: "plan"}}},
		Routes: []*config.Route{{
			Params: []config.Pair{{Name: "action", Value: "login"}},
			Limits: []*config.Limit{{Key: []config.KeyPart{
				{Kind: config.KeyParam, Name: "user_email"},
				{Kind: config.KeyParam, Name: "phone", Digits: true},
				{Kind: config.KeyParam, Name: "action"},
			}}},
		}},
	})
	redact := func(url string) string { return string(new(redactor).redactReferer([]byte(url), keys)) }

	for _, url := range []string{
		"/?author=1&keyword=a+b&design=%7E&postcode=N1&flag&empty=&&", "/?", "/a@b", "/?action=login",
		"https://example.com/@name?to=a@example.com", "/?next=/search%3Fq%3Dshoes",
	} {
		if actual := redact(url); actual != url {
			t.Errorf("%s became %s", url, actual)
		}
	}
	for _, url := range []string{
		"/?token=s3cret", "/?a=1&access_token=s3cret&b=2", "/?apiKey=s3cret", "/?API-KEY=s3cret", "/?%70wd=s3cret",
		"/?PHPSESSID=s3cret", "/?_wpnonce=s3cret", "/?user[password]=s3cret", "/?X-Amz-Signature=s3cret", "/?licenseKey=s3cret",
		"/?next=%2Freset%3Fid%3D1%26key%3Ds3cret", "/?a=1;token=s3cret", "https://me:s3cret@example.com/?a=1",
		"/?sesskey=s3cret", "/?appkey=s3cret", "/?sign=s3cret", "/?SAMLResponse=s3cret", "/?userpwd=s3cret",
		"/?plan=s3cret", "/?+user.email=s3cret", "/?user_email[]=s3cret", "/?action=s3cret", "/?next=/?plan=s3cret",
	} {
		if actual := redact(url); strings.Contains(actual, "s3cret") {
			t.Errorf("%s became %s", url, actual)
		}
	}
	for _, c := range []struct{ one, same, other string }{
		{"/?user_email=a@example.com", "/?user_email=+%C3%80%40Example.com", "/?user_email=b@example.com"},
		{"/?phone=5550100", "/?phone=555-0100", "/?phone=5550101"},
	} {
		if redact(c.one) != redact(c.same) || redact(c.one) == redact(c.other) {
			t.Errorf("%v became %s, %s and %s", c, redact(c.one), redact(c.same), redact(c.other))
		}
	}
}

func TestJSONEscapesWhatATerminalWouldInterpret(t *testing.T) {
	e := newSampleEntry()
	e.Request.Target = []byte("/é\"\\\x1b\x7f\u009b\u202e\xff")
	if line := formatTestLine(e, true); !strings.Contains(line, `"target":"/é\"\\\u001b%7F%C2%9B%E2%80%AE%FF"`) {
		t.Errorf("got %s", line)
	}
}

// A client's text can neither break a line nor change what the other fields say.
func FuzzRoundTrip(f *testing.F) {
	f.Add("a", "curl", "example.com")
	f.Add("a\"b\\\xff é", "x\" 200 0 \"\n1.2.3.4 - - [", `" at=1 rt=9 limit="x`)
	f.Add("] \"", "\x1b[31m\u2028\\", "\\x41")
	f.Fuzz(func(t *testing.T, path, agent, host string) {
		if strings.ContainsAny(path, "?%") || len(path)+len(agent)+len(host) > 32<<10 {
			t.Skip("a query may be redacted, and a request's header section is bounded")
		}
		e := newSampleEntry()
		e.Request.Target, e.Request.Host = []byte("/"+path), []byte(host)
		e.Request.Header = httpmsg.Header{httpmsg.NewField("User-Agent", agent)}
		for _, asJSON := range []bool{false, true} {
			line := formatTestLine(e, asJSON)
			if strings.IndexFunc(line, func(r rune) bool { return r < ' ' }) != len(line)-1 || asJSON && !json.Valid([]byte(line)) {
				t.Fatalf("malformed line %q", line)
			}
			actual := readRecord(t, line)
			target, _ := url.PathUnescape(string(actual.Request.Target))
			if target != "/"+path || !actual.Time.Equal(e.Time) || actual.Elapsed != e.Elapsed || actual.Status != e.Status || actual.Client != e.Client {
				t.Fatalf("%q was read as %+v, target %q", line, actual.Entry, target)
			}
			if !asJSON && agent != "-" && !bytes.Equal(actual.Request.Header.Get("user-agent"), []byte(agent)) {
				t.Fatalf("%q was read with the headers %q", line, actual.Request.Header)
			}
		}
	})
}
