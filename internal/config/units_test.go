package config

import (
	"fmt"
	"testing"
	"time"

	"gateway/internal/config/yamldecode"
	"gateway/limit/meter"
)

func assertParses[T comparable](t *testing.T, parse yamldecode.Parser[T], expected T, inputs ...string) {
	t.Helper()
	for _, text := range inputs {
		if actual, err := parse(text); err != nil || actual != expected {
			t.Errorf("%q: got %v, %v; expected %v", text, actual, err, expected)
		}
	}
}

func assertParseFails[T comparable](t *testing.T, parse yamldecode.Parser[T], inputs ...string) {
	t.Helper()
	for _, text := range inputs {
		if actual, err := parse(text); err == nil {
			t.Errorf("%q was parsed as %v", text, actual)
		}
	}
}

func TestRates(t *testing.T) {
	assertParses(t, parseRate, Rate{100, time.Minute},
		"100/min", "100/m", "100 per minute", "100r/m", "100/MIN", "100 / 1 Minute", "100 requests a minute", "100/60s", "0100/m")
	assertParses(t, parseRate, Rate{5, 15 * time.Minute}, "5/15min", "5 per 15 minutes", "5 every 15m", "5/0.25h")
	assertParses(t, parseRate, Rate{1000, day}, "1000/day", "1_000/d", "1000 req/24h")
	assertParseFails(t, parseRate, "100", "100/", "/min", "0/min", "-1/min", "0.5/s", "1,000/day", "1.000/day",
		"100/60", "100/2months", "1/0s", "1/400d", "1e3/s", "1/s/s", "99999999999999999999/s")
	assertParses(t, parseRate, Rate{1000, meter.Month}, "1000/month", "1000 per month", "1000/mo")
	assertParses(t, parseTimeRate, Rate{10_000, time.Minute}, "10s/min", "10 seconds per minute")
	assertParses(t, parseBandwidth, Rate{1 << 20, time.Second}, "1MB/s", "1024k per second")
}

func TestDurations(t *testing.T) {
	assertParses(t, ParseDuration, 90*time.Minute, "90m", "90M", "1.5h", "1h30m", "1 hour 30 minutes", "5400 sec")
	assertParses(t, ParseDuration, 50*time.Millisecond, "50ms", "0.05s", "50\u00a0ms")
	assertParseFails(t, ParseDuration, "", "30", "1h30", "s", "-1s", "0s", "1,5h", "1y", "99999999999999999999d")
	for _, d := range []time.Duration{time.Millisecond, 90 * time.Second, 15 * time.Minute, day, 14 * day, 1500 * time.Millisecond} {
		assertParses(t, ParseDuration, d, FormatDuration(d))
	}
}

func TestSizesFractionsAndBooleans(t *testing.T) {
	assertParses(t, parseSize, 64<<20, "64MB", "64m", "64M", "64 MiB", "65536k", "0.0625GB")
	assertParseFails(t, parseSize, "64", "0MB", "MB", "64MB 1k", "1,5MB", "9999TB")
	assertParses(t, parseFraction, 0.8, "80%", "80 %", "0.8", ".8")
	assertParseFails(t, parseFraction, "80", "101%", "-1%", "NaN")
	assertParses(t, yamldecode.ParseBool, true, "true", "True", "yes", "ON")
	assertParses(t, yamldecode.ParseBool, false, "false", "No", "off")
	assertParses(t, parseCount, 10, "10", "010")
	assertParseFails(t, parseCount, "0.5", "10.0", "0x10", "0")
}

func TestAddresses(t *testing.T) {
	assertParses(t, parseListen, ":8080", ":8080", "8080", "*:8080")
	assertParseFails(t, parseListen, "localhost", ":65536", "http://localhost:80", "::1:80")
	assertParses(t, parseHost, "example.com", "Example.COM", "example.com.", "example.com:8443")
	assertParses(t, parseHost, "[::1]", "::1", "[::1]", "[::1]:80")
	assertParseFails(t, parseHost, "*", "a.*.com", "https://example.com", "a.com b.com", "bücher.example")

	parse := (&loader{directory: "/etc/gateway"}).parseHTTPServer
	assertParses(t, parse, Server{"tcp", "127.0.0.1:80", false}, "127.0.0.1:80", ":80", "http://127.0.0.1", "HTTP://127.0.0.1:80/")
	assertParses(t, parse, Server{"tcp", "[::1]:443", true}, "https://[::1]")
	assertParses(t, parse, Server{"unix", "/etc/gateway/a.sock", false}, "unix:a.sock", "unix:///etc/gateway/a.sock", "/etc/gateway/a.sock")
	assertParseFails(t, parse, "app", "app:0", "unix:", "ftp://app", "http://app/sub", "http://u:p@app")
}

func TestRanges(t *testing.T) {
	parse := func(text string) (string, error) {
		prefixes, err := parseRanges(text)
		return fmt.Sprint(prefixes), err
	}
	assertParses(t, parse, "[192.0.2.1/32]", "192.0.2.1", "::ffff:192.0.2.1")
	assertParses(t, parse, "[192.0.2.0/24]", "192.0.2.0/24", "192.0.2.77/24", "::ffff:192.0.2.0/120")
	assertParses(t, parse, "[127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 ::1/128 fc00::/7]", "private", "Private")
	assertParseFails(t, parse, "192.0.2", "192.0.2.*", "192.0.2.0/33", "010.0.0.1", "example.com")
	if prefixes, err := parseRanges("cloudflare"); err != nil || len(prefixes) != 22 {
		t.Errorf("cloudflare: got %v, %v; expected 15 IPv4 and 7 IPv6 ranges", prefixes, err)
	}
}

func TestPaths(t *testing.T) {
	assertParses(t, parsePath, "/a b/*", "/a b/*", "/a%20b/*", "//a%20b/x/../*")
	assertParses(t, parsePath, `~\.php$`, `~\.php$`, `~ \.php$`)
	assertParseFails(t, parsePath, "login", "/api*", "/*.php", "/a?b=c", "/100%", "/users/{id}", "/users/:id", "/a, /b", "~", "~(?!a)")
}
