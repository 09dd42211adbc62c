package fastcgi

import (
	"encoding/binary"
	"errors"
)

// maxStderrSize bounds the error output kept from one response.
const maxStderrSize = 2048

// Errors for an invalid or failed FastCGI response.
var (
	errNotFastCGI = errors.New("response is not a valid FastCGI record stream")
	errRejected   = errors.New("the FastCGI server rejected the request")
)

// recordDecoder parses the records of one response, however they are split
// across reads.
type recordDecoder struct {
	requestID uint16
	// isDone is set once the request has ended.
	isDone bool
	// hasExcessData is set if input follows that end.
	hasExcessData bool
	// stderr is the start of the error output, which does not mean failure.
	stderr []byte

	header                             [headerSize]byte
	headerLength                       int
	remainingContent, remainingPadding int // bytes of the current record
}

// decodeInPlace moves the stdout content in input to its front, and returns that length.
func (d *recordDecoder) decodeInPlace(input []byte) (stdoutLength int, err error) {
	rest := input
	for len(rest) > 0 && !d.isDone && err == nil {
		var n int
		switch {
		case d.headerLength < headerSize:
			n = copy(d.header[d.headerLength:], rest)
			if d.headerLength += n; d.headerLength == headerSize {
				err = d.beginRecord()
			}
		case d.remainingContent > 0:
			n = min(d.remainingContent, len(rest))
			if d.header[1] == typeStdout {
				stdoutLength += copy(input[stdoutLength:], rest[:n])
			} else {
				err = d.readControlContent(rest[:n])
			}
			d.remainingContent -= n
		default:
			n = min(d.remainingPadding, len(rest))
			d.remainingPadding -= n
		}
		rest = rest[n:]
		if err == nil && d.headerLength == headerSize && d.remainingContent == 0 && d.remainingPadding == 0 {
			d.headerLength, d.isDone = 0, d.header[1] == typeEndRequest
		}
	}
	d.hasExcessData = d.isDone && len(rest) > 0
	return stdoutLength, err
}

// An FCGI_END_REQUEST record has eight bytes, of which the fifth is zero if the request was served.
const endRequestSize, protocolStatusOffset = 8, 4

func (d *recordDecoder) beginRecord() error {
	d.remainingContent, d.remainingPadding = int(binary.BigEndian.Uint16(d.header[4:])), int(d.header[6])
	recordType := d.header[1]
	isKnownType := recordType == typeStdout || recordType == typeStderr || recordType == typeEndRequest && d.remainingContent == endRequestSize
	if d.header[0] != version || !isKnownType || binary.BigEndian.Uint16(d.header[2:]) != d.requestID {
		return errNotFastCGI
	}
	return nil
}

func (d *recordDecoder) readControlContent(part []byte) error {
	if d.header[1] == typeStderr {
		d.stderr = append(d.stderr, part[:min(len(part), maxStderrSize-len(d.stderr))]...)
	} else if index := protocolStatusOffset - (endRequestSize - d.remainingContent); index >= 0 && index < len(part) && part[index] != 0 {
		return errRejected
	}
	return nil
}
