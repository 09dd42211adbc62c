package testenv

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Client is an HTTP client that follows no redirect and decompresses nothing. A request without a complete response
// fails the test. Header lines are given as "Name: value".
type Client struct {
	// HTTP makes the requests; use it directly for streams and expected failures.
	HTTP *http.Client
	// Transport may be changed before the first request, for instance to trust a certificate.
	Transport *http.Transport

	t T
}

// Response is a fully read HTTP response.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// NewClient returns a client with the source address 127.0.0.1.
func NewClient(t T) *Client { return NewClientFrom(t, "127.0.0.1") }

// NewClientFrom returns a client with another loopback source address, such as 127.0.0.2.
func NewClientFrom(t T, source string) *Client {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	transport := &http.Transport{DialContext: dialer.DialContext, DisableCompression: true, MaxIdleConnsPerHost: 128}
	t.Cleanup(transport.CloseIdleConnections)
	return &Client{t: t, Transport: transport, HTTP: &http.Client{
		Transport:     transport,
		Timeout:       WaitTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Get sends a GET.
func (c *Client) Get(url string, header ...string) Response {
	c.t.Helper()
	return c.Do(http.MethodGet, url, "", header...)
}

// PostForm sends a POST with a URL-encoded body.
func (c *Client) PostForm(url, form string, header ...string) Response {
	c.t.Helper()
	return c.Do(http.MethodPost, url, form, append([]string{"Content-Type: application/x-www-form-urlencoded"}, header...)...)
}

// Do sends any request. It is safe to call from several goroutines. After a
// failure, which it reports, it returns a Response with status 0.
func (c *Client) Do(method, url, body string, header ...string) Response {
	c.t.Helper()
	response, err := c.send(method, url, body, header)
	if err != nil {
		c.t.Errorf("%s %s: %v", method, url, err)
	}
	return response
}

func (c *Client) send(method, url, body string, header []string) (Response, error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return Response{}, err
	}
	for _, line := range header {
		name, value, _ := strings.Cut(line, ":")
		request.Header.Add(name, strings.TrimSpace(value))
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	return readResponse(c.HTTP.Do(request))
}

func readResponse(response *http.Response, err error) (Response, error) {
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return Response{}, err
	}
	return Response{Status: response.StatusCode, Header: response.Header, Body: string(body)}, nil
}

// StatusCounts counts responses by status code.
type StatusCounts map[int]int

// CountGetStatuses sends n GETs, one after another.
func (c *Client) CountGetStatuses(n int, url string, header ...string) StatusCounts {
	c.t.Helper()
	return CountStatuses(n, 1, func(int) Response { return c.Get(url, header...) })
}

// CountStatuses calls send with 0 to n-1, from the given number of concurrent goroutines.
func CountStatuses(n, goroutines int, send func(i int) Response) StatusCounts {
	statuses := make([]int, n)
	var group sync.WaitGroup
	for first := range goroutines {
		group.Go(func() {
			for i := first; i < n; i += goroutines {
				statuses[i] = send(i).Status
			}
		})
	}
	group.Wait()
	counts := StatusCounts{}
	for _, status := range statuses {
		counts[status]++
	}
	return counts
}

// Dial connects to host:port or unix:PATH. The connection has a deadline, and closes when the test ends.
func Dial(t T, addr string) net.Conn {
	t.Helper()
	conn, err := dial(addr)
	requireNoError(t, err)
	t.Cleanup(func() { conn.Close() })
	requireNoError(t, conn.SetDeadline(time.Now().Add(WaitTimeout)))
	return conn
}

// SendRaw writes a request's exact bytes to a new connection and reads one response.
func SendRaw(t T, addr, request string) Response {
	t.Helper()
	conn := sendRaw(t, addr, request)
	defer conn.Close()
	method, _, _ := strings.Cut(request, " ")
	response, err := readResponse(http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: method}))
	if err != nil {
		t.Fatalf("reading the response to %.200q: %v", request, err)
	}
	return response
}

// SendRawText writes exact bytes to a new connection and returns all that arrives until the server closes it.
func SendRawText(t T, addr, request string) string {
	t.Helper()
	conn := sendRaw(t, addr, request)
	defer conn.Close()
	text, err := io.ReadAll(conn)
	if err != nil && !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("reading the response to %.200q: %v after %.200q", request, err, text)
	}
	return string(text)
}

func sendRaw(t T, addr, request string) net.Conn {
	t.Helper()
	conn := Dial(t, addr)
	// A server may respond and close before it has read the whole request, so a write error is ignored.
	_, _ = io.WriteString(conn, request)
	return conn
}

// RequireNextBytes reads len(expected) bytes from reader, and ends the test if they differ from expected.
func RequireNextBytes(t T, reader io.Reader, expected string) {
	t.Helper()
	actual := make([]byte, len(expected))
	if _, err := io.ReadFull(reader, actual); err != nil || string(actual) != expected {
		t.Fatalf("read %q, %v; expected %q", actual, err, expected)
	}
}
