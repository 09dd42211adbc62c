package route

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"gateway/internal/config"
)

// testClient is at 192.0.2.1, and is cleared but no crawler.
type testClient struct{}

func (testClient) GetAddress() netip.Addr                   { return netip.AddrFrom4([4]byte{192, 0, 2, 1}) }
func (testClient) IsClientKind(kind config.ClientKind) bool { return kind == config.ClientCleared }

func TestConditions(t *testing.T) {
	// Each request is listed under the strongest match: strict implies loose.
	for _, c := range []struct {
		condition           string
		strict, loose, none requests
	}{
		{"path: /a/*", requests{"GET /a/b"}, requests{"GET /A/b", "GET /index.php/a", "GET /a/../b", "GET /a/b?rest_route=/c", "POST /a/b|rest_route=/c"}, requests{"GET /b"}},
		{"path: /wp-json/a", requests{"GET /wp-json/a"}, requests{"POST /b|rest_route=/a"}, requests{"POST /b|rest_route=/b"}},
		{"methods: POST", requests{"POST /"}, requests{"POST /|_method=PUT", "GET /?_method=post"}, requests{"GET /"}},
		{"params: {a: [x, '~^y\\d$']}", requests{"GET /?a=x", "POST /|a=y1"}, requests{"GET /?a=X", "GET /?a=Y1", "POST /?a=x|a=z", "POST /?a=z|a=x"}, requests{"GET /", "POST /|a=z", "POST /|b=x"}},
		{"header: {User-Agent: '~^Bot'}", requests{"GET /|user-agent: Bot/1"}, requests{"GET /|User-Agent: bot", "GET /|User-Agent: a|User-Agent: Bot"}, requests{"GET /", "GET /|User-Agent: a Bot"}},
		{"header: {X-A: '*'}", requests{"GET /|X-A: 1"}, nil, requests{"GET /"}},
		{"header: {X-A: ''}", requests{"GET /"}, nil, requests{"GET /|X-A: 1"}},
		{"cookie: {'login_*': a b}", requests{"GET /|Cookie: x=1; login_1=a%20b"}, requests{"GET /|Cookie: login_1=a%20b; login_2=c"}, requests{"GET /|Cookie: login=a%20b"}},
		{"ip: 192.0.2.0/24, client: [ai_crawler, cleared]", requests{"GET /"}, nil, nil},
		{"ip: 192.0.2.2", nil, nil, requests{"GET /"}},
		{"methods: GET, client: search_crawler", nil, nil, requests{"GET /"}},
	} {
		table := newTestTable(t, wordpress+strings.ReplaceAll(`
- {when: {C}, deny: true}
- {unless: {C}, deny: true}
- {when: {C}, exempt: 192.0.2.1}
- {unless: {C}, exempt: 192.0.2.1}`, "C", c.condition))
		for _, request := range slices.Concat(c.strict, c.loose, c.none) {
			m, _ := mustMatch(t, table, request)
			isStrict, isLoose, routes := slices.Contains(c.strict, request), !slices.Contains(c.none, request), table.routes[len(table.routes)-4:]
			actual := [...]bool{
				slices.Contains(m.Restrictions, routes[0]), slices.Contains(m.Restrictions, routes[1]),
				slices.Contains(m.Exemptions, routes[2]), slices.Contains(m.Exemptions, routes[3]),
			}
			if expected := [...]bool{isLoose, !isStrict, isStrict, !isLoose}; actual != expected {
				t.Errorf("{%s} on %s: actual %v, expected %v", c.condition, request, actual, expected)
			}
		}
	}
}

var conditionKinds = []string{
	"when: {header: {User-Agent: agent-%d}}", "when: {header: {User-Agent: '~crawler%d/'}}", "when: {cookie: {id: '%d'}}",
	"when: {params: {page: view, id: '%d'}}", "params: {id: '%d'}", "when: {path: /page/%d}", "when: {ip: '2001:db8::%d'}",
}

func generateConditionRoutes(count int, kinds []string) string {
	var routes strings.Builder
	for i := range count {
		fmt.Fprintf(&routes, "- {"+kinds[i%len(kinds)]+", deny: true}\n", i)
	}
	return routes.String()
}

func TestIndexedConditionsMatchLikeScannedOnes(t *testing.T) {
	const count = 350
	table := newTestTable(t, generateConditionRoutes(count, conditionKinds)+
		"- {when: {ip: 192.0.2.1}, deny: true}\n- {when: {ip: 192.0.0.0/16}, deny: true}\n- {when: {ip: 0.0.0.0/0}, deny: true}\n")
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		id := random.IntN(count)
		request := fmt.Sprintf([]string{
			"GET /page/%d|User-Agent: AGENT-%[1]d", "GET /?page=view&id=%d|User-Agent: a Crawler%[1]d/2|Cookie: id=%[1]d", "POST /?page=view|id=%d",
		}[random.IntN(3)], id)
		m, _ := mustMatch(t, table, request)
		var expected []*Route
		for _, r := range table.routes {
			if r.Deny && m.anyAlias(&m.requested, func(alias []byte) bool { return m.matchesAlias(r.patterns, alias) }) && m.matchesRestriction(&m.requested, r) {
				expected = append(expected, r)
			}
		}
		if len(expected) < 3 || !slices.Equal(m.Restrictions, expected) {
			t.Fatalf("%s: %d restrictions, expected %d", request, len(m.Restrictions), len(expected))
		}
		if candidateCount := len(m.requested.candidates.entries); candidateCount > 2*maxUnindexedEntries {
			t.Fatalf("%s: %d candidates were evaluated", request, candidateCount)
		}
	}
}

func BenchmarkConditions(b *testing.B) {
	for _, kind := range conditionKinds {
		b.Run(kind, func(b *testing.B) {
			table, m := newTestTable(b, generateConditionRoutes(10_000, []string{kind})), &Match{Client: testClient{}}
			request, _ := parseTestRequest("GET /page/5000?page=view&id=5000|Cookie: id=5000|User-Agent: Mozilla/5.0 (X11; Linux x86_64) crawler5000/1")
			b.ReportAllocs()
			for b.Loop() {
				if table.Match(m, request) != nil || m.FindRestrictions("", "index.php", nil) != nil {
					b.Fatal("the request is invalid")
				}
			}
		})
	}
}
