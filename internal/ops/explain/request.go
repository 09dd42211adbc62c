package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"gateway/internal/transport/httpmsg"
)

// Request is a request as an operator types it.
type Request struct {
	Method string
	URL    string   // absolute, or only the path and query
	Header []string // each "Name: value"
	Body   string
	From   netip.Addr
}

// Validate returns the error that Write would return for an invalid method, URL or header.
func (r Request) Validate() error {
	_, err := r.buildMessage(false)
	return err
}

// buildMessage preserves the target's bytes, which net/url would normalize or reject.
// defaultsToHTTPS applies to a URL without a scheme.
func (r Request) buildMessage(defaultsToHTTPS bool) (*httpmsg.Request, error) {
	if !httpmsg.IsValidName([]byte(r.Method)) {
		return nil, fmt.Errorf("%q is not a method; write one such as GET, and then the URL", r.Method)
	}
	req := &httpmsg.Request{
		Method:        []byte(strings.ToUpper(r.Method)),
		Proto:         []byte("HTTP/1.1"),
		ContentLength: int64(len(r.Body)),
		TLS:           defaultsToHTTPS,
		Peer:          netip.AddrPortFrom(r.From.Unmap(), 0),
	}
	rest, _, _ := strings.Cut(r.URL, "#")
	if scheme, after, ok := strings.Cut(rest, "://"); ok && !strings.ContainsAny(scheme, "/?") {
		if scheme = strings.ToLower(scheme); scheme != "http" && scheme != "https" {
			return nil, fmt.Errorf("%q is not an HTTP URL; write one such as https://example.com/login, or only /login", r.URL)
		}
		req.TLS, rest = scheme == "https", after
	}
	hostEnd := strings.IndexAny(rest+"/", "/?")
	req.Host = []byte(cmp.Or(rest[:hostEnd], "localhost"))
	req.Target = []byte("/" + strings.TrimPrefix(rest[hostEnd:], "/"))

	for _, line := range r.Header {
		name, value, ok := strings.Cut(line, ":")
		field := httpmsg.NewField(name, strings.TrimSpace(value))
		switch {
		case !ok || !httpmsg.IsValidName(field.Name):
			return nil, fmt.Errorf("%q is not a header; write 'Name: value'", line)
		case field.Is("Host"):
			req.Host = field.Value
		default:
			req.Header = append(req.Header, field)
		}
	}
	return req, nil
}
