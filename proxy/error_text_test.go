package proxy

import (
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

func TestWaitTimesAreReadableAndNeverTooShort(t *testing.T) {
	for seconds, expected := range map[int64]string{
		1: "1 second", 60: "1 minute", 90: "90 seconds", 899: "15 minutes", 3601: "61 minutes", 86399: "24 hours", 86400: "1 day", 30*86400 - 5: "30 days",
	} {
		if actual := string(appendWaitTime(nil, seconds)); actual != expected {
			t.Errorf("%d s: got %q, expected %q", seconds, actual, expected)
		}
	}
}

func TestErrorPagesGiveTheCause(t *testing.T) {
	h, application := newHandler(t, `
routes:
- {path: /closed, deny: true}
- {path: /internal, internal: true}
- {path: /limited, redirect: /, limits: {rate: 1/hour}}
- {path: /global, redirect: /, limits: {rate: 1/hour, key: global}}
- {path: /banned, redirect: /, limits: {rate: 1/hour, ban: {for: 30d, after: 1}}}
- {path: /slow, timeout: 1ms}`)
	defer application.Close()
	url, client := "http://"+startServer(t, h), testenv.NewClient(t)
	for path, expected := range map[string]string{
		"/closed": "access rules", "/internal": "no page at this address", "/limited": "You have reached a request limit. Try again in ",
		"/global": "The site has reached", "/banned": "You are temporarily blocked. Try again in 30 days.",
	} {
		client.Get(url + path)
		if body := client.Get(url+path, "Accept: text/html").Body; !strings.Contains(body, expected) {
			t.Errorf("%s: got %s", path, body)
		}
	}
	if body := client.Get(url + "/slow").Body; !strings.Contains(body, "took too long") {
		t.Errorf("/slow: got %s", body)
	}
}
