package accesslog

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/valyala/fastjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"gateway/internal/transport/httpmsg"
)

// maxLineBytes bounds a line. It holds the largest request header section with every byte escaped.
const maxLineBytes = 256 << 10

// Record is an entry that was read from a log. Its Request has only the headers
// that logs keep, and a Host only if the log has one. Limit and Upstream are not read.
type Record struct {
	Entry
	// Precise means that Time has sub-second precision, and Timed that the line contained Elapsed.
	Precise, Timed bool
	// HostMayBeClient means that the line starts with two addresses. The first was read as
	// the Host, but may be the X-Forwarded-For that the second, a proxy, sent.
	HostMayBeClient bool

	request httpmsg.Request
	text    []byte // the backing array of request's fields
}

// Size returns the capacity of the record's text buffer, in bytes.
func (record *Record) Size() int { return cap(record.text) }

// reset keeps the record's memory, unless a long line made it unusually large.
func (record *Record) reset() {
	if record.Size() > 1<<10 {
		*record = Record{}
	}
	*record = Record{text: record.text[:0], request: httpmsg.Request{Header: record.request.Header[:0]}}
	record.Request = &record.request
}

// LineError is a line that is not a request. Reading can continue after it.
type LineError struct {
	Line   int
	Reason string
	// Text is the line, or its start. It is valid until the next Read.
	Text []byte
}

func (e *LineError) Error() string { return e.Reason }

// Reader reads the common and combined formats, with or without a leading virtual host, and
// the JSON of several servers, also with the prefix or wrapper of a log collector. Formats may change from line to line.
type Reader struct {
	lines      *bufio.Reader
	lineNumber int
	times      timeParser
	json       fastjson.Parser
	jsonLine   jsonLine
}

// NewReader reads a log, which may be gzipped.
func NewReader(r io.Reader) (*Reader, error) {
	buffered := bufio.NewReader(r)
	r = buffered
	magic, err := buffered.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(magic) == "\x1f\x8b" {
		if r, err = gzip.NewReader(buffered); err != nil {
			return nil, err
		}
	}
	text := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	return &Reader{lines: bufio.NewReaderSize(text, maxLineBytes)}, nil
}

// Read fills record from the next line that is not blank, reusing its memory.
// It returns a *LineError for a line that it cannot read, and io.EOF at the end.
func (r *Reader) Read(record *Record) error {
	line, err := r.readLine()
	if err != nil {
		return err
	}
	record.reset()
	if err := r.parseLine(record, line); err != nil {
		return &LineError{Line: r.lineNumber, Reason: err.Error(), Text: line}
	}
	return nil
}

func (r *Reader) parseLine(record *Record, line []byte) (err error) {
	const maxWrapperCount = 2
	if bytes.IndexByte(line, '\r') >= 0 {
		return errLineEnd
	}
	for range 1 + maxWrapperCount {
		if line = trimCollectorPrefixes(line); !bytes.HasPrefix(line, []byte{'{'}) {
			return r.parseCombined(record, line)
		}
		if line, err = r.parseJSON(record, line); line == nil {
			return err
		}
	}
	return errJSON
}

func (r *Reader) readLine() ([]byte, error) {
	for {
		r.lineNumber++
		line, err := r.lines.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			return nil, r.skipLongLine(line)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		// logrotate's copytruncate can leave a run of NULs before a line.
		if line = bytes.TrimSpace(bytes.TrimLeft(line, "\x00")); len(line) > 0 {
			return line, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

func (r *Reader) skipLongLine(start []byte) error {
	tooLong := &LineError{Line: r.lineNumber, Reason: "the line is longer than 256 KB", Text: bytes.Clone(start[:200])}
	for {
		switch _, err := r.lines.ReadSlice('\n'); {
		case err == nil, errors.Is(err, io.EOF):
			return tooLong
		case !errors.Is(err, bufio.ErrBufferFull):
			return err
		}
	}
}
