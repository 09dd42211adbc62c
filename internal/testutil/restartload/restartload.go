// Package restartload restarts a gateway repeatedly under load, with slow requests in flight, and
// measures what failed and what each limit admitted. A test and a loadtest suite share it.
package restartload

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"gateway/internal/testutil/testenv"
)

const (
	restartCount = 20
	// Each key of /keyed gets twice its limit of requests, so every restart happens near some key's limit.
	keyedLimit     = 20
	requestsPerKey = 2 * keyedLimit
	loginLimit     = restartCount + 5
	uploadLimit    = restartCount/2 + 1
	bannedAddress  = "127.0.0.9"
	downloadChunk  = "0123456789abcdef"
)

const configFormat = `tls: {listen: %q, certificates: [{cert: %q, key: %q}]}
upstreams: {site: {http: %q, timeout: 10m}}
routes:
  - {path: /keyed, limits: [{rate: %d/day, algorithm: sliding_log, key: "header:X-Key"}]}
  - {path: /login, limits: [{rate: %d/day, algorithm: sliding_log, refund_on: 302}]}
  - {path: /upload, limits: [{rate: %d/day, algorithm: sliding_log, key: "param:user"}]}
`

// Options configure Run.
type Options struct {
	Binary      string // empty builds this checkout
	ExtraConfig string // such as the redis setting
	// ClientCount is the number of concurrent clients of each kind: keep-alive, one connection per request, and HTTP/2.
	ClientCount int
	// RequestsPerRestart is the least number of requests between two restarts.
	RequestsPerRestart int64
}

// Check is one measured value, which must equal Expected.
type Check struct {
	Description        string
	Measured, Expected int64
}

// Result is the outcome of Run.
type Result struct {
	Checks         []Check
	RequestCount   int64
	SlowestRestart time.Duration
}

type workload struct {
	t       testenv.T
	gateway *testenv.GatewayProcess
	// The backend sends on loginArrived, and then responds to that login once it receives from releaseLogin.
	loginArrived, releaseLogin chan struct{}
	releaseDownload            chan struct{}

	requestCount, failureCount atomic.Int64
	mu                         sync.Mutex
	admittedByKey              map[string]int64
}

// Run starts a gateway and restarts it 20 times.
func Run(t testenv.T, options Options) (result Result) {
	w := &workload{
		t: t, admittedByKey: map[string]int64{},
		loginArrived: make(chan struct{}, 1), releaseLogin: make(chan struct{}), releaseDownload: make(chan struct{}),
	}
	backend := httptest.NewServer(http.HandlerFunc(w.serveBackend))
	t.Cleanup(backend.Close)
	authority, tlsAddr := testenv.NewAuthority(t), testenv.ReserveAddr(t)
	cert, key := authority.Issue("site.test").Write(t, testenv.CreateTempDir(t)+"/site")
	config := fmt.Sprintf(configFormat, tlsAddr, cert, key, backend.Listener.Addr(), keyedLimit, loginLimit, uploadLimit) + options.ExtraConfig
	w.gateway = testenv.StartGatewayWith(t, config, testenv.GatewayOptions{Binary: options.Binary})
	w.runCommand("ban", bannedAddress, "--for", "720h")

	download, err := (&http.Client{}).Get(w.gateway.URL("/download"))
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer download.Body.Close()
	stopClients := w.startClients(options.ClientCount, tlsAddr, &tls.Config{RootCAs: authority.Pool, ServerName: "site.test"})
	defer stopClients()

	var admittedUploads, redirectedLogins int64
	for range restartCount {
		nextCount := w.requestCount.Load() + options.RequestsPerRestart
		testenv.WaitUntil(t, "requests between restarts", func() bool { return w.requestCount.Load() >= nextCount })
		finishLogin, finishUpload := w.startLogin(), w.startUpload()
		start := time.Now()
		w.runCommand("restart")
		result.SlowestRestart = max(result.SlowestRestart, time.Since(start))
		// The new process charges the key first, so the old one must not decide from its own copy.
		admittedUploads += countIf(w.startUpload()() == http.StatusOK) + countIf(finishUpload() == http.StatusOK)
		redirectedLogins += countIf(finishLogin() == http.StatusFound)
	}
	stopClients()
	close(w.releaseDownload)
	downloadedBytes, _ := io.Copy(io.Discard, download.Body)
	testenv.WaitUntil(t, "the replaced processes to stop", func() bool { return strings.Count(w.gateway.ReadLog(), "msg=stopped") == restartCount })

	result.RequestCount = w.requestCount.Load()
	result.Checks = []Check{
		{"Requests refused or broken", w.failureCount.Load(), 0},
		{"Bytes of a download across all restarts", downloadedBytes, 2 * int64(len(downloadChunk))},
		{"Keys that did not admit exactly their limit", w.countInexactKeys(), 0},
		{"Uploads admitted by a body key", admittedUploads, uploadLimit},
		{"Slow logins completed", redirectedLogins, restartCount},
		{"Logins admitted after their refunds", int64(testenv.NewClient(t).CountGetStatuses(2*loginLimit, w.gateway.URL("/login"))[http.StatusOK]), loginLimit},
		{"Status for a banned address", int64(testenv.NewClientFrom(t, bannedAddress).Get(w.gateway.URL("/")).Status), http.StatusTooManyRequests},
		{"Exit code after SIGTERM", int64(w.gateway.Stop()), 0},
	}
	return result
}

func (w *workload) runCommand(command string, args ...string) {
	if result := w.gateway.RunCommand(command, args...); result.ExitCode != 0 {
		w.t.Fatalf("gateway %s: %+v", command, result)
	}
}

func (w *workload) serveBackend(response http.ResponseWriter, request *http.Request) {
	waitForRelease := func(release <-chan struct{}) {
		select {
		case <-release:
		case <-request.Context().Done():
		}
	}
	switch request.URL.RequestURI() {
	case "/keyed":
		w.mu.Lock()
		defer w.mu.Unlock()
		w.admittedByKey[request.Header.Get("X-Key")]++
	case "/login?slow":
		w.loginArrived <- struct{}{}
		waitForRelease(w.releaseLogin)
		response.WriteHeader(http.StatusFound)
	case "/download":
		response.Header().Set("Content-Type", "application/octet-stream")
		_, _ = io.WriteString(response, downloadChunk)
		_ = http.NewResponseController(response).Flush()
		waitForRelease(w.releaseDownload)
		_, _ = io.WriteString(response, downloadChunk)
	}
}

// startClients sends POSTs, which an HTTP client does not retry once it has sent them, until stop is called.
func (w *workload) startClients(clientCount int, tlsAddr string, tlsConfig *tls.Config) (stop func()) {
	var isStopped atomic.Bool
	var clients sync.WaitGroup
	startClient := func(url string, transport *http.Transport) {
		clients.Go(func() {
			defer transport.CloseIdleConnections()
			for client := (&http.Client{Transport: transport, Timeout: testenv.WaitTimeout}); !isStopped.Load(); {
				if err := sendKeyedRequest(client, url, (w.requestCount.Add(1)-1)/requestsPerKey); err != nil && w.failureCount.Add(1) <= 5 {
					w.t.Logf("%v", err)
				}
			}
		})
	}
	for range clientCount {
		startClient(w.gateway.URL("/keyed"), &http.Transport{})
		startClient(w.gateway.URL("/keyed"), &http.Transport{DisableKeepAlives: true})
		startClient("https://"+tlsAddr+"/keyed", &http.Transport{TLSClientConfig: tlsConfig.Clone(), ForceAttemptHTTP2: true})
	}
	return func() {
		isStopped.Store(true)
		clients.Wait()
	}
}

func sendKeyedRequest(client *http.Client, url string, key int64) error {
	request, err := http.NewRequest(http.MethodPost, url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("X-Key", strconv.FormatInt(key, 10))
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusTooManyRequests {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

// startLogin returns once the backend has the request. finish releases it, and returns its status.
func (w *workload) startLogin() (finish func() int) {
	client, status := testenv.NewClient(w.t), make(chan int, 1)
	go func() { status <- client.Get(w.gateway.URL("/login?slow"), "Connection: close").Status }()
	select {
	case <-w.loginArrived:
	case early := <-status:
		return func() int { return early }
	}
	return func() int {
		select {
		case w.releaseLogin <- struct{}{}:
			return <-status
		case early := <-status:
			return early
		}
	}
}

// startUpload returns once the gateway has asked for the body. finish sends it, and returns the status.
func (w *workload) startUpload() (finish func() int) {
	const body = "user=admin"
	conn := testenv.Dial(w.t, w.gateway.Addr)
	reader := bufio.NewReader(conn)
	readStatus := func() int {
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			w.t.Fatalf("upload: %v", err)
		}
		return response.StatusCode
	}
	fmt.Fprintf(conn, "POST /upload HTTP/1.1\r\nHost: site.test\r\nExpect: 100-continue\r\n"+
		"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: %d\r\n\r\n", len(body))
	if status := readStatus(); status != http.StatusContinue {
		w.t.Fatalf("upload: status %d before the body", status)
	}
	return func() int {
		defer conn.Close()
		fmt.Fprint(conn, body)
		return readStatus()
	}
}

func (w *workload) countInexactKeys() (keyCount int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for key := range w.requestCount.Load() / requestsPerKey {
		if admitted := w.admittedByKey[strconv.FormatInt(key, 10)]; admitted != keyedLimit {
			if keyCount++; keyCount <= 5 {
				w.t.Logf("key %d admitted %d of %d", key, admitted, keyedLimit)
			}
		}
	}
	return keyCount
}

func countIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
