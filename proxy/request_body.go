package proxy

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/transport/spool"
)

// ReadBody implements policy.BodyReader.
func (x *exchange) ReadBody() (body io.ReaderAt, size int64, now time.Time, err error) {
	err = x.bufferBody()
	return &x.body, x.body.Size(), x.now, err
}

// bufferBody reads the request body into x.body, unless there is none or it has been read.
func (x *exchange) bufferBody() error {
	if x.bodyBuffered || x.request.ContentLength == 0 {
		return nil
	}
	x.addRequestBodyUsage()
	return x.fillBodyBuffer(x.stream, x.rc.Settings.MaxBody)
}

func (x *exchange) fillBodyBuffer(source io.Reader, maxSize int64) error {
	x.bodyBuffered = true
	x.body.Open(x.Buffers, x.rc.IPKey)
	err := x.body.Fill(source, maxSize)
	x.now = time.Now()
	return err
}

// rejectBody responds to an error of bufferBody.
func (x *exchange) rejectBody(err error) {
	switch {
	case errors.Is(err, spool.ErrTooLarge):
		x.verdict = policy.NewTooLargeVerdict(x.rc.Settings.MaxBody)
		x.refuseRequest()
	case errors.Is(err, spool.ErrFull):
		x.logWarning("cannot buffer a request body", err)
		x.rc.Service.Unavailable = policy.ReasonBuffersFull
		x.sendGatewayError(localResponse{
			status: http.StatusServiceUnavailable, reason: "the buffers for request bodies are full", retryAfterSeconds: 5,
		})
	case errors.Is(err, os.ErrDeadlineExceeded):
		x.rejectRequest(http.StatusRequestTimeout, "reading the request body timed out")
	default:
		x.rejectRequest(http.StatusBadRequest, "the request body is malformed or truncated")
	}
}
