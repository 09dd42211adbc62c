package policy

import (
	"cmp"
	"io"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
	"gateway/limit"
)

// policyFixture is a policy over a real limiter, with a clock that tests advance.
type policyFixture struct {
	t      testing.TB
	state  *State
	policy *Policy
	now    time.Time
}

func newPolicyFixture(t testing.TB, text string) *policyFixture {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	limiter := limit.New(limit.Options{MaxKeys: 10_000, Log: log})
	f := &policyFixture{t: t, state: NewState(limiter, log), now: time.Now()}
	t.Cleanup(limiter.Close)
	t.Cleanup(f.state.Close)
	f.loadConfig(text)
	return f
}

func (f *policyFixture) loadConfig(text string) {
	f.t.Helper()
	if !strings.Contains(text, "upstreams:") {
		text = "upstreams: {site: {http: '127.0.0.1:1'}}\n" + text
	}
	cfg, err := config.Parse("test.yaml", []byte(text), f.t.TempDir())
	if err == nil {
		f.policy, err = Prepare(cfg, f.state)
	}
	if err != nil {
		f.t.Fatal(err)
	}
	f.policy.Commit(f.now)
}

// parseTestRequest parses "METHOD [host]/target", then any "|Name: value", "|from ADDRESS" and "|body".
func parseTestRequest(text string) (req *httpmsg.Request, body string) {
	parts := strings.Split(text, "|")
	method, url, _ := strings.Cut(parts[0], " ")
	host, target, _ := strings.Cut(url, "/")
	req = &httpmsg.Request{Method: []byte(method), Host: []byte(cmp.Or(host, "a.test")), Target: []byte("/" + target)}
	peer := "192.0.2.1"
	for _, part := range parts[1:] {
		if addr, ok := strings.CutPrefix(part, "from "); ok {
			peer = addr
		} else if strings.Contains(part, ": ") {
			req.Header = append(req.Header, testenv.NewHeader(part)...)
		} else {
			body, req.ContentLength = part, int64(len(part))
		}
	}
	req.Peer = netip.AddrPortFrom(netip.MustParseAddr(peer), 1)
	return req, body
}

// testBody is a BodyReader whose content arrives at arrivalTime.
type testBody struct {
	content     string
	arrivalTime time.Time
	wasRead     bool
}

func (b *testBody) ReadBody() (io.ReaderAt, int64, time.Time, error) {
	b.wasRead = true
	return strings.NewReader(b.content), int64(len(b.content)), b.arrivalTime, nil
}

// startRequest evaluates a request and leaves it in flight.
func (f *policyFixture) startRequest(text string) (*RequestContext, Verdict) {
	f.t.Helper()
	rc := new(RequestContext)
	req, body := parseTestRequest(text)
	f.policy.IdentifyClient(rc, req)
	verdict, err := f.policy.Evaluate(rc, &testBody{content: body, arrivalTime: f.now}, f.now)
	if err != nil {
		f.t.Fatalf("%s: %v", text, err)
	}
	return rc, verdict
}

// completeRequest runs a whole request, to which the application responds with status and header.
func (f *policyFixture) completeRequest(text string, status int, header ...string) Verdict {
	f.t.Helper()
	rc, verdict := f.startRequest(text)
	if verdict.Kind == Admitted {
		f.policy.ObserveResponse(rc, status, testenv.NewHeader(header...), f.now)
	}
	f.policy.FinishRequest(rc, 0, f.now)
	return verdict
}

func (f *policyFixture) assertVerdict(expected Kind, texts ...string) {
	f.t.Helper()
	for _, text := range texts {
		if actual := f.completeRequest(text, 200); actual.Kind != expected {
			f.t.Errorf("%s: %v, expected %v", text, actual.Kind, expected)
		}
	}
}

// assertRemaining checks how many more such requests are admitted, which exhausts the quota.
func (f *policyFixture) assertRemaining(expected int, text string) {
	f.t.Helper()
	actual := 0
	for actual <= expected && f.completeRequest(text, 200).Kind == Admitted {
		actual++
	}
	if actual != expected {
		f.t.Errorf("%s: admitted %d (the count stops at %d), expected %d", text, actual, expected+1, expected)
	}
}
