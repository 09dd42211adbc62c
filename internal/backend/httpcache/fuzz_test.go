package httpcache

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

func parseFuzzHeader(t *testing.T, text string) httpmsg.Header {
	header, _, err := httpmsg.ParseFields(nil, []byte(text+"\n\n"))
	if err != nil {
		t.Skip()
	}
	return header
}

// FuzzEvaluateResponse checks that no other header overrides a prohibition, and that no duration overflows.
func FuzzEvaluateResponse(f *testing.F) {
	f.Add(`Cache-Control: a="b\", c", max-age=99999999999999999999, stale-if-error=99999999999` + "\nAge: 99999999999")
	f.Add("Expires: Thursday, 18-Aug-50 02:01:18 GMT\nDate: Mon Aug  8 02:01:18 2050\nCDN-Cache-Control: public")
	f.Fuzz(func(t *testing.T, text string) {
		header, now := parseFuzzHeader(t, text), time.Now()
		if fresh, _ := evaluateResponse(200, header, oneMinuteTTL, now, now); fresh.getAge(now) < 0 || fresh.getLifetime(oneMinuteTTL) < 0 || fresh.getRetention(oneMinuteTTL) < 0 {
			t.Errorf("a duration is negative: %+v", fresh)
		}
		if _, reason := evaluateResponse(200, append(header, httpmsg.NewField("Cache-Control", "private")), oneMinuteTTL, now, now); reason == ReasonNone {
			t.Error("a private response is storable")
		}
	})
}

// FuzzKey checks that two requests with one key send the upstream the same target and keyed headers, and no cookie.
func FuzzKey(f *testing.F) {
	f.Add("/a?utm_a=1&b", "Origin: a\nCookie: _ga=1", "/a?b&gclid", "origin: a\nReferer: b")
	f.Add("/a?", "Forwarded: for=a;host=b", "/a", "Forwarded: host=b")
	p := newTestProxy(f, oneMinuteTTL, nil)
	f.Fuzz(func(t *testing.T, firstTarget, firstHeader, secondTarget, secondHeader string) {
		describeRequest := func(target, header string) (key, upstreamView string) {
			var transaction Transaction
			defer transaction.End()
			if !p.beginTransaction(&transaction, &httpmsg.Request{Method: []byte("GET"), Target: []byte(target), Header: parseFuzzHeader(t, header)}) {
				t.Skip()
			}
			request, query := transaction.BuildUpstreamRequest()
			if request.Header.Has("Cookie") || request.Header.Has("Authorization") {
				t.Errorf("the upstream receives %s", formatHeader(request.Header))
			}
			return string(transaction.key), string(bytes.Join([][]byte{request.Target, query, request.Header.Get("Origin"), request.Header.Get("X-Forwarded-Host")}, []byte{0}))
		}
		firstKey, firstView := describeRequest(firstTarget, firstHeader)
		if secondKey, secondView := describeRequest(secondTarget, secondHeader); firstKey == secondKey && firstView != secondView {
			t.Errorf("%q and %q have one key", firstView, secondView)
		}
	})
}

// FuzzParsePurge checks that every parsed purge is valid and survives replication.
func FuzzParsePurge(f *testing.F) {
	f.Add("/a.*", "X-Purge-Method: regex")
	f.Add("https://a.test/\xff?b", "X-Cache-Tags: (a|b)\nxkey: c d")
	rules := NewRules(&config.Config{})
	f.Fuzz(func(t *testing.T, target, header string) {
		purges, _ := rules.ParsePurgeRequest(&httpmsg.Request{Method: []byte("PURGE"), Target: []byte(target), Header: parseFuzzHeader(t, header)})
		if purge, err := rules.NewURLPurge(PurgePrefix, target); err == nil && len(target) < MaxPurgeLength {
			if purges = append(purges, purge); !strings.HasPrefix(purge.Value, "/") {
				t.Errorf("the target of %v does not start with a slash", purge)
			}
		}
		for _, purge := range purges {
			if decoded := decodePurge(encodePurge(purge)); decoded != purge || purge.Validate() != nil {
				t.Errorf("%v decodes as %v, and validates with %v", purge, decoded, purge.Validate())
			}
		}
	})
}
