package replay

import (
	"strings"
	"testing"
)

func TestAMisreadLogGivesNoConfidentReport(t *testing.T) {
	const request = ` - - [14/Mar/2020:00:00:00 +0000] "GET / HTTP/1.1" 200 5` + "\n"
	const hostRoute = "routes: [{host: example.com, upstream: site, limits: {rate: 1/day}}]"
	for _, c := range []struct{ yaml, line, expected string }{
		{"", "203.0.113.7" + request + "unknown\n", "could not be read"},
		{"", "203.0.113.7 10.0.0.2" + request, "not in trusted_proxies"},
		{"", "203.0.113.7 198.51.100.2" + request, "two addresses"},
		{"", "172.17.0.1" + request, "private or loopback"},
		{"trusted_proxies: private", "10.0.0.2" + request, "the proxy was counted"},
		{hostRoute, "web-1 203.0.113.7" + request, "no host that a route names"},
	} {
		var text strings.Builder
		if err := runReplay(t, c.yaml, strings.Repeat(c.line, minLinesForSingleClient)).WriteText(&text); err != nil {
			t.Fatal(err)
		}
		if head, _, _ := strings.Cut(text.String(), "\n\n"); !strings.HasPrefix(head, "This report is unreliable") || !strings.Contains(head, c.expected) {
			t.Errorf("%q: got\n%s", c.line, &text)
		}
	}
	for _, proxy := range []string{"10.0.0.2", "198.51.100.2"} {
		log := "203.0.113.7 " + proxy + request + "203.0.113.8 " + proxy + request
		if report := runReplay(t, "trusted_proxies: "+proxy+"\n"+buildLimitConfig("rate: 1/day"), log); report.Limits[0].Clients != 2 || len(report.Warnings) > 0 {
			t.Errorf("behind %s: got %+v", proxy, report)
		}
	}
}
