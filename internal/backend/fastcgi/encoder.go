package fastcgi

import (
	"encoding/binary"
	"errors"
	"math"
)

// The record format is in sections 3.3 and 8 of the FastCGI specification.
const (
	version          = 1
	headerSize       = 8
	maxContentLength = math.MaxUint16

	typeBeginRequest = 1
	typeEndRequest   = 3
	typeParams       = 4
	typeStdin        = 5
	typeStdout       = 6
	typeStderr       = 7

	roleResponder = 1
)

// ExitProbe is an empty FCGI_GET_VALUES record. On a kept connection, PHP-FPM sends ExitProbeReply for it once the script has exited.
const (
	ExitProbe      = "\x01\x09\x00\x00\x00\x00\x00\x00"
	ExitProbeReply = "\x01\x0a\x00\x00\x00\x00\x00\x00"
)

// errParamTooLong is returned if a name and its value do not fit in one record.
// PHP cannot read a pair that is split across two.
var errParamTooLong = errors.New("FastCGI parameter exceeds 64 KB")

// recordEncoder writes the start of a request: beginRequest, then the parameters, then endParams.
type recordEncoder struct {
	output            []byte
	recordOffset      int // of the open record's header in output
	hasOversizedParam bool
	requestID         uint16
}

// beginRequest starts a request at the end of dst.
func (e *recordEncoder) beginRequest(dst []byte, requestID uint16, flags byte) {
	dst = append(appendHeader(dst, typeBeginRequest, requestID, 8), 0, roleResponder, flags, 0, 0, 0, 0, 0)
	*e = recordEncoder{output: dst, requestID: requestID}
	e.openRecord()
}

// addParam adds a parameter. In PHP, a later one replaces an earlier one of its name.
func (e *recordEncoder) addParam(name string, value []byte) {
	e.reserveSpace(len(name) + len(value))
	e.output = append(append(appendLengths(e.output, len(name), len(value)), name...), value...)
}

// addHeaderParam adds a request header as its HTTP_ parameter. The name must have only letters, digits and dashes.
func (e *recordEncoder) addHeaderParam(name, value []byte) {
	const prefix = "HTTP_"
	e.reserveSpace(len(prefix) + len(name) + len(value))
	output := append(appendLengths(e.output, len(prefix)+len(name), len(value)), prefix...)
	for _, c := range name {
		if c == '-' {
			c = '_'
		} else if c >= 'a' {
			c -= 'a' - 'A'
		}
		output = append(output, c)
	}
	output = append(output, value...)
	e.output = output
}

// addConstantParams adds parameters that are already encoded.
func (e *recordEncoder) addConstantParams(params ConstantParams) {
	for _, segment := range params {
		e.reserveSpace(len(segment))
		e.output = append(e.output, segment...)
	}
}

// endParams finishes the parameters and returns the output. The body follows, from appendStdin and appendStdinEnd.
func (e *recordEncoder) endParams() ([]byte, error) {
	if e.hasOversizedParam {
		return e.output, errParamTooLong
	}
	if e.getRecordLength() > 0 {
		e.closeRecord()
		e.openRecord() // an empty record ends the stream
	}
	return e.output, nil
}

// maxPairSize leaves space in a record for a pair's two lengths.
const maxPairSize = maxContentLength - 8

func (e *recordEncoder) reserveSpace(size int) {
	if size > maxPairSize {
		e.hasOversizedParam = true
	} else if e.getRecordLength()+size > maxPairSize {
		e.closeRecord()
		e.openRecord()
	}
}

func (e *recordEncoder) openRecord() {
	e.recordOffset = len(e.output)
	e.output = appendHeader(e.output, typeParams, e.requestID, 0)
}

func (e *recordEncoder) getRecordLength() int { return len(e.output) - e.recordOffset - headerSize }

func (e *recordEncoder) closeRecord() {
	binary.BigEndian.PutUint16(e.output[e.recordOffset+4:], uint16(e.getRecordLength()))
}

// ConstantParams are parameters that are the same for every request, encoded in segments that each fit a record.
type ConstantParams [][]byte

// addParam encodes one more parameter.
func (c *ConstantParams) addParam(name, value string) error {
	pair := append(append(appendLengths(nil, len(name), len(value)), name...), value...)
	switch last := len(*c) - 1; {
	case len(pair) > maxPairSize:
		return errParamTooLong
	case last >= 0 && len((*c)[last])+len(pair) <= maxPairSize:
		(*c)[last] = append((*c)[last], pair...)
	default:
		*c = append(*c, pair)
	}
	return nil
}

// appendStdin appends a part of the request's body.
func appendStdin(dst []byte, requestID uint16, part []byte) []byte {
	for len(part) > 0 {
		n := min(len(part), maxContentLength)
		dst, part = append(appendHeader(dst, typeStdin, requestID, n), part[:n]...), part[n:]
	}
	return dst
}

// appendStdinEnd appends the record that ends a request, with or without a body.
func appendStdinEnd(dst []byte, requestID uint16) []byte {
	return appendHeader(dst, typeStdin, requestID, 0)
}

func appendHeader(dst []byte, recordType byte, requestID uint16, length int) []byte {
	return append(dst, version, recordType, byte(requestID>>8), byte(requestID), byte(length>>8), byte(length), 0, 0)
}

func appendLengths(dst []byte, nameLength, valueLength int) []byte {
	return appendLength(appendLength(dst, nameLength), valueLength)
}

func appendLength(dst []byte, n int) []byte {
	if n < 0x80 {
		return append(dst, byte(n))
	}
	return binary.BigEndian.AppendUint32(dst, uint32(n)|1<<31)
}
