package route

import (
	"errors"
	"net/url"
	"path"
	"strings"
	"testing"
)

func TestClean(t *testing.T) {
	var cleaner Cleaner
	for raw, expected := range map[string]string{
		"/": "/", "//": "/", "/a/b/": "/a/b/", "/a//b": "/a/b", "/a/./b/.": "/a/b/", "/a/b/..": "/a/", "/a/..": "/",
		"/a/%2e%2E/b": "/b", "/a%2Fb": "/a/b", "/%2561": "/%61", "/a+b": "/a+b", "/.a/.../b..": "/.a/.../b..",
	} {
		if actual, err := cleaner.Clean([]byte(raw)); string(actual) != expected || err != nil {
			t.Errorf("%s: got %q, %v; expected %s", raw, actual, err, expected)
		}
	}
	for raw, expected := range map[string]error{
		"": ErrNotAbsolute, "a": ErrNotAbsolute, "/%": ErrBadEscape, "/%4": ErrBadEscape, "/%zz": ErrBadEscape,
		"/a%00": ErrNUL, "/a\x00": ErrNUL, "/..": ErrAboveRoot, "/a/../../a": ErrAboveRoot, "/%2e%2e%2fa": ErrAboveRoot,
	} {
		if _, err := cleaner.Clean([]byte(raw)); !errors.Is(err, expected) {
			t.Errorf("%q: got %v, expected %v", raw, err, expected)
		}
	}
}

func FuzzClean(f *testing.F) {
	f.Add("/a/%2e./b//c/.")
	f.Fuzz(func(t *testing.T, raw string) {
		actual, err := new(Cleaner).Clean([]byte(raw))
		if err != nil {
			return
		}
		decoded, err := url.PathUnescape(raw)
		if expected := path.Clean(decoded); err != nil || string(actual) != expected && string(actual) != expected+"/" || strings.Contains(decoded, "\x00") {
			t.Errorf("%q: got %q; the standard library says %q, %v", raw, actual, expected, err)
		}
	})
}
