package traffic

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestPercentile(t *testing.T) {
	latencies := Latencies{40, 10, 30, 20}
	for percent, expected := range map[int]time.Duration{1: 10, 50: 20, 51: 30, 99: 40, 100: 40} {
		if got := latencies.Percentile(percent); got != expected {
			t.Errorf("p%d = %d, expected %d", percent, got, expected)
		}
	}
}

// One stall delays only the Connections requests in flight, under 1% of the run. A generator that measured from the
// send time would omit it from the p99.
func TestPacedLatencyIncludesStall(t *testing.T) {
	const stall = 300 * time.Millisecond
	var first sync.Once
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		first.Do(func() { time.Sleep(stall) })
	}))
	defer server.Close()

	sample, err := NewPacedGenerator(10_000)(t.Context(), Job{URL: server.URL, Duration: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	if sample.Requests != 10_000 || sample.P99 < stall/2 {
		t.Errorf("got %d requests with a p99 of %v, expected 10000 and at least %v", sample.Requests, sample.P99, stall/2)
	}
}

func TestPacedCountsRefusals(t *testing.T) {
	var seen atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if seen.Add(1) > 30 {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()

	sample, err := NewPacedGenerator(1000)(t.Context(), Job{URL: server.URL, Duration: 100 * time.Millisecond})
	if err != nil || sample.Requests != 100 || sample.Refused != 70 {
		t.Errorf("got %+v, %v; expected 70 of 100 refused", sample, err)
	}
}

const h2loadReport = `Application protocol: h2
finished in 1.00s, 2.00 req/s, 1.00KB/s
requests: 2 total, 66 started, 2 done, 1 succeeded, 1 failed, 0 errored, 0 timeout
status codes: 1 2xx, 0 3xx, 1 4xx, 0 5xx
traffic: 1.00KB (1024) total, 100B (100) headers (space savings 90.00%), 800B (800) data
`

func TestReadH2load(t *testing.T) {
	const log = "1700000000000000\t200\t150\n1700000000000100\t429\t900\n"
	got, err := parseH2loadOutput(&toolOutput{text: h2loadReport}, log)
	expected := Sample{Requests: 2, Refused: 1, Bytes: 1024, Elapsed: time.Second, P99: 900 * time.Microsecond}
	if err != nil || got != expected {
		t.Errorf("got %+v, %v; expected %+v", got, err, expected)
	}
	if _, err := parseH2loadOutput(&toolOutput{text: strings.Replace(h2loadReport, "h2", "http/1.1", 1)}, log); err == nil {
		t.Error("a run over HTTP/1.1 was accepted as HTTP/2")
	}
}

func TestMissingValueIsAnError(t *testing.T) {
	if sample, err := parseWrkOutput(&toolOutput{text: "unable to connect"}); err == nil {
		t.Errorf("got %+v, expected an error", sample)
	}
}
