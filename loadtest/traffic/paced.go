package traffic

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// tickInterval is the interval at which paced requests are scheduled.
const tickInterval = 200 * time.Microsecond

// NewPacedGenerator returns an open-loop generator that sends perSecond requests per second. Latency is measured from
// a request's scheduled time, not from when it was sent, which avoids coordinated omission.
func NewPacedGenerator(perSecond float64) Generator {
	return func(ctx context.Context, job Job) (Sample, error) {
		target, err := url.Parse(job.URL)
		if err != nil {
			return Sample{}, err
		}
		total := int(perSecond * job.Duration.Seconds())
		run := pacedRun{request: FormatRequest(target.RequestURI(), "", job.Headers...), perSecond: perSecond, latencies: make(Latencies, 0, total)}
		for range Connections {
			conn, err := Dial(AnySource, target.Host)
			if err != nil {
				return Sample{}, err
			}
			defer conn.Close()
			if err := run.addConn(conn, job.Duration); err != nil {
				return Sample{}, err
			}
		}
		for run.start = time.Now(); len(run.latencies) < total; {
			if time.Since(run.start) > job.Duration+responseTimeout {
				return Sample{}, errors.New("paced requests timed out without a response")
			}
			if err := errors.Join(run.receiveResponses(run.sendDueRequests()), run.sendErr, ctx.Err()); err != nil {
				return Sample{}, err
			}
		}
		run.sample.Requests, run.sample.P99, run.sample.Elapsed = int64(total), run.latencies.Percentile(99), time.Since(run.start)
		return run.sample, nil
	}
}

// pacedRun is a single event loop. A goroutine per connection would saturate the core that it shares with the
// upstream, and scheduling delays would dominate the latencies.
type pacedRun struct {
	request    []byte
	perSecond  float64
	start      time.Time
	sent       int
	idle, busy []*pacedConn
	polls      []unix.PollFd
	latencies  Latencies
	sample     Sample
	sendErr    error
}

type pacedConn struct {
	*Conn
	fd  int32
	due time.Duration // of the request in flight
}

func (r *pacedRun) addConn(conn *Conn, duration time.Duration) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return errors.Join(
		conn.SetDeadline(time.Now().Add(duration+responseTimeout)),
		raw.Control(func(fd uintptr) { r.idle = append(r.idle, &pacedConn{Conn: conn, fd: int32(fd)}) }),
	)
}

// sendDueRequests sends the requests whose scheduled time has passed, and returns the time until the next one.
func (r *pacedRun) sendDueRequests() time.Duration {
	for r.sent < cap(r.latencies) && len(r.idle) > 0 && r.sendErr == nil {
		due := time.Duration(float64(r.sent)/r.perSecond*float64(time.Second)).Truncate(tickInterval) + tickInterval
		if untilDue := due - time.Since(r.start); untilDue > 0 {
			return untilDue
		}
		next := r.idle[len(r.idle)-1]
		next.due, r.sent = due, r.sent+1
		r.idle, r.busy = r.idle[:len(r.idle)-1], append(r.busy, next)
		_, r.sendErr = next.Write(r.request)
	}
	return time.Millisecond
}

// receiveResponses reads the available responses, blocking at most wait for the first.
func (r *pacedRun) receiveResponses(wait time.Duration) error {
	r.polls = r.polls[:0]
	for _, s := range r.busy {
		r.polls = append(r.polls, unix.PollFd{Fd: s.fd, Events: unix.POLLIN})
	}
	poll(r.polls, wait)
	for i, polled := range slices.Backward(r.polls) {
		if polled.Revents == 0 {
			continue
		}
		s := r.busy[i]
		response, err := s.Receive()
		if err != nil {
			return err
		}
		r.latencies = append(r.latencies, time.Since(r.start)-s.due)
		r.sample.Bytes += int64(len(response.Body()))
		if response.StatusCode() >= 400 {
			r.sample.Refused++
		}
		r.idle, r.busy = append(r.idle, s), slices.Delete(r.busy, i, i+1)
	}
	return nil
}
