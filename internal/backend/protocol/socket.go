package protocol

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"gateway/internal/transport/socket"
)

// Socket is the byte stream to a server.
type Socket struct {
	net.Conn // Raw, or TLS over it
	Raw      *socket.Conn
	IsTLS    bool
}

// DialFunc opens a socket to one server.
type DialFunc func(timeout time.Duration) (Socket, error)

// NewDialFunc returns a DialFunc for address. tlsConfig is nil for plain connections.
func NewDialFunc(network, address string, tlsConfig *tls.Config) DialFunc {
	dialer := socket.NewDialer(network, address)
	return func(timeout time.Duration) (Socket, error) {
		raw, err := dialer.Dial(timeout)
		if err != nil {
			return Socket{}, err
		}
		if tlsConfig == nil {
			return Socket{Conn: raw, Raw: raw}, nil
		}
		tlsConn := tls.Client(raw, tlsConfig)
		_ = raw.SetDeadline(time.Now().Add(timeout))
		if err := tlsConn.Handshake(); err != nil {
			_ = raw.Close()
			return Socket{}, fmt.Errorf("TLS handshake with %s: %w", address, err)
		}
		return Socket{Conn: tlsConn, Raw: raw, IsTLS: true}, nil
	}
}

// Abort closes the socket without a TLS close_notify alert, which could block.
// It is idempotent and safe for concurrent use.
func (s *Socket) Abort() { _ = s.Raw.Close() }

func (s *Socket) writeThenRead(output, input []byte) (int, error) {
	if !s.IsTLS {
		return s.Raw.WriteThenRead(output, input)
	}
	if _, err := s.Write(output); err != nil {
		return 0, err
	}
	return s.readSome(input)
}

// readSome returns data or an error, never both.
func (s *Socket) readSome(buffer []byte) (int, error) {
	n, err := s.Read(buffer)
	if n > 0 {
		err = nil // TLS reports EOF with the last bytes, and again on the next read
	}
	return n, err
}

// IsTimeout reports whether err comes from an expired socket deadline.
func IsTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
