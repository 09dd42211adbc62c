package static

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/backend/conditional"
	"gateway/internal/config"
	"gateway/internal/routing/docroot"
	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/compress"
	"gateway/internal/transport/httpmsg"
)

var modified = time.Date(2024, 5, 1, 12, 0, 0, 250_000_000, time.UTC)

const (
	earlierDate  = "Wed, 01 May 2024 11:59:59 GMT"
	modifiedDate = "Wed, 01 May 2024 12:00:00 GMT"
	laterDate    = "Wed, 01 May 2024 12:00:01 GMT"
)

// A fixture's clock runs one hour ahead, so that its file versions are stable.
type fixture struct {
	testing.TB
	dir      string
	root     *docroot.Root
	files    *Files
	target   docroot.Target
	response Response
}

func newFixture(tb testing.TB, files map[string]string) *fixture {
	s := &fixture{TB: tb, dir: testenv.CreateTempDir(tb), files: New()}
	s.root = docroot.New(&config.Upstream{PHP: true, Root: s.dir})
	s.files.now = func() time.Time { return time.Now().Add(time.Hour) }
	tb.Cleanup(s.files.Close)
	tb.Cleanup(s.response.Close)
	for name, content := range files {
		s.writeFile(name, content)
	}
	return s
}

func (s *fixture) requireNoError(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// writeFile overwrites a file in place, and gives it the same mtime each time.
func (s *fixture) writeFile(name, content string) {
	s.requireNoError(os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o644))
	s.requireNoError(os.Chtimes(filepath.Join(s.dir, name), modified, modified))
}

func newRequest(method string, lines ...string) *httpmsg.Request {
	req := &httpmsg.Request{Method: []byte(method)}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		req.Header = append(req.Header, httpmsg.NewField(name, value))
	}
	return req
}

func (s *fixture) openPath(path []byte, req *httpmsg.Request) error {
	s.root.Locate(&s.target, path)
	return s.files.Open(&s.response, req, &s.target, compress.NegotiateEncoding(req.Header))
}

// getBody returns the body, and leaves the rest in s.response.
func (s *fixture) getBody(path string, lines ...string) string {
	s.Helper()
	s.requireNoError(s.openPath([]byte(path), newRequest("GET", lines...)))
	body := s.response.Body
	if s.response.File != nil {
		body = make([]byte, s.response.Length)
		_, err := s.response.File.ReadAt(body, s.response.Offset)
		s.requireNoError(err)
	}
	if int64(len(body)) != s.response.Length {
		s.Errorf("%s: a body of %d bytes, declared as %d", path, len(body), s.response.Length)
	}
	return string(body)
}

func (s *fixture) getGzip(path string) string {
	s.Helper()
	reader, err := gzip.NewReader(strings.NewReader(s.getBody(path, "Accept-Encoding: gzip")))
	s.requireNoError(err)
	body, err := io.ReadAll(reader)
	s.requireNoError(err)
	return string(body)
}

func (s *fixture) getField(name string) string { return string(s.response.Header.Get(name)) }

func generateText(size int) string { return strings.Repeat("0123456789", size/10+1)[:size] }

func TestWholeFiles(t *testing.T) {
	for _, c := range []struct {
		name, contentType string
		size              int
		fromDisk          bool
	}{
		{"a.CSS", "text/css", 100, false},
		{"empty.txt", "text/plain", 0, false},
		{"LICENSE", "application/octet-stream", maxUncompressedCachedSize, false},
		{"a.mp4", "video/mp4", maxUncompressedCachedSize + 1, true},
	} {
		s := newFixture(t, map[string]string{c.name: generateText(c.size)})
		for range 2 { // a miss, then a hit
			if body := s.getBody("/" + c.name); body != generateText(c.size) || s.response.Status != 200 || (s.response.File != nil) != c.fromDisk {
				t.Errorf("%s: %d with %d bytes, file %v", c.name, s.response.Status, len(body), s.response.File)
			}
			if s.getField("Content-Type") != c.contentType || s.getField("Last-Modified") != modifiedDate || s.getField("Accept-Ranges") != "bytes" {
				t.Errorf("%s:\n%s", c.name, s.response.Header.AppendTo(nil))
			}
		}
		s.requireNoError(s.openPath([]byte("/"+c.name), newRequest("HEAD")))
		if s.response.Length != int64(c.size) || s.response.Body != nil || s.response.File != nil {
			t.Errorf("HEAD %s: %+v", c.name, s.response)
		}
	}
}

func TestOtherMethodsRequireInternalTarget(t *testing.T) {
	s := newFixture(t, map[string]string{"a.txt": "a"})
	post := newRequest("POST", "If-None-Match: *")
	if err := s.openPath([]byte("/a.txt"), post); !errors.Is(err, ErrMethod) {
		t.Errorf("actual %v", err)
	}
	s.root.LocateInternal(&s.target, []byte("/a.txt"))
	s.requireNoError(s.files.Open(&s.response, post, &s.target, compress.Off))
	if s.response.Status != 200 || string(s.response.Body) != "a" {
		t.Errorf("actual %d %q", s.response.Status, s.response.Body)
	}
}

func TestConditions(t *testing.T) {
	s := newFixture(t, map[string]string{"a.txt": generateText(1000)})
	s.getBody("/a.txt")
	etag := s.getField("ETag")
	for lines, expected := range map[string]int{
		"If-None-Match: TAG":                                      304,
		"If-None-Match: W/TAG":                                    304,
		`If-None-Match: "a,b" , TAG`:                              304,
		`If-None-Match: "a"|If-None-Match: TAG`:                   304,
		"If-None-Match: *":                                        304,
		"If-None-Match: TAG|Range: bytes=0-1":                     304,
		`If-None-Match: "old"|If-Modified-Since: ` + modifiedDate: 200,
		"If-Modified-Since: " + modifiedDate:                      304,
		"If-Modified-Since: " + laterDate:                         304,
		"If-Modified-Since: Wed May  1 12:00:00 2024":             304,
		"If-Modified-Since: " + earlierDate:                       200,
		"If-Modified-Since: yesterday":                            200,
		"If-Match: TAG":                                           200,
		"If-Match: *|If-Unmodified-Since: " + earlierDate:         200,
		"If-Match: W/TAG":                                         412,
		`If-Match: "old"|If-None-Match: TAG`:                      412,
		"If-Unmodified-Since: " + modifiedDate:                    200,
		"If-Unmodified-Since: never":                              200,
		"If-Unmodified-Since: " + earlierDate:                     412,
		"If-Range: TAG":                                           200,
		"Range: bytes=0-1|If-Range: TAG":                          206,
		"Range: bytes=0-1|If-Range: " + modifiedDate:              206,
		"Range: bytes=0-1|If-Range: " + laterDate:                 200,
		"Range: bytes=0-1|If-Range: W/TAG":                        200,
		`Range: bytes=5000-|If-Range: "old"`:                      200,
	} {
		body := s.getBody("/a.txt", strings.Split(strings.ReplaceAll(lines, "TAG", etag), "|")...)
		if s.response.Status != expected || expected > 299 && body != "" {
			t.Errorf("%s: actual %d with %d bytes, expected %d", lines, s.response.Status, len(body), expected)
		}
		if expected == 304 && (s.getField("ETag") != etag || s.getField("Vary") == "" || s.getField("Content-Type") != "") {
			t.Errorf("%s:\n%s", lines, s.response.Header.AppendTo(nil))
		}
	}
}

var tenByteRangeCases = map[string]string{
	"bytes=2-4":                       "206 bytes 2-4/10 234",
	"Bytes= 7-":                       "206 bytes 7-9/10 789",
	"bytes=-2":                        "206 bytes 8-9/10 89",
	"bytes=-99":                       "206 bytes 0-9/10 0123456789",
	"bytes=9-99999999999999999999999": "206 bytes 9-9/10 9",
	"bytes=10-":                       "416 bytes */10 ",
	"bytes=18446744073709551617-":     "416 bytes */10 ",
	"bytes=-0":                        "416 bytes */10 ",
	"bytes=4-2":                       "416 bytes */10 ",
	"bytes=4":                         "416 bytes */10 ",
	"bytes=-":                         "416 bytes */10 ",
	"bytes=--1":                       "416 bytes */10 ",
	"bytes=0-1,4-5":                   "200  0123456789",
	"lines=0-1":                       "200  0123456789",
}

func TestRanges(t *testing.T) {
	s := newFixture(t, map[string]string{"ten.txt": generateText(10), "large.txt": generateText(1 << 20)})
	for ranges, expected := range tenByteRangeCases {
		body := s.getBody("/ten.txt", "Range: "+ranges)
		if actual := strconv.Itoa(s.response.Status) + " " + s.getField("Content-Range") + " " + body; actual != expected {
			t.Errorf("%s: actual %q, expected %q", ranges, actual, expected)
		}
	}
	if body := s.getBody("/large.txt", "Range: bytes=1000003-1000005", "Accept-Encoding: gzip"); body != "345" || s.getField("Content-Encoding") != "" {
		t.Errorf("actual %q with\n%s", body, s.response.Header.AppendTo(nil))
	}
}

func FuzzSelectRange(f *testing.F) {
	for ranges := range tenByteRangeCases {
		f.Add(ranges, int64(10))
	}
	f.Fuzz(func(t *testing.T, ranges string, size int64) {
		size = max(size, 0)
		conditions := conditional.Parse(httpmsg.Header{httpmsg.NewField("Range", ranges)})
		part := conditions.SelectRange(&conditional.Validators{}, size)
		status, offset, length := part.Status, part.Offset, part.Length
		if offset < 0 || length < 0 || length > size-offset || status == http.StatusPartialContent && length == 0 {
			t.Errorf("%q of %d bytes: %d, %d from %d", ranges, size, status, length, offset)
		}
	})
}

func FuzzConditions(f *testing.F) {
	s := newFixture(f, map[string]string{"ten.txt": generateText(10)})
	f.Add([]byte("If-None-Match: W/\"a\", *\r\nIf-Modified-Since: " + modifiedDate + "\r\n\r\n"))
	f.Add([]byte("If-Match: *\r\nRange: bytes=1-\r\nIf-Range: " + modifiedDate + "\r\n\r\n"))
	f.Fuzz(func(t *testing.T, block []byte) {
		req := newRequest("GET")
		req.Header, _, _ = httpmsg.ParseFields(nil, block)
		if err := s.openPath([]byte("/ten.txt"), req); err != nil || !bytes.Contains([]byte(generateText(10)), s.response.Body) {
			t.Errorf("%q: %q, %v", block, s.response.Body, err)
		}
	})
}

func TestCompression(t *testing.T) {
	s := newFixture(t, map[string]string{"a.js": generateText(1 << 20), "a.png": generateText(1000), "tiny.js": "a", "huge.js": generateText(maxCompressedFileSize + 1)})
	s.getBody("/a.js")
	plainTag := s.getField("ETag")
	if s.getField("Vary") != "Accept-Encoding" || s.getField("Content-Encoding") != "" {
		t.Errorf("plain:\n%s", s.response.Header.AppendTo(nil))
	}
	if s.getGzip("/a.js") != generateText(1<<20) || s.getField("ETag") != strings.TrimSuffix(plainTag, `"`)+`-gateway-gzip"` || s.getField("Vary") != "Accept-Encoding" {
		t.Errorf("gzip:\n%s", s.response.Header.AppendTo(nil))
	}
	first := s.response.Body
	if s.getGzip("/a.js"); &first[0] != &s.response.Body[0] {
		t.Error("it was compressed again")
	}
	if s.getBody("/a.js", "Accept-Encoding: zstd", "If-None-Match: W/"+plainTag); s.response.Status != 304 || s.getField("Content-Encoding") != "" {
		t.Errorf("revalidating: %d\n%s", s.response.Status, s.response.Header.AppendTo(nil))
	}
	for _, path := range []string{"/a.png", "/tiny.js", "/huge.js"} {
		if s.getBody(path, "Accept-Encoding: gzip"); s.getField("Content-Encoding") != "" || s.getField("Vary") != "" {
			t.Errorf("%s:\n%s", path, s.response.Header.AppendTo(nil))
		}
	}
}

func TestEditWithSameSizeAndMtimeInvalidatesCache(t *testing.T) {
	s := newFixture(t, nil)
	s.files.now = time.Now
	for i := range 200 { // fast enough for many edits to share one tick of the file times
		expected := strings.Repeat(strconv.Itoa(i%10), 1000)
		s.writeFile("a.txt", expected)
		if i%50 == 0 {
			s.root.Locate(&s.target, []byte("/a.txt"))
			testenv.WaitUntil(t, "the file version to be stable", func() bool { return isVersionStable(s.target.Version, time.Now()) })
		}
		if s.getBody("/a.txt") != expected || s.getGzip("/a.txt") != expected {
			t.Fatalf("edit %d was not seen", i)
		}
	}
}

func TestAFileChangedAfterItWasLocated(t *testing.T) {
	s := newFixture(t, map[string]string{"a.bin": generateText(1 << 20)})
	s.root.Locate(&s.target, []byte("/a.bin"))
	s.writeFile("a.bin", "short")
	s.requireNoError(s.files.Open(&s.response, newRequest("GET"), &s.target, compress.Identity))
	if s.response.Length != 5 || string(s.response.Body) != "short" {
		t.Errorf("actual %q, declared as %d bytes", s.response.Body, s.response.Length)
	}
	s.requireNoError(os.Remove(s.dir + "/a.bin"))
	if err := s.files.Open(&s.response, newRequest("GET"), &s.target, compress.Identity); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("actual %v", err)
	}
}

func TestSharedHandleClosesAfterTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFixture(t, map[string]string{"a.bin": generateText(1 << 20)})
		s.getBody("/a.bin")
		first := s.response.File
		if s.getBody("/a.bin"); s.response.File != first {
			t.Error("it was opened twice")
		}
		time.Sleep(2 * handleTTL)
		if _, err := first.Stat(); err != nil {
			t.Errorf("while it is being sent: %v", err)
		}
		s.response.Close()
		if _, err := first.Stat(); !errors.Is(err, fs.ErrClosed) {
			t.Errorf("afterwards: %v", err)
		}
	})
}

func TestReplacedFileBypassesCachedHandle(t *testing.T) {
	s := newFixture(t, map[string]string{"a.bin": generateText(1 << 20), "b.bin": strings.Repeat("b", 1<<20)})
	s.getBody("/a.bin")
	s.requireNoError(os.Rename(s.dir+"/b.bin", s.dir+"/a.bin"))
	if body := s.getBody("/a.bin"); body[0] != 'b' {
		t.Error("actual the old file")
	}
}

func TestOpenFilesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFixture(t, nil)
		for i := range maxHandles + 1 {
			s.writeFile(strconv.Itoa(i), generateText(maxUncompressedCachedSize+1))
			s.getBody("/" + strconv.Itoa(i))
		}
		last := s.response.File
		s.response.Close()
		if _, err := last.Stat(); !errors.Is(err, fs.ErrClosed) {
			t.Errorf("the file past the bound: %v", err)
		}
		time.Sleep(2 * handleTTL)
	})
}

func TestACacheHitAllocatesNothing(t *testing.T) {
	s := newFixture(t, map[string]string{"a.css": generateText(4000)})
	s.getBody("/a.css")
	for _, line := range []string{"Accept: */*", "Accept-Encoding: gzip", "Range: bytes=1-2", "If-Modified-Since: " + modifiedDate, `If-None-Match: "a", "b"`} {
		req := newRequest("GET", line)
		encoding := compress.NegotiateEncoding(req.Header)
		if n := testing.AllocsPerRun(200, func() { s.requireNoError(s.files.Open(&s.response, req, &s.target, encoding)) }); n != 0 {
			t.Errorf("%s: %v allocations", line, n)
		}
	}
}

func BenchmarkLocateAndOpen(b *testing.B) {
	s := newFixture(b, map[string]string{"small.css": generateText(4000), "large.bin": generateText(1 << 20)})
	for _, name := range []string{"small.css", "large.bin"} {
		b.Run(name, func(b *testing.B) {
			path, req := []byte("/"+name), newRequest("GET", "Accept-Encoding: gzip")
			b.ReportAllocs()
			for b.Loop() {
				if err := s.openPath(path, req); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
