package phpparam

import (
	"strings"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
)

func joinRequestCookies(name CookieName, lines ...string) string {
	var values []string
	for value := range name.FindRequestValues(testenv.NewHeader(lines...)) {
		decoded, _ := httpmsg.AppendUnescaped(nil, value)
		values = append(values, string(decoded))
	}
	return strings.Join(values, "|")
}

func TestRequestCookies(t *testing.T) {
	lines := []string{`Cookie: x="; sid_1=a;sid=b`, "Cookie: sid=c; sid.2=d"}
	if actual := joinRequestCookies(CookieName{Name: "sid"}, lines...); actual != "b" {
		t.Errorf("exact name: got %q", actual)
	}
	if actual := joinRequestCookies(CookieName{Name: "sid_", Prefix: true}, lines...); actual != "a|d" {
		t.Errorf("prefix: got %q", actual)
	}
}

func TestDeletingACookieIsNotSettingIt(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for line, expected := range map[string]string{
		"in_x=1; path=/":                                           "1",
		`in_x="a b\"; Max-Age=5`:                                   `"a b\"`,
		"in_x=1; expires=Wed, 01 Jan 2031 00:00:00 GMT":            "1",
		"in_x=1; expires=Mon, 01 Jan 2029 00:00:00 GMT; Max-Age=9": "1",
		"in_x=%20; expires=Mon, 01-Jan-2029 00:00:00 GMT":          "",
		"in_x=deleted; Max-Age=0":                                  "",
		"in_x=":                                                    "",
		"other=in_x=1":                                             "",
	} {
		if actual := (CookieName{Name: "in_", Prefix: true}).FindResponseValue(testenv.NewHeader("Set-Cookie: "+line), now); string(actual) != expected {
			t.Errorf("%q: got %q, expected %q", line, actual, expected)
		}
	}
}

func FuzzCookies(f *testing.F) {
	f.Add("a=b; sid=%zz; Max-Age=0")
	f.Fuzz(func(t *testing.T, text string) {
		name := CookieName{Name: "sid"}
		if actual := joinRequestCookies(name, "Cookie: sid=first;"+text); actual != "first" {
			t.Errorf("a later cookie won: %q", actual)
		}
		if actual := name.FindResponseValue(testenv.NewHeader("Set-Cookie: "+text), time.Time{}); !strings.Contains(text, string(actual)) {
			t.Errorf("the input does not contain %q", actual)
		}
	})
}
