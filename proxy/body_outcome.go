package proxy

import (
	"errors"
	"io"
	"time"
)

// reportBodyOutcome passes the body of an upstream's response to the limits with a body: outcome.
func (x *exchange) reportBodyOutcome(r *response) {
	switch {
	case !x.rc.AwaitsResponseBody():
	case r.reader == nil:
		x.snapshot.Policy.ObserveResponseBody(&x.rc, r.body, true, x.now)
	default:
		r.reader = &observedBody{x, r.reader}
	}
}

type observedBody struct {
	exchange *exchange
	source   io.Reader
}

func (b *observedBody) Read(buffer []byte) (int, error) {
	n, err := b.source.Read(buffer)
	b.exchange.snapshot.Policy.ObserveResponseBody(&b.exchange.rc, buffer[:n], errors.Is(err, io.EOF), time.Now())
	return n, err
}
