package traffic

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/valyala/fasthttp"
)

// FormatRequest renders an HTTP/1.1 request: a POST if it has a body, or else a GET.
func FormatRequest(target, body string, headers ...string) []byte {
	method := "GET"
	if body != "" {
		method = "POST"
		headers = append([]string{fmt.Sprint("Content-Length: ", len(body))}, headers...)
	}
	lines := append([]string{method + " " + target + " HTTP/1.1", "Host: localhost"}, headers...)
	return []byte(strings.Join(lines, "\r\n") + "\r\n\r\n" + body)
}

// AnySource, as a source address, leaves the choice to the kernel.
var AnySource netip.Addr

// Conn is a kept-alive HTTP/1.1 connection. It never redials or retries, so that it hides no failure.
type Conn struct {
	*net.TCPConn
	reader   *bufio.Reader
	response fasthttp.Response
}

// Dial connects to addr from the given loopback address.
func Dial(from netip.Addr, addr string) (*Conn, error) { return dial(net.Dialer{}, from, addr) }

// DialSmallWindow is like Dial with the segment size and receive window of a slow link. With the loopback defaults,
// the kernel would buffer megabytes of the response however slowly the client read.
func DialSmallWindow(from netip.Addr, addr string) (*Conn, error) {
	shrinkWindow := func(_, _ string, socket syscall.RawConn) error {
		var segmentErr, windowErr error
		err := socket.Control(func(fd uintptr) {
			segmentErr = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1400)
			windowErr = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 16<<10)
		})
		return errors.Join(err, segmentErr, windowErr)
	}
	return dial(net.Dialer{Control: shrinkWindow}, from, addr)
}

func dial(dialer net.Dialer, from netip.Addr, addr string) (*Conn, error) {
	dialer.Timeout = responseTimeout
	if from.IsValid() {
		dialer.LocalAddr = &net.TCPAddr{IP: from.AsSlice()}
	}
	conn, err := dialer.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	return &Conn{TCPConn: conn.(*net.TCPConn), reader: bufio.NewReader(conn)}, nil
}

// Send writes requests, or a part of one, and extends the deadline by responseTimeout.
func (c *Conn) Send(data []byte) error {
	if err := c.SetDeadline(time.Now().Add(responseTimeout)); err != nil {
		return err
	}
	_, err := c.Write(data)
	return err
}

// Receive reads the next response, which is valid until the next call.
func (c *Conn) Receive() (*fasthttp.Response, error) {
	return &c.response, c.response.Read(c.reader)
}

// Do sends a request and receives its response.
func (c *Conn) Do(request []byte) (*fasthttp.Response, error) {
	if err := c.Send(request); err != nil {
		return nil, err
	}
	return c.Receive()
}

// DoExpectStatus is like Do, but returns an error for any other status.
func (c *Conn) DoExpectStatus(status int, request []byte) (*fasthttp.Response, error) {
	response, err := c.Do(request)
	if err == nil && response.StatusCode() != status {
		err = fmt.Errorf("got status %d, expected %d", response.StatusCode(), status)
	}
	return response, err
}

// SendOnce sends one request on a new connection.
func SendOnce(from netip.Addr, addr string, request []byte) (*fasthttp.Response, error) {
	conn, err := Dial(from, addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// A server may refuse an upload, and close, before all of it is sent. Only the response matters.
	sendErr := conn.Send(request)
	response, err := conn.Receive()
	if err != nil {
		return nil, errors.Join(sendErr, err)
	}
	return response, nil
}
