//go:build !race

package route

import "testing"

// The race detector makes sync.Pool, and so regexp, allocate.
func TestPresetAliasesDoNotAllocate(t *testing.T) {
	for _, preset := range []string{"wordpress", "thinkphp", "laravel"} {
		table, m := newTestTable(t, "- {preset: "+preset+"}"), &Match{Client: testClient{}}
		for _, text := range []string{"GET /2026/hello-world/", "GET /wp-json/wp/v2/posts", "GET /index.php/user_info/read.html"} {
			request, _ := parseTestRequest(text)
			if count := testing.AllocsPerRun(20, func() { _, _ = table.Match(m, request), m.FindRestrictions("", "index.php", nil) }); count != 0 {
				t.Errorf("%s: %s makes %v allocations", preset, text, count)
			}
		}
	}
}
