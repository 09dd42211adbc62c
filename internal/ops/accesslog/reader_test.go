package accesslog

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const commonLine = `203.0.113.7 - - [14/Mar/2026:09:26:53 +0100] "GET /a?b=c HTTP/1.1" 200 5`

func readRecord(t *testing.T, line string) *Record {
	t.Helper()
	reader, err := NewReader(strings.NewReader(line))
	if err != nil {
		t.Fatal(err)
	}
	var record Record
	if err := reader.Read(&record); err != nil {
		t.Fatalf("%q: %v", line, err)
	}
	return &record
}

// readAll returns each line's target, or why it could not be read.
func readAll(log string) (lines []string, err error) {
	reader, err := NewReader(strings.NewReader(log))
	for record := new(Record); err == nil; {
		var lineErr *LineError
		if err = reader.Read(record); err == nil {
			lines = append(lines, string(record.Request.Target))
		} else if errors.As(err, &lineErr) {
			lines, err = append(lines, fmt.Sprint(lineErr.Line, ": ", lineErr.Reason)), nil
		}
	}
	return lines, err
}

func TestReadsTheUsualFormats(t *testing.T) {
	const timestamp = "[14/Mar/2026:09:26:53 +0100]"
	for _, c := range []struct{ name, line, expected string }{
		{"common", commonLine, `203.0.113.7 GET "" "/a?b=c" 200 []`},
		{"combined", commonLine + ` "https://example.com/wp-login.php" "Mozilla/5.0 (X11)"`,
			`203.0.113.7 GET "" "/a?b=c" 200 [{"Referer" "https://example.com/wp-login.php"} {"User-Agent" "Mozilla/5.0 (X11)"}]`},
		{"nginx's main", commonLine + ` "-" "-" "198.51.100.1, 10.0.0.1"`,
			`203.0.113.7 GET "" "/a?b=c" 200 [{"X-Forwarded-For" "198.51.100.1, 10.0.0.1"}]`},
		{"Apache's vhost_combined", "example.com:443 " + commonLine + ` "-" "say \"hi\" \\"`,
			`203.0.113.7 GET "example.com:443" "/a?b=c" 200 [{"User-Agent" "say \"hi\" \\"}]`},
		{"an address as the host", "10.0.0.1 " + commonLine, `203.0.113.7 GET "10.0.0.1" "/a?b=c" 200 []`},
		{"X-Forwarded-For as the client", "unknown, 192.0.2.1, " + commonLine,
			`203.0.113.7 GET "" "/a?b=c" 200 [{"X-Forwarded-For" "unknown, 192.0.2.1"}]`},
		{"the same after a host, with no space", "example.com 192.0.2.1," + commonLine,
			`203.0.113.7 GET "example.com" "/a?b=c" 200 [{"X-Forwarded-For" "192.0.2.1"}]`},
		{"unknown fields", commonLine + ` "-" "-" 0.004 "a host=b" cache="x y" host=example.com at=home`,
			`203.0.113.7 GET "example.com" "/a?b=c" 200 []`},
		{"IPv6, no size", `2001:db8::1 - - ` + timestamp + ` "HEAD / HTTP/2.0" 304 -`, `2001:db8::1 HEAD "" "/" 304 []`},
		{"mapped, with a port", `[::ffff:203.0.113.7]:50000 - - ` + timestamp + ` "GET /" 200 0`, `203.0.113.7 GET "" "/" 200 []`},
		{"a user who forges a time", `203.0.113.7 - a b [01/Jan/2001:00:00:00 +0000] ` + timestamp + ` "GET /\xC3\xA9 x HTTP/1.1" 401 0`,
			`203.0.113.7 GET "" "/é x" 401 []`},
		{"ISO time with a space", `203.0.113.7 - - [2026-03-14 09:26:53+0100] "GET / HTTP/1.1" 200 0`, `203.0.113.7 GET "" "/" 200 []`},
		{"absolute target, ISO time", `203.0.113.7 - - [2026-03-14T09:26:53+01:00] "GET http://example.com/a HTTP/1.1" 200 0`,
			`203.0.113.7 GET "example.com" "/a" 200 []`},
	} {
		r := readRecord(t, c.line)
		actual := fmt.Sprintf("%s %s %q %q %d %q", r.Client, r.Request.Method, r.Request.Host, r.Request.Target, r.Status, r.Request.Header)
		if actual != c.expected || !r.Time.Equal(time.Date(2026, 3, 14, 8, 26, 53, 0, time.UTC)) || r.Precise || r.Timed {
			t.Errorf("%s:\ngot  %s at %v\nexpected %s", c.name, actual, r.Time, c.expected)
		}
	}
}

func TestReportsWhyALineIsInvalid(t *testing.T) {
	edit := func(old, replacement string) string { return strings.Replace(commonLine, old, replacement, 1) }
	for line, expected := range map[string]string{
		"2026/03/14 09:26:53 [error] 7#7: open() failed": errFormat.Error(),
		edit("203.0.113.7", "crawler.example.com"):       errClient.Error(),
		edit("Mar", "Mrz"):                       errTime.Error(),
		edit("GET /a?b=c HTTP/1.1", "-"):         errRequest.Error(),
		edit("GET /a?b=c HTTP/1.1", `\x16\x03`):  errRequest.Error(),
		edit("/a?b=c", "*"):                      errRequest.Error(),
		edit(`1.1" 200 5`, ""):                   errStatus.Error(),
		commonLine + "\r" + commonLine:           errLineEnd.Error(),
		`{"remote_addr":"203.0.113.7"}`:          errJSON.Error(),
		`{"time":"2026-03-14T08:26:53Z","target`: errJSON.Error(),
		strings.Repeat("x", 3*maxLineBytes):      "the line is longer than 256 KB",
	} {
		actual, err := readAll("\n" + line + "\n" + commonLine)
		if !slices.Equal(actual, []string{"2: " + expected, "/a?b=c"}) || !errors.Is(err, io.EOF) {
			t.Errorf("%.80s: got %q, %v", line, actual, err)
		}
	}
}

func compressText(text string) string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	fmt.Fprint(writer, text)
	writer.Close()
	return compressed.String()
}

func TestReadsCompressedAndReencodedLogs(t *testing.T) {
	const line = commonLine + "\n"
	utf16Log, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(line + line)
	if err != nil {
		t.Fatal(err)
	}
	for name, log := range map[string]string{
		"gzipped":                  compressText(line + line),
		"gzipped and concatenated": compressText(line) + compressText(line),
		"from Windows":             "\ufeff" + commonLine + "\r\n\r\n" + commonLine,
		"from PowerShell":          utf16Log,
		"truncated in place":       "\x00\x00\x00" + line + line,
	} {
		if actual, err := readAll(log); !slices.Equal(actual, []string{"/a?b=c", "/a?b=c"}) || !errors.Is(err, io.EOF) {
			t.Errorf("%s: got %q, %v", name, actual, err)
		}
	}
	if _, err := readAll(compressText(line)[:40]); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a truncated gzip file ended with %v", err)
	}
}

func FuzzReader(f *testing.F) {
	f.Add(commonLine + ` "-" "\x" "\" rt=1e9 at=-1 x="`)
	f.Add("example.com 192.0.2.1, ::1," + commonLine)
	f.Add("web-1 | 2026-03-14T09:26:50Z " + caddyLine + "\n" + `{"log":"{\"MESSAGE\":\"x\"}"}`)
	f.Add(formatTestLine(newSampleEntry(), false) + formatTestLine(newSampleEntry(), true))
	f.Fuzz(func(t *testing.T, log string) {
		reader, err := NewReader(strings.NewReader(log))
		for record := new(Record); err == nil || errors.As(err, new(*LineError)); {
			if err = reader.Read(record); err == nil && (!record.Client.IsValid() || record.Request.Target[0] != '/' || record.Elapsed < 0) {
				t.Fatalf("read %+v", record)
			}
		}
	})
}
