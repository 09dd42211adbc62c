package phpparam

import (
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

// The script prints, in hexadecimal, each value that an application could find under user_id.
const userIDScript = `<?php
$found = isset($_COOKIE['user_id']) ? [$_COOKIE['user_id']] : [];
foreach ([$_GET, $_POST, json_decode(file_get_contents('php://input'), true)] as $source) {
	if (is_array($source) && isset($source['user_id'])) $found[] = $source['user_id'];
}
array_walk_recursive($found, function ($value) { if ($value !== null) echo bin2hex((string) $value), "\n"; });
`

type phpOracle struct {
	t      *testing.T
	client *testenv.Client
	url    string
}

func startPHP(t *testing.T) phpOracle {
	root := testenv.CreateSite(t, map[string]string{"show.php": userIDScript})
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: 1, Pool: "php_admin_flag[display_errors] = off\nphp_admin_flag[log_errors] = off"})
	nginx := testenv.StartNginx(t, `location / {
		fastcgi_pass `+php.Addr+`;
		fastcgi_param SCRIPT_FILENAME `+root+`/show.php;
		fastcgi_param REQUEST_METHOD $request_method;
		fastcgi_param QUERY_STRING $query_string;
		fastcgi_param CONTENT_TYPE $content_type;
		fastcgi_param CONTENT_LENGTH $content_length;
	}`)
	return phpOracle{t, testenv.NewClient(t), nginx.URL("/")}
}

func (p phpOracle) fetchValues(request testRequest, header ...string) (values []string) {
	response := p.client.Do(http.MethodPost, p.url+"?"+request.query, request.body, append(header, "Content-Type: "+request.contentType)...)
	for line := range strings.Lines(response.Body) {
		value, err := hex.DecodeString(strings.TrimSpace(line))
		if err != nil || response.Status != http.StatusOK {
			p.t.Fatalf("PHP returned %d %q", response.Status, response.Body)
		}
		values = append(values, string(value))
	}
	return values
}

func TestEdgeCasesParseAsInPHP(t *testing.T) {
	php, long := startPHP(t), strings.Repeat("x", 2*bufferSize)
	var requests []testRequest
	for _, pair := range []string{
		"user.id=a", "user+id=a", "user[id=a", "%75ser%5fid=a", "++user_id=a", "user_id%00x=a", "user_id[]=a", "user_id[x]y=a",
		"user_id[x][y=a", "user_id", "user_id=%zz%4", "user_id=a=b+c%2B", "user_id+=a", "%09user_id=a", "x=1;user_id=a", "user_id[=a",
	} {
		requests = append(requests, testRequest{query: pair}, testRequest{"", formType, pair})
	}
	for _, body := range []string{strings.Repeat("+", len(long)) + "user_id=a", "user_id%00" + long + "=a", "user_id[" + long + "]=a", "user_id\x00=a"} {
		requests = append(requests, testRequest{"", strings.ToUpper(formType) + ",x", body})
	}
	for _, disposition := range []string{
		`name="user_id"`, `NAME=user.id x`, `name='user id'`, `name="x"; name="user_id"`, `name==  " user_id`, `x="; name=y"; name=user_id`,
		"na\r\nme=user_\r\nid", "name=\r\n\tuser_id", `name="user%5fid"`, `name ="user_id"`, `name="user_id"; filename=""`,
		`name="user_id"; filename*=x`, `name="user_id"; filename`, "name=user_id\r\nContent-Disposition: name=x", `name="user_id[\"]"`,
	} {
		requests = append(requests, testRequest{"", multipartType, formatPart(disposition, "a+%41") + "--XX--\r\n"})
	}
	validPart := formatPart("name=user_id", "a")
	for _, body := range []string{validPart, validPart + "-", validPart + "--XXjunk", "junk\n" + validPart, "--XX--\r\n" + validPart, strings.ReplaceAll(validPart, "\r", ""), formatPart("name=user_id", "\r\na\r")} {
		requests = append(requests, testRequest{"", multipartType, body})
	}
	for _, contentType := range []string{`; BOUNDARY="XX"`, " boundary=XX,y", "; xboundaryx=XX; boundary=YY", "; Boundary=YY; boundary=XX", "; boundary; a=XX", `; boundary="XX`} {
		requests = append(requests, testRequest{"", "Multipart/Form-Data" + contentType, validPart})
	}
	for _, value := range []string{`"\u00e9\n\ud83d\ude00"`, "15", "1.50e1", "1.00000000000000001", "true", "false", "null", `[{"a":"b"}]`} {
		requests = append(requests, testRequest{"", jsonType, `{"x":"` + long + `\\","user\u005fid" : ` + value + "}"})
	}
	for _, request := range requests {
		actual, readErr := request.listValues(t, "user_id")
		if expected := php.fetchValues(request); !slices.Equal(actual, expected) || readErr != nil {
			t.Errorf("%.200q: got %q, %v; PHP sees %q", request, actual, readErr, expected)
		}
	}
}

func TestCookiesParseAsInPHP(t *testing.T) {
	php := startPHP(t)
	for _, cookies := range []string{"user_id=a; user_id=b", "user.id=a+%41", "x=1;\t user id=a", "user%5fid=a", `x="; user_id=a"`, "user[id=a", "user_id =a", "x=1, user_id=a"} {
		actual := joinRequestCookies(CookieName{Name: "user_id"}, "Cookie: "+cookies)
		if expected := strings.Join(php.fetchValues(testRequest{}, "Cookie: "+cookies), "|"); actual != expected {
			t.Errorf("%q: got %q; PHP sees %q", cookies, actual, expected)
		}
	}
}

// Bodies are mutated at random with fragments that are significant to the parsers.
func TestMutatedBodiesYieldEveryValueThatPHPFinds(t *testing.T) {
	php, random := startPHP(t), rand.New(rand.NewPCG(1, 2))
	common := []string{" ", "\x00", "[", "]", ".", "=", "user_id", `"`, `\`, "\n", "\r", strings.Repeat("x", maxPartLineLength-1), strings.Repeat(" ", bufferSize-9)}
	for _, c := range []struct {
		start     testRequest
		fragments []string
	}{
		{testRequest{"", formType, "x=1&user_id=a&y[z]=2"}, []string{"&", "+", "%", "%00", "%5B", "%2e"}},
		{testRequest{"", jsonType, `{"some list":["text that ends in \\",{"y":1}],"user_id":"a value","the last":2}`}, []string{`\"`, `\\`, `\u0041`, "{", "}", ",", `"user_id":1.0,`}},
		{
			testRequest{"", multipartType, formatPart(`name="f"; filename="f"`, "file") + formatPart(`name="user_id"`, "a") + formatPart("name=y", "b") + "--XX--\r\n"},
			[]string{"--XX", "--XX\r\n", "\r\n", ";", "'", ":", "; name=user_id", "; filename=", "Content-Disposition: name=user_id\r\n", formatPart("name=user_id", "c")},
		},
	} {
		const rounds = 1500
		fragments, compared := slices.Concat(common, c.fragments), 0
		for range rounds {
			request := c.start
			for range 1 + random.IntN(3) {
				index := random.IntN(len(request.body))
				request.body = request.body[:index] + fragments[random.IntN(len(fragments))] + request.body[index+random.IntN(2):]
			}
			actual, readErr := request.listValues(t, "user_id")
			for _, value := range php.fetchValues(request) {
				if readErr != nil {
					break
				}
				if compared++; !slices.Contains(actual, value) {
					t.Fatalf("%q: PHP sees %q; got %q", request.body, value, actual)
				}
			}
		}
		if compared < rounds/10 {
			t.Errorf("%s: only %d values were compared", c.start.contentType, compared)
		}
	}
}
