package fastcgi

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"gateway/internal/backend/protocol"
	"gateway/internal/routing/docroot"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/spool"
)

// requestID uses both bytes of the field.
const requestID = 0x0102

func encodeRecord(recordType byte, content string, padding int) string {
	header := appendHeader(nil, recordType, requestID, len(content))
	header[6] = byte(padding)
	return string(header) + content + strings.Repeat("\x00", padding)
}

var endRecord = encodeRecord(typeEndRequest, "\x00\x00\x00\x00\x00\x00\x00\x00", 0)

type decodeResult struct {
	stdout, stderr string
	done           bool
	err            error
}

func decodeInSegments(wire []byte, size int) (result decodeResult) {
	d := recordDecoder{requestID: requestID}
	for segment := range slices.Chunk(bytes.Clone(wire), size) {
		n, err := d.decodeInPlace(segment)
		if result.stdout += string(segment[:n]); err != nil {
			result.err = err
			break
		}
	}
	result.stderr, result.done = string(d.stderr), d.isDone
	return result
}

var decodeCases = map[string]struct {
	wire     string
	expected decodeResult
}{
	"padded and interleaved": {
		encodeRecord(typeStderr, "oops", 4) + encodeRecord(typeStdout, "ab", 6) + encodeRecord(typeStderr, "!", 0) + encodeRecord(typeStdout, "c", 0) + encodeRecord(typeStdout, "", 0) + endRecord,
		decodeResult{stdout: "abc", stderr: "oops!", done: true},
	},
	"records after the end are ignored": {endRecord + encodeRecord(typeStdout, "late", 0), decodeResult{done: true}},
	"truncated":                         {encodeRecord(typeStdout, "abc", 0) + endRecord[:12], decodeResult{stdout: "abc"}},
	"oversized stderr":                  {encodeRecord(typeStderr, strings.Repeat("e", 3000), 0) + endRecord, decodeResult{stderr: strings.Repeat("e", maxStderrSize), done: true}},
	"overloaded":                        {encodeRecord(typeEndRequest, "\x00\x00\x00\x00\x02\x00\x00\x00", 0), decodeResult{err: errRejected}},
	"an HTTP server":                    {"HTTP/1.1 400 Bad Request\r\n", decodeResult{err: errNotFastCGI}},
	"another request's record":          {"\x01\x06\x00\x02\x00\x01\x00\x00x", decodeResult{err: errNotFastCGI}},
}

func TestDecode(t *testing.T) {
	for name, test := range decodeCases {
		for _, size := range []int{1, 3, 1 << 20} {
			if actual := decodeInSegments([]byte(test.wire), size); actual != test.expected {
				t.Errorf("%s, in reads of %d: actual %+v, expected %+v", name, size, actual, test.expected)
			}
		}
	}
}

func FuzzDecodeIgnoresHowReadsAreSplit(f *testing.F) {
	for _, test := range decodeCases {
		f.Add([]byte(test.wire), uint8(2))
	}
	f.Fuzz(func(t *testing.T, wire []byte, size uint8) {
		if unsplit, split := decodeInSegments(wire, len(wire)+1), decodeInSegments(wire, int(size)+1); unsplit != split {
			t.Fatalf("unsplit: %+v; split: %+v", unsplit, split)
		}
	})
}

// readRequest reads as PHP does: each record's pairs by themselves.
func readRequest(wire []byte) (params map[string]string, body string, recordSequence []string) {
	params = map[string]string{}
	for len(wire) > 0 {
		recordType, length := wire[1], int(binary.BigEndian.Uint16(wire[4:]))
		content := wire[headerSize : headerSize+length : headerSize+length]
		wire, recordSequence = wire[headerSize+length:], append(recordSequence, fmt.Sprint(recordType, length > 0))
		if recordType == typeStdin {
			body += string(content)
		}
		for recordType == typeParams && len(content) > 0 {
			var name, value int
			name, content = readLength(content)
			value, content = readLength(content)
			params[string(content[:name])], content = string(content[name:name+value]), content[name+value:]
		}
	}
	return params, body, slices.Compact(recordSequence)
}

func readLength(p []byte) (int, []byte) {
	if p[0] < 0x80 {
		return int(p[0]), p[1:]
	}
	return int(binary.BigEndian.Uint32(p) &^ (1 << 31)), p[4:]
}

func TestALargeRequestSplitsNoPair(t *testing.T) {
	longValue, body := strings.Repeat("v", 40_000), strings.Repeat("b", 200_000)
	var constants ConstantParams
	if err := errors.Join(constants.addParam("C1", longValue), constants.addParam("C2", longValue), constants.addParam("C3", "")); err != nil {
		t.Fatal(err)
	}
	var e recordEncoder
	e.beginRequest(nil, requestID, 0)
	e.addParam("A", []byte(longValue))
	e.addHeaderParam([]byte("x-Az-9"), []byte(longValue))
	e.addParam("B", []byte(longValue[:128]))
	e.addConstantParams(constants)
	wire, err := e.endParams()
	actualParams, actualBody, recordSequence := readRequest(appendStdinEnd(appendStdin(wire, requestID, []byte(body)), requestID))

	expected := map[string]string{"A": longValue, "HTTP_X_AZ_9": longValue, "B": longValue[:128], "C1": longValue, "C2": longValue, "C3": ""}
	if err != nil || !maps.Equal(actualParams, expected) || actualBody != body {
		t.Errorf("error %v, parameters %v, body of %d", err, slices.Sorted(maps.Keys(actualParams)), len(actualBody))
	}
	if expected := []string{"1 true", "4 true", "4 false", "5 true", "5 false"}; !slices.Equal(recordSequence, expected) {
		t.Errorf("records %q, expected %q", recordSequence, expected)
	}
}

func TestAPairMustFitARecord(t *testing.T) {
	var e recordEncoder
	e.beginRequest(nil, requestID, 0)
	e.addParam("A", make([]byte, maxContentLength))
	if _, err := e.endParams(); !errors.Is(err, errParamTooLong) {
		t.Errorf("recordEncoder: actual %v", err)
	}
	if err := new(ConstantParams).addParam("A", strings.Repeat("v", maxContentLength)); !errors.Is(err, errParamTooLong) {
		t.Errorf("ConstantParams: actual %v", err)
	}
}

func TestConnIsNotKeptIfTheBodyCouldBeReadAsARequest(t *testing.T) {
	const flagsOffset = headerSize + 2
	budget := spool.NewBudget(1<<30, 1<<30, slog.New(slog.DiscardHandler))
	for content, expectedFlags := range map[string]byte{
		"":            flagKeepConn,
		"a=1&b=%01\n": flagKeepConn,
		"a=" + encodeRecord(typeBeginRequest, "\x00\x01\x00\x00\x00\x00\x00\x00", 0): 0,
		strings.Repeat("a", protocol.MaxInlineBodySize+1):                            0,
		strings.Repeat("a", 1<<20):                                                   0,
	} {
		var body spool.Buffer
		var buffers protocol.EncodeBuffers
		body.Open(budget, [16]byte{})
		request := protocol.Request{Request: new(httpmsg.Request), Script: new(docroot.Target), Body: &body, AwaitsScriptExit: true}
		if err := errors.Join(body.Fill(strings.NewReader(content), 1<<30), encodeParams(&request, requestID, &buffers)); err != nil {
			t.Fatal(err)
		}
		if body.Release(); buffers.Output[flagsOffset] != expectedFlags {
			t.Errorf("%.20q of %d bytes: flags %d, expected %d", content, len(content), buffers.Output[flagsOffset], expectedFlags)
		}
	}
}
