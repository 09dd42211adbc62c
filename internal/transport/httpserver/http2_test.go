package httpserver

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
)

// http2Fixture is a TLS server and an HTTP/2 client for it.
type http2Fixture struct {
	t      *testing.T
	server *Server
	url    string
	client *http.Client
}

func startHTTP2Fixture(t *testing.T, clientTimeout time.Duration) http2Fixture {
	tlsServer := httptest.NewUnstartedServer(nil) // provides a certificate and a client that trusts it
	tlsServer.EnableHTTP2 = true
	tlsServer.StartTLS()
	t.Cleanup(tlsServer.Close)
	server, address := startServer(t, Settings{TLS: tlsServer.TLS, ClientTimeout: clientTimeout})
	client := tlsServer.Client()
	client.Timeout = testenv.WaitTimeout
	return http2Fixture{t, server, "https://" + address, client}
}

func (s http2Fixture) sendPOST(path string, body io.Reader) (status int, responseBody string, err error) {
	response, err := s.client.Post(s.url+path, "text/plain", body)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	if response.ProtoMajor != 2 {
		s.t.Errorf("the protocol is %s", response.Proto)
	}
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

func (s http2Fixture) assertResponse(path string, body io.Reader, status int, suffix string) {
	s.t.Helper()
	if actual, responseBody, err := s.sendPOST(path, body); err != nil || actual != status || !strings.HasSuffix(responseBody, suffix) {
		s.t.Fatalf("%s: got %d %.100q, %v; expected %d %.100q", path, actual, responseBody, err, status, suffix)
	}
}

func newStalledBody(t *testing.T) io.Reader {
	body, bodyWriter := io.Pipe()
	t.Cleanup(func() { _ = bodyWriter.Close() })
	return body
}

func TestHTTP2Uploads(t *testing.T) {
	s, large := startHTTP2Fixture(t, 0), strings.Repeat("0123456789", 500_000)
	s.assertResponse("/", strings.NewReader(large), 200, "|"+large)
	s.assertResponse("/", io.MultiReader(strings.NewReader(large)), 200, "|"+large) // of unknown length
	s.assertResponse("/refuse", newStalledBody(t), 429, "no")
}

func TestHTTP2StalledUploadGets408(t *testing.T) {
	startHTTP2Fixture(t, time.Second).assertResponse("/", newStalledBody(t), 408, "")
}

func TestHTTP2StreamOfStalledReaderIsReset(t *testing.T) {
	s := startHTTP2Fixture(t, time.Second)
	response, err := s.client.Get(s.url + "/endless")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	s.drainConnections()
}

func TestHTTP2ClientThatStallsASmallResponseIsDisconnected(t *testing.T) {
	s := startHTTP2Fixture(t, time.Second)
	s.client.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 1}
	response, err := s.client.Get(s.url + "/refuse")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	testenv.WaitUntil(t, "the connection to close", func() bool { return s.server.CountConnections() == 0 })
}

func TestHTTP2StreamWithoutAHandlerStartsTheStallTimer(t *testing.T) {
	c := &http2Conn{connection: &connection{settings: &Settings{ClientTimeout: time.Hour}}}
	defer c.setState(http.StateClosed)
	if c.setState(http.StateActive); c.stallTimer == nil {
		t.Error("no timer is running")
	}
}

func TestHTTP2ConnIsNotStalledWhileIdleOrHandling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &http2Conn{connection: &connection{settings: &Settings{ClientTimeout: time.Second}}} // aborting its nil socket would panic
		for _, nextStep := range []func(){func() { c.setState(http.StateIdle) }, c.startHandler} {
			c.setState(http.StateActive)
			c.startHandler()
			c.finishHandler()
			nextStep()
			time.Sleep(time.Minute)
			if c.mu.Lock(); c.stallTimer != nil {
				t.Error("the timer is still running")
			}
			c.mu.Unlock()
		}
	})
}

func TestHTTP2FailuresResetOnlyTheirStream(t *testing.T) {
	s := startHTTP2Fixture(t, 0)
	for _, path := range []string{"/broken", "/panic"} {
		if _, _, err := s.sendPOST(path, nil); err == nil {
			t.Errorf("%s was read without an error", path)
		}
	}
	s.assertResponse("/stream", nil, 200, "part")
	if open := s.server.CountConnections(); open != 1 {
		t.Errorf("%d connections", open)
	}
}

// An HTTP/1 upstream trims values, so untrimmed ones would give one client many rate limit keys.
func TestHTTP2HeaderValuesAreTrimmed(t *testing.T) {
	s := startHTTP2Fixture(t, 0)
	request, _ := http.NewRequest(http.MethodGet, s.url, nil)
	request.Header.Set("X-Key", " \tsecret ")
	response, err := s.client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if actual, _ := io.ReadAll(response.Body); !strings.Contains(string(actual), "X-Key: secret\r\n") {
		t.Errorf("got %q", actual)
	}
}

// drainConnections sends GOAWAY and waits until every stream has ended.
func (s http2Fixture) drainConnections() {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.WaitTimeout/2)
	defer cancel()
	if err := s.server.http2.server.Shutdown(ctx); err != nil {
		s.t.Errorf("a stream was left open: %v", err)
	}
}

func TestHeaderLimitsAreEqualForHTTP1AndHTTP2(t *testing.T) {
	s := startHTTP2Fixture(t, 0)
	s.client.Transport.(*http.Transport).DisableCompression = true // omits Accept-Encoding
	_, http1Address := startServer(t, Settings{})
	for _, test := range []struct{ fieldCount, valueSize, expectedStatus int }{
		{600, 1, 200},
		{httpmsg.MaxFields - 1, 20, 200}, // Host is the last field
		{httpmsg.MaxFields, 1, 431},
		{1, 31 << 10, 200},
		{1, 33 << 10, 431},
		{900, 32, 431},
	} {
		value := strings.Repeat("x", test.valueSize)
		dialServer(t, http1Address).assertResponse(getPrefix+strings.Repeat("X-A: "+value+"\r\n", test.fieldCount)+"\r\n", test.expectedStatus, "")

		request, _ := http.NewRequest(http.MethodGet, s.url, nil)
		request.Header = http.Header{"User-Agent": nil, "X-A": slices.Repeat([]string{value}, test.fieldCount)}
		response, err := s.client.Do(request)
		if err != nil {
			t.Fatalf("%+v: %v", test, err)
		}
		_ = response.Body.Close()
		if response.ProtoMajor != 2 || response.StatusCode != test.expectedStatus {
			t.Errorf("%+v: got %s %s", test, response.Proto, response.Status)
		}
	}
}

func TestHTTP2DrainFinishesAnUpload(t *testing.T) {
	s := startHTTP2Fixture(t, 0)
	body, bodyWriter := io.Pipe()
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = bodyWriter.Write(make([]byte, 4<<20)) // more than the window, so the handler is reading
		s.server.http2.server.RegisterOnShutdown(func() {
			_, _ = io.WriteString(bodyWriter, "end")
			_ = bodyWriter.Close()
		})
		s.drainConnections()
	}()
	s.assertResponse("/", body, 200, "end")
	<-drained
}
