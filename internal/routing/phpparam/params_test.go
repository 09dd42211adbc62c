package phpparam

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
)

const (
	formType      = "application/x-www-form-urlencoded"
	jsonType      = "application/json"
	multipartType = "multipart/form-data; boundary=XX"
)

// testRequest has the parts of a request that contain parameters.
type testRequest struct{ query, contentType, body string }

func (s testRequest) readParams(t testing.TB, name string) (*Params, *Param) {
	t.Helper()
	var names Names
	var params Params
	param := names.Add(name, ScalarOrArray)
	params.Reset(&names, []byte(s.query))
	if err := params.ReadBody(testenv.NewHeader("Content-Type: "+s.contentType), strings.NewReader(s.body), int64(len(s.body))); err != nil {
		t.Fatal(err)
	}
	return &params, param
}

func (s testRequest) listValues(t testing.TB, name string) (values []string, readErr error) {
	t.Helper()
	params, param := s.readParams(t, name)
	for value := range params.Values(param) {
		values = append(values, string(value))
	}
	return values, params.CheckReadable(param)
}

func formatPart(disposition, value string) string {
	return "--XX\r\nContent-Disposition: form-data; " + disposition + "\r\n\r\n" + value + "\r\n"
}

func TestParamKeys(t *testing.T) {
	padding := strings.Repeat("x", 3*bufferSize)
	for _, c := range []struct {
		name     string
		request  testRequest
		expected string
		err      error
	}{
		{"email", testRequest{query: "a=1&email=+A%40example.com"}, "a@example.com", nil},
		{"email", testRequest{"email=a", formType, "email=A"}, "a", nil},
		{"email", testRequest{"email=a", formType, "email=b"}, "", httpmsg.ErrConflict},
		{"email", testRequest{query: "email=a&email="}, "", httpmsg.ErrConflict},
		{"email", testRequest{query: "email[]=a&email[]=b"}, "", httpmsg.ErrConflict},
		{"email", testRequest{query: "Email=a&emails=b&email_=c"}, "", nil},
		{"email", testRequest{"", "", "email=a"}, "a", nil},
		{"email", testRequest{"", "text/plain", "email=a"}, "", nil},
		{"email", testRequest{"", formType, padding + "=" + padding + "&email=a"}, "a", nil},
		{"email", testRequest{"", formType, "email=" + strings.Repeat("+", maxValueBytes) + "a"}, "", ErrTooLarge},
		{"email", testRequest{"", formType, strings.Repeat("email=a&", 5000)}, "a", nil},
		{"user.name", testRequest{query: "user+name=a"}, "a", nil},
		{"user[email]", testRequest{query: "user[name]=b&user%5Bemail%5D=a"}, "a", nil},
		{"user[email]", testRequest{"", jsonType, `{"user":{"name":"b","email":"a"},"email":"c"}`}, "a", nil},
		{"email", testRequest{"", jsonType, `{"x":{"email":"b"},"y":["\"email\":\\",1],"\u0065mail":"\u0041"}`}, "a", nil},
		{"email", testRequest{"", jsonType, `{"email":"a","email":"b"}`}, "", httpmsg.ErrConflict},
		{"email", testRequest{"", jsonType, `{"email":null}`}, "", nil},
		{"email", testRequest{"", "text/plain", ` {"email":["a"]}`}, "a", nil},
		{"email", testRequest{"", formType, `{"email":"a","x":"&email=b&"}`}, "", httpmsg.ErrConflict},
		{"email", testRequest{"", jsonType, `{"x":` + strings.Repeat("[", 9999) + strings.Repeat("]", 9999) + `,"email":"a"}`}, "a", nil},
		{"email", testRequest{"", jsonType, `{"email":` + strings.Repeat("[", 9999)}, "", ErrTooLarge},
		{"phone", testRequest{"", jsonType, `{"phone":1.3800138000e10}`}, "13800138000", nil},
		{"email", testRequest{"", multipartType, formatPart(`name="email"; filename="f"`, padding) + formatPart(`name="email"`, "a") + "--XX--"}, "a", nil},
		{"email", testRequest{"", multipartType, formatPart(`name="f"; filename="f"`, padding+"--XX\r\n")}, "", ErrAmbiguous},
		{"email", testRequest{"", multipartType, formatPart(`name="f"; filename="f"`, padding[:bufferSize-2]+"--XX\r\n")}, "", ErrAmbiguous},
	} {
		params, param := c.request.readParams(t, c.name)
		if actual, err := params.AppendKey(nil, param, false); string(actual) != c.expected || !errors.Is(err, c.err) {
			t.Errorf("%s in %.80q: got %.80q, %v; expected %q, %v", c.name, c.request, actual, err, c.expected, c.err)
		}
	}
}

func TestFolding(t *testing.T) {
	for _, value := range []string{"admin", "ADMIN", " admin\t\x00", "àdmin", "a\u0300DMİN", "ad\u200bmin", "ａｄｍｉｎ", "\u00a0admın"} {
		if actual := AppendParam(nil, []byte(value), false); string(actual) != "admin" {
			t.Errorf("%q folds to %q", value, actual)
		}
	}
	if actual := AppendParam([]byte("x"), []byte("+1 (555) ０10-0"), true); string(actual) != "x15550100" {
		t.Errorf("digits: got %q", actual)
	}
	if actual := AppendParam(nil, []byte("张 三"), false); string(actual) != "张 三" {
		t.Errorf("got %q", actual)
	}
}

func generateLargeBodies(size int) map[string]testRequest {
	filler := strings.Repeat("0123456789abcde\n", size/16)
	return map[string]testRequest{
		"form":      {"", formType, "x=" + filler + "&email=a"},
		"multipart": {"", multipartType, formatPart(`name="x"`, filler) + formatPart(`name="email"`, "a") + "--XX--\r\n"},
		"json":      {"", jsonType, `{"x":"` + strings.ReplaceAll(filler, "\n", " ") + `","email":"a"}`},
	}
}

func TestLargeBodyUsesBoundedMemory(t *testing.T) {
	const size, allowed = 64 << 20, 4 << 20
	bodies := generateLargeBodies(size)
	bodies["oversized value"] = testRequest{"", formType, "email=a&email=" + bodies["form"].body}
	for format, request := range bodies {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		values, _ := request.listValues(t, "email")
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > allowed || !slices.Equal(values, []string{"a"}) {
			t.Errorf("%s: found %.20q with %d bytes", format, values, used)
		}
	}
}

type failingReader struct{}

func (failingReader) ReadAt([]byte, int64) (int, error) { return 0, io.ErrClosedPipe }

func TestReadErrorsAreReported(t *testing.T) {
	var params Params
	params.Reset(new(Names), nil)
	if err := params.ReadBody(nil, failingReader{}, 10); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

// assertValueFound fails unless email has value or is reported as unreadable.
func assertValueFound(t *testing.T, request testRequest, value string) {
	t.Helper()
	if values, readErr := request.listValues(t, "email"); readErr == nil && !slices.Contains(values, value) {
		t.Errorf("%.300q hides %.100q; found %.100q", request, value, values)
	}
}

func FuzzForm(f *testing.F) {
	f.Add("a[=%4&+email%00=", "a b&c")
	f.Fuzz(func(t *testing.T, fuzzInput, value string) {
		pair := "&email=" + url.QueryEscape(value) + "&"
		assertValueFound(t, testRequest{"", formType, fuzzInput + pair + fuzzInput}, value)
		assertValueFound(t, testRequest{query: fuzzInput + pair}, value)
	})
}

func FuzzJSON(f *testing.F) {
	f.Add(`{"a":[1,{"b":"\\"}],"email":"\ud83d\ude00\""}`)
	f.Add(`{"email":{"a":[tru`)
	f.Fuzz(func(t *testing.T, body string) {
		request := testRequest{"", jsonType, body}
		request.readParams(t, "a[b]")
		var members map[string]json.RawMessage
		var value *string
		if json.Unmarshal([]byte(body), &members) == nil && json.Unmarshal(members["email"], &value) == nil &&
			value != nil && strings.ToValidUTF8(body, "") == body {
			assertValueFound(t, request, *value)
		}
	})
}

func FuzzMultipart(f *testing.F) {
	f.Add(formatPart(`name='a\'; b'`, "x"), "a\r\n\r")
	f.Fuzz(func(t *testing.T, fuzzInput, value string) {
		testRequest{"", "multipart/form-data;" + value, fuzzInput}.readParams(t, "email")
		if strings.Contains(fuzzInput+value, "--XX") {
			testRequest{"", multipartType, fuzzInput}.readParams(t, "email")
			return
		}
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		if err := errors.Join(form.SetBoundary("XX"), form.WriteField("x", fuzzInput), form.WriteField("email", value), form.Close()); err != nil {
			t.Fatal(err)
		}
		assertValueFound(t, testRequest{"", multipartType, body.String()}, value)
	})
}

func BenchmarkBodyKey(b *testing.B) {
	for _, size := range []int{100, 1_000, 1_000_000, 10_000_000} {
		for _, format := range []string{"form", "multipart", "json"} {
			b.Run(fmt.Sprintf("%s/%d", format, size), func(b *testing.B) {
				request := generateLargeBodies(size)[format]
				params, param := request.readParams(b, "email")
				header, body := testenv.NewHeader("Content-Type: "+request.contentType), strings.NewReader(request.body)
				b.SetBytes(body.Size())
				b.ReportAllocs()
				var text []byte
				for b.Loop() {
					params.Reset(params.names, nil)
					_ = params.ReadBody(header, body, body.Size())
					text, _ = params.AppendKey(text[:0], param, false)
				}
				if string(text) != "a" {
					b.Fatalf("got %q", text)
				}
			})
		}
	}
}
