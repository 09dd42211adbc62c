package httpcache

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
)

var (
	followHeaders = config.RouteCache{Enabled: true, Stale: time.Hour}
	oneMinuteTTL  = config.RouteCache{Enabled: true, TTL: time.Minute, Stale: time.Hour}
)

// testResponse is a response of the upstream or of the cache. A status of 0 is a connection failure.
type testResponse struct {
	status int
	header httpmsg.Header
	body   string
	result Result
	reason Reason
}

func newResponse(status int, body string, header ...string) testResponse {
	return testResponse{status: status, body: body, header: testenv.NewHeader(header...)}
}

// newRequest parses "METHOD TARGET" and header lines. The host is a.test unless a line sets it.
func newRequest(requestLine string, lines ...string) *httpmsg.Request {
	method, target, _ := strings.Cut(requestLine, " ")
	header, host := testenv.NewHeader(lines...), []byte("a.test")
	if header.Has("Host") {
		host = header.Get("Host")
	}
	return &httpmsg.Request{Method: []byte(method), Target: []byte(target), Host: host, Header: header.Without("Host")}
}

// testProxy drives a Cache as the proxy package does, with a function for its upstream.
type testProxy struct {
	cache      Cache
	rules      atomic.Pointer[Rules]
	settings   config.RouteCache
	upstream   func(*httpmsg.Request) testResponse
	fetchCount atomic.Int64
	overloaded atomic.Bool
}

func newTestProxy(t testing.TB, settings config.RouteCache, upstream func(*httpmsg.Request) testResponse) *testProxy {
	p := &testProxy{settings: settings, upstream: upstream}
	p.configureCache(config.Cache{Size: 16 << 20, MaxObject: 1 << 20})
	t.Cleanup(p.cache.Close)
	return p
}

func respondWith(response testResponse) func(*httpmsg.Request) testResponse {
	return func(*httpmsg.Request) testResponse { return response }
}

func (p *testProxy) configureCache(settings config.Cache) {
	p.cache.Configure(settings)
	p.rules.Store(NewRules(&config.Config{Cache: settings}))
}

func (p *testProxy) IsOverloaded() bool { return p.overloaded.Load() }

func (p *testProxy) beginTransaction(t *Transaction, request *httpmsg.Request) bool {
	_, query := request.SplitTarget()
	return t.Begin(&p.cache, p.rules.Load(), Request{Request: request, Settings: p.settings, Compress: true, Query: query})
}

func (p *testProxy) get(target string, header ...string) testResponse {
	return p.sendRequest(newRequest("GET "+target, header...))
}

func (p *testProxy) sendRequest(request *httpmsg.Request) (response testResponse) {
	var t Transaction
	defer t.End()
	action := ActionForward
	if p.beginTransaction(&t, request) {
		action = t.Lookup(p, time.Now())
	}
	isServed := true
	switch action {
	case ActionServeAndRefresh:
		go p.refreshEntry(request)
	case ActionFetch:
		response, isServed = p.fetchResponse(&t)
	case ActionForward:
		p.fetchCount.Add(1)
		response, isServed = p.upstream(request), false
		p.cache.Invalidate(p.rules.Load(), request, response.status, response.header)
	case ActionServe:
	}
	if isServed {
		status, header, body := t.BuildResponse(nil, time.Now())
		response = testResponse{status: status, header: header, body: string(body)}
	}
	response.result, response.reason = t.Result()
	return response
}

func (p *testProxy) refreshEntry(request *httpmsg.Request) {
	var t Transaction
	defer t.End()
	if p.beginTransaction(&t, request) && t.LookupForRefresh(time.Now()) {
		p.fetchResponse(&t)
	}
}

func (p *testProxy) fetchResponse(t *Transaction) (response testResponse, isServedFromEntry bool) {
	p.fetchCount.Add(1)
	request, _ := t.BuildUpstreamRequest()
	if response = p.upstream(request); response.status == 0 {
		t.AbandonFetch()
		return response, t.TryServeStale(time.Now())
	}
	fetched := UpstreamResponse{Status: response.status, Header: response.header, Length: -1}
	switch t.AcceptHeader(fetched, time.Now()) {
	case DispositionRelay:
		return response, false
	case DispositionRelayStoredBody:
		status, header, body := t.GetUnstoredResponse()
		return testResponse{status: status, header: header.Clone(), body: string(body)}, false
	case DispositionStore:
		body, isComplete, _ := t.ReadBody(strings.NewReader(response.body))
		if !isComplete {
			return response, false
		}
		t.Store(fetched, body)
	case DispositionServe:
	}
	return testResponse{}, true
}

func assertResult(t *testing.T, description string, actual testResponse, expected Result) {
	t.Helper()
	if actual.result != expected {
		t.Errorf("%s: the result is %q (reason %q), expected %q", description, actual.result, actual.reason, expected)
	}
}

func formatHeader(header httpmsg.Header) string {
	return string(bytes.ReplaceAll(header.AppendTo(nil), []byte("\r\n"), []byte("|")))
}
