package challenge

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func solveNewChallenge(t testing.TB, a *Authority) []byte {
	t.Helper()
	solution, ok := SolvePage(a.AppendPage(nil, Page{}, noon))
	if !ok {
		t.Fatal("the page has no token")
	}
	return []byte(solution)
}

func TestASolutionYieldsOneClearance(t *testing.T) {
	a := NewAuthority()
	solution := solveNewChallenge(t, a)
	first, err := a.RedeemSolution(solution, noon)
	second, _ := a.RedeemSolution(solution, noon.Add(time.Minute))
	if err != nil || !bytes.Equal(first, second) || a.Stats().Solved != 1 {
		t.Errorf("a reused solution gave %s, then %s; error %v, %+v", first, second, err, a.Stats())
	}
	for age, expected := range map[time.Duration]bool{0: true, ClearanceTTL - time.Second: true, ClearanceTTL: false, -time.Hour: false} {
		if _, isValid := a.VerifyClearance(first, noon.Add(age)); isValid != expected {
			t.Errorf("at age %v, isValid is %v", age, isValid)
		}
	}
	if _, err := a.RedeemSolution(solution, noon.Add(challengeTTL)); !errors.Is(err, ErrExpired) {
		t.Errorf("an expired challenge gave %v", err)
	}
	if _, isValid := a.VerifyClearance(solution[:tokenTextSize], noon); isValid {
		t.Error("an unsolved challenge is accepted as a clearance")
	}
	for i := range first {
		forged := bytes.Clone(first)
		if forged[i] = '0'; first[i] == '0' {
			forged[i] = '1'
		}
		if _, isValid := a.VerifyClearance(forged, noon); isValid {
			t.Errorf("a clearance with digit %d changed is valid", i)
		}
	}
}

func TestForgedSolutionsAreRejected(t *testing.T) {
	a := NewAuthority()
	parts := strings.Split(string(solveNewChallenge(t, a)), ".")
	for name, solution := range map[string]string{
		"no nonces":          parts[0],
		"too few nonces":     strings.Join(parts[:nonceCount], "."),
		"one nonce repeated": parts[0] + strings.Repeat("."+parts[1], nonceCount),
		"arbitrary nonces":   parts[0] + ".1.2.3.4.5.6.7.8",
		"difficulty lowered": parts[0][:2] + "00" + parts[0][4:] + ".1.2.3.4.5.6.7.8",
		"another key":        string(solveNewChallenge(t, NewAuthority())),
	} {
		if _, err := a.RedeemSolution([]byte(solution), noon); !errors.Is(err, ErrInvalidSolution) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestClearancesSurviveAdoptingAKeyButNotANewSecret(t *testing.T) {
	a, peer := NewAuthority(), NewAuthority()
	clearance, _ := a.RedeemSolution(solveNewChallenge(t, a), noon)
	a.AdoptKey(peer.ListKeys()[0])
	if _, isValid := a.VerifyClearance(clearance, noon); !isValid {
		t.Error("the clearance was lost with the old key")
	}
	if _, err := peer.RedeemSolution(solveNewChallenge(t, a), noon); err != nil {
		t.Errorf("the peer rejects a challenge that was signed with its key: %v", err)
	}
	a.SetSecret("a configured secret")
	if _, isValid := a.VerifyClearance(clearance, noon); isValid {
		t.Error("a generated key still verifies beside a configured secret")
	}
}

func TestDifficultyFollowsTheSolveRate(t *testing.T) {
	a, now := NewAuthority(), noon
	a.AdjustDifficulty(now, 0)
	for _, step := range []struct {
		seconds, solvedPerSecond int
		capacity                 float64
		expected                 int
	}{{5, 90, 100, 1}, {5, 500, 0, 1}, {2, 101, 100, 4}, {30, 60, 100, 4}, {9, 500, 100, 32}, {10, 10, 100, 16}, {60, 0, 0, 1}} {
		for range step.seconds {
			a.solvedCount.Add(uint64(step.solvedPerSecond))
			now = now.Add(time.Second)
			a.AdjustDifficulty(now, step.capacity)
		}
		if difficulty := a.Stats().Difficulty; difficulty != step.expected {
			t.Errorf("after %+v the difficulty is %d", step, difficulty)
		}
	}
}

func TestExtractRemovesOnlyTheGatewaysTokens(t *testing.T) {
	for _, c := range []struct{ target, cookies, expected string }{
		{"/?a=1", "a=1;b=2", `/?a=1 ["a=1;b=2"] "" false`},
		{"/?gateway_queue=1", "gateway_clearance=x", `/ [] "x" true`},
		{"/p?a&gateway_queue=1", "gateway_clearance=x; a=1|b=2; gateway_clearance=x; c=3", `/p?a ["a=1" "b=2; c=3"] "x" true`},
		{"/p&gateway_queue=1", "my_gateway_clearance=x", `/p&gateway_queue=1 ["my_gateway_clearance=x"] "" false`},
		{"/?next=/?gateway_queue=1", "a=gateway_clearance=x", `/?next=/?gateway_queue=1 ["a=gateway_clearance=x"] "" false`},
	} {
		request := &httpmsg.Request{Target: []byte(c.target)}
		for cookies := range strings.SplitSeq(c.cookies, "|") {
			request.Header = append(request.Header, httpmsg.NewField("cookie", cookies))
		}
		var tokens RequestTokens
		tokens.Extract(request)
		remaining := []string{}
		for _, field := range request.Header {
			remaining = append(remaining, string(field.Value))
		}
		if actual := fmt.Sprintf("%s %q %q %v", request.Target, remaining, tokens.Clearance, tokens.SkipsChallenge); actual != c.expected {
			t.Errorf("got %s, expected %s", actual, c.expected)
		}
	}
}

func TestIsBrowserNavigation(t *testing.T) {
	const browser = "User-Agent: Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0|Accept: text/html,*/*"
	for lines, expected := range map[string]bool{
		browser:                                       true,
		browser + "|Sec-Fetch-Dest: document":         true,
		browser + "|Sec-Fetch-Dest: iframe":           false,
		browser + "|X-Requested-With: XMLHttpRequest": false,
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0|Accept: */*":  false,
		"User-Agent: Mozilla/5.0 (compatible; FeedReader/2.0)|Accept: text/html": false,
		"User-Agent: ApacheBench/2.3|Accept: text/html":                          false,
	} {
		request := &httpmsg.Request{Method: []byte("GET"), Header: testenv.NewHeader(strings.Split(lines, "|")...)}
		if IsBrowserNavigation(request) != expected {
			t.Errorf("%s: expected %v", lines, expected)
		}
		if request.Method = []byte("POST"); IsBrowserNavigation(request) {
			t.Errorf("%s: a POST is a navigation", lines)
		}
	}
}

func FuzzClientText(f *testing.F) {
	a := NewAuthority()
	f.Add(`"><script>alert(1)</script>`)
	f.Add("a=1; gateway_clearance=0;gateway_clearance=.1.2")
	tagCount := bytes.Count(a.AppendPage(nil, Page{IsOptional: true}, noon), []byte("<"))
	quoteCount := bytes.Count(a.AppendPage(nil, Page{IsOptional: true}, noon), []byte(`"`))
	f.Fuzz(func(t *testing.T, text string) {
		page := a.AppendPage(nil, Page{Query: []byte(text), IsOptional: true}, noon)
		if bytes.Count(page, []byte("<")) != tagCount || bytes.Count(page, []byte(`"`)) != quoteCount {
			t.Errorf("the query changed the markup: %s", page)
		}
		if _, err := a.RedeemSolution([]byte(text), noon); err == nil {
			t.Error("accepted as a solution")
		}
		request, tokens := &httpmsg.Request{Target: []byte("/" + text), Header: httpmsg.Header{httpmsg.NewField("Cookie", text)}}, RequestTokens{}
		tokens.Extract(request)
		if _, isValid := a.VerifyClearance(tokens.Clearance, noon); isValid || len(request.Target) == 0 {
			t.Errorf("isValid is %v, and the target is %q", isValid, request.Target)
		}
		for pair := range bytes.SplitSeq(request.Header.Get("Cookie"), []byte{';'}) {
			if bytes.HasPrefix(httpmsg.TrimSpace(pair), []byte(CookieName+"=")) {
				t.Errorf("the cookie remains: %q", request.Header)
			}
		}
	})
}
