package config

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"gateway/limit"
)

// upstreamYAML is appended to a test's config, so that line numbers are unaffected.
const upstreamYAML = "\nupstreams: {site: {http: app:80}}\n"

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("g.yaml", []byte(text), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func assertEqual[T any](t *testing.T, label string, actual, expected T) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("%s:\n  actual %+v\nexpected %+v", label, actual, expected)
	}
}

// createDirectory returns a temporary directory that contains files, by name.
func createDirectory(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestDefaults(t *testing.T) {
	assertEqual(t, "config", mustParse(t, upstreamYAML), &Config{
		Listen: []string{":8080"}, MaxKeys: 1_000_000, IsStateDirDefault: true, ClientIPHeader: "X-Forwarded-For", IPv6Prefix: 64,
		Session: Session{Kind: KeyCookie, Name: "PHPSESSID"}, RateHeaders: true, Compress: true,
		MaxBody: 64 << 20, ClientTimeout: 30 * time.Second, Cache: Cache{Size: 256 << 20, MaxObject: 2 << 20}, Buffers: Buffers{1 << 30, 1 << 30}, Timezone: time.UTC,
		DefaultUpstream: "site",
		Upstreams: []*Upstream{{
			Name: "site", Servers: []Server{{Network: "tcp", Address: "app:80"}}, Index: "index.php",
			Queue: Queue{1024, 10 * time.Second}, Timeout: time.Minute, Breaker: Breaker{5, 500 * time.Millisecond},
		}},
	})
}

func TestShortAndLongFormsAgree(t *testing.T) {
	for short, long := range map[string]string{
		"listen: 8080":                           `listen: [":8080"]`,
		"admin: 127.0.0.1:9":                     "admin: {listen: 127.0.0.1:9}",
		"{redis: none, access_log: None}":        "{}",
		"{admin: off, tls: false}":               "{}",
		"redis: cache:6379":                      "redis: {url: 'redis://cache:6379', prefix: gateway, timeout: 250ms, sync_at: 80%, on_failure: split}",
		"memcached: cache:11211":                 "memcached: {addresses: [cache:11211]}",
		"access_log: stdout":                     "access_log: {format: combined}",
		"routes: {limits: 5/min}":                "routes: [{limits: [{rate: 5/min, key: [ip], algorithm: Sliding-Log}]}]",
		"routes: {redirect: /a}":                 "routes: [{redirect: {to: /a, status: 302}}]",
		"\ufeffdeny: 10.0.0.1\r\n":               "deny: [10.0.0.1/32]",
		"---\ndeny:\n---\n":                      "{}",
		"routes: [&a {deny: on}, *a]":            "routes: [{deny: true}, {deny: true}]",
		"{max_keys: 1, <<: {max_keys: 2}}":       "max_keys: 1",
		"<<: [{max_keys: 1}, {max_keys: 2}]":     "max_keys: 1",
		"routes: {limits: {rate: 1/s, ban: {}}}": "routes: {limits: {rate: 1/s, ban: {for: 1m, after: 10%, factor: 3, max: 24h}}}",
	} {
		actual, expected := mustParse(t, short), mustParse(t, long)
		actual.Warnings, expected.Warnings = nil, nil
		assertEqual(t, short, actual, expected)
	}
}

func TestEnvironment(t *testing.T) {
	t.Setenv("PORT", "81")
	t.Setenv("EMPTY", "")
	t.Setenv("SIGNS", "a: [b] #${PORT}")
	c := mustParse(t, `
listen: [":${PORT}", ":${EMPTY:-82}", ":${NOT_SET_ANYWHERE:-83}"]
routes: {headers: {A: "${SIGNS}", B: "$${PORT} $5", C: "${EMPTY}"}}`)
	assertEqual(t, "listen", c.Listen, []string{":81", ":82", ":83"})
	assertEqual(t, "headers", c.Routes[0].Headers, []Pair{{"A", "a: [b] #${PORT}"}, {"B", "${PORT} $5"}, {"C", ""}})
}

func TestPathsAreRelativeToTheConfigDirectory(t *testing.T) {
	public := ed25519.PublicKey(make([]byte, ed25519.PublicKeySize))
	der, err := x509.MarshalPKIXPublicKey(public)
	if err != nil {
		t.Fatal(err)
	}
	dir := createDirectory(t, map[string]string{
		"busy.html":  "Busy",
		"key.pem":    string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})),
		"office.txt": "192.0.2.0/24\n",
		"vip.txt":    "\ufeffalice\r\n\r\n# left\r\n bob \r\n",
		"g.yaml": `
jwt: {public_key: key.pem}
tiers:
  vip: {by: "jwt:sub", file: vip.txt}
  office: {by: ip, file: office.txt}
upstreams: {site: {php: "unix:php.sock", root: .}}
routes: {fallback: {file: busy.html}, refusal: {body: '{"slow":"down"}'}}`,
	})
	c, err := Load(filepath.Join(dir, "g.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	assertEqual(t, "tiers", c.Tiers, []Tier{
		{Name: "vip", By: KeyPart{Kind: KeyJWT, Name: "sub"}, Values: []string{"alice", "bob"}},
		{Name: "office", Ranges: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}},
	})
	assertEqual(t, "key", public.Equal(c.JWT.PublicKey), true)
	assertEqual(t, "root", c.Upstreams[0].Root, dir)
	assertEqual(t, "socket", c.Upstreams[0].Servers[0].String(), "unix:"+dir+"/php.sock")
	assertEqual(t, "fallback", c.Routes[0].Fallback.Page, Page{503, []byte("Busy"), "text/html; charset=utf-8"})
	assertEqual(t, "refusal", c.Routes[0].Refusal.Page, Page{429, []byte(`{"slow":"down"}`), "application/json"})
	assertEqual(t, "files", c.Files, []string{dir + "/g.yaml", dir + "/busy.html", dir + "/key.pem", dir + "/office.txt", dir + "/vip.txt"})
}

func TestListFilesOfError(t *testing.T) {
	dir := createDirectory(t, map[string]string{
		"busy.html":   "Busy",
		"syntax.yaml": "listen: [",
		"g.yaml":      "routes: {fallback: {file: busy.html}, refusal: {file: absent.html}}",
	})
	for name, expected := range map[string][]string{
		"g.yaml":      {dir + "/g.yaml", dir + "/absent.html", dir + "/busy.html"},
		"syntax.yaml": {dir + "/syntax.yaml"},
		"absent.yaml": {dir + "/absent.yaml"},
	} {
		_, err := Load(filepath.Join(dir, name))
		assertEqual(t, name, ListFilesOfError(fmt.Errorf("reload: %w", err)), expected)
	}
	assertEqual(t, "unrelated error", ListFilesOfError(os.ErrNotExist), nil)
}

func parseLimit(t *testing.T, root, fields string) *Limit {
	t.Helper()
	return mustParse(t, root+"\nroutes: {limits: {"+fields+"}}").Routes[0].Limits[0]
}

func TestAlgorithmAndBurst(t *testing.T) {
	for fields, expected := range map[string]string{
		"rate: 20/day":                                       "20/d, sliding log, per ip",
		"rate: 21/day":                                       "21/d, token bucket, per ip",
		"rate: 5/s, burst: 9, key: global":                   "5/s, token bucket, burst 9, global",
		"rate: 5/s, algorithm: leaky_bucket":                 "5/s, leaky bucket, burst 50, per ip",
		"rate: 5/s, algorithm: leaky_bucket, max_wait: 1s":   "5/s, leaky bucket, burst 5, per ip",
		"rate: 5/s, algorithm: leaky_bucket, burst: 0":       "5/s, leaky bucket, burst 0, per ip",
		"concurrent: 4, key: [ip, 'header:X-Key']":           "4 at once, per ip + header:x-key",
		"upstream_time: 10s/min, key: 'param:phone:digits' ": "10s/min of upstream time, token bucket, per param:phone:digits",
	} {
		assertEqual(t, fields, parseLimit(t, "", fields).Summary(), expected)
	}
	assertEqual(t, "wait of a long queue", parseLimit(t, "", "rate: 1/s, algorithm: leaky_bucket, burst: 60").MaxWait, time.Minute)
	assertEqual(t, "the tighter bound", parseLimit(t, "", "rate: 1/s, algorithm: leaky_bucket, burst: 60, max_wait: 3s").Burst, 3)
	assertEqual(t, "wait of no queue", parseLimit(t, "", "rate: 1/s, algorithm: leaky_bucket, burst: 0").MaxWait, 0)
}

func TestIgnoredFieldsDoNotChangeTheLimit(t *testing.T) {
	for withIgnoredFields, minimal := range map[string]string{
		"rate: 9/s, algorithm: fixed_window, burst: 3, max_wait: 1s":       "rate: 9/s, algorithm: fixed_window",
		"concurrent: 2, algorithm: leaky_bucket, burst: 9, tiers: {a: 2x}": "concurrent: 2, tiers: {a: 2x}",
		"rate: 9/s, key: [global, ip]":                                     "rate: 9/s",
		"rate: 9/s, ban: {max: 5s}":                                        "rate: 9/s, ban: {for: 5s, max: 5s}",
	} {
		assertEqual(t, withIgnoredFields, parseLimit(t, "", withIgnoredFields), parseLimit(t, "", minimal))
	}
}

func TestTierRates(t *testing.T) {
	assertEqual(t, "with a burst", parseLimit(t, "", "rate: 60/min, burst: 10, tiers: {vip: 10x, paid: 2/s}").Tiers,
		[]TierRate{{"paid", Rate{2, time.Second}, 20}, {"vip", Rate{600, time.Minute}, 100}})
	assertEqual(t, "concurrent", parseLimit(t, "", "concurrent: 2, tiers: {a: 7, b: 0.1x}").Tiers,
		[]TierRate{{"a", Rate{Count: 7}, 7}, {"b", Rate{Count: 1}, 1}})
}

func TestBansAndOutcomes(t *testing.T) {
	assertEqual(t, "short", *parseLimit(t, "", "rate: 1/s, ban: 1h").Ban, Ban{For: time.Hour, Factor: 1, Max: time.Hour, AfterFraction: 0.1})
	assertEqual(t, "long", *parseLimit(t, "", "rate: 1/s, ban: {for: 2d, after: 7}").Ban, Ban{For: 2 * day, Factor: 3, Max: 2 * day, After: 7})
	assertEqual(t, "outcomes", parseLimit(t, "", "rate: 1/s, count_on: [302, 4XX, 'cookie:id_*']").CountOn,
		[]Outcome{{MinStatus: 302, MaxStatus: 302}, {MinStatus: 400, MaxStatus: 499}, {Cookie: "id_", Prefix: true}})
}

func TestLimitsInheritFromTheStore(t *testing.T) {
	const redis = "redis: {url: 'redis://cache', sync_at: 0.5, on_failure: deny}"
	for _, c := range []struct {
		root, fields string
		syncAt       float64
		onFailure    limit.OnFailure
	}{
		{redis, "rate: 1/s", 0.5, limit.Deny},
		{redis, "rate: 1/s, sync_at: 0, on_failure: allow", 0, limit.Allow},
		{redis, "rate: 1/s, algorithm: leaky_bucket", 0, limit.Deny},
		{"memcached: {addresses: 'cache:1', on_failure: whole}", "rate: 1/s, sync_at: 50%", 0, limit.Whole},
	} {
		actual := parseLimit(t, c.root, c.fields)
		assertEqual(t, c.fields, fmt.Sprint(actual.SyncAt, actual.OnFailure), fmt.Sprint(c.syncAt, c.onFailure))
	}
}

func TestDefaultUpstream(t *testing.T) {
	assertEqual(t, "single", mustParse(t, upstreamYAML).DefaultUpstream, "site")
	assertEqual(t, "with a host", mustParse(t, "routes: {host: a.test, upstream: site}"+upstreamYAML).DefaultUpstream, "")
	assertEqual(t, "several", mustParse(t, "upstreams: {a: {http: a:1}, b: {http: b:1}}").DefaultUpstream, "")
}

func TestFromFlags(t *testing.T) {
	c, err := FromFlags(Flags{PHP: "127.0.0.1:9000", Root: "/", Rate: "100/min", Listen: ":81"})
	if err != nil {
		t.Fatal(err)
	}
	assertEqual(t, "listen", c.Listen, []string{":81"})
	assertEqual(t, "upstream", c.Upstream(c.DefaultUpstream).PHP, true)
	assertEqual(t, "rate", c.Routes[0].Limits[0].Rate, Rate{100, time.Minute})

	for flags, expected := range map[Flags]string{
		{}:                         "name one upstream: --http ADDR, or --php ADDR with --root DIR; or give a file with -c",
		{PHP: ":9000"}:             "--php needs --root DIR, the directory that contains index.php",
		{HTTP: ":80", Rate: "100"}: `--rate: "100" has no period; write it like 100/min or 5/15min`,
		{HTTP: "app"}:              `--http: "app" is not a server address; write it as host:port or unix:PATH`,
	} {
		_, err := FromFlags(flags)
		assertEqual(t, "error", fmt.Sprint(err), expected)
	}
}

func TestExampleLoadsWithoutWarnings(t *testing.T) {
	c, err := Load("../../config.example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	assertEqual(t, "warnings", c.Warnings, nil)
}

func generateLargeConfig(routes int) []byte {
	var text strings.Builder
	text.WriteString("deny:\n")
	for i := range 10 * routes {
		fmt.Fprintf(&text, "  - 10.%d.%d.%d\n", i>>16, i>>8&255, i&255)
	}
	text.WriteString("routes:\n")
	for i := range routes {
		fmt.Fprintf(&text, "  - {path: /p%d/*, limits: [100/min, {name: n%[1]d, rate: 5/s}], skip: n0}\n", i)
	}
	return []byte(text.String() + upstreamYAML)
}

func BenchmarkParse(b *testing.B) {
	for _, routes := range []int{100, 1000, 10_000} {
		text := generateLargeConfig(routes)
		b.Run(fmt.Sprint(routes, "routes"), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Parse("g.yaml", text, "."); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func FuzzParse(f *testing.F) {
	f.Add(generateLargeConfig(1))
	for _, example := range listDocumentedConfigs(f) {
		f.Add([]byte(example.text))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := Parse("g.yaml", text, dir)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "g.yaml:") {
				t.Errorf("the error has no location: %v", err)
			}
			return
		}
		for _, r := range c.Routes {
			if slices.ContainsFunc(r.Limits, func(d *Limit) bool {
				return d.Name == "" || unsafeCharactersPattern.MatchString(d.Name) || d.Rate.Count < 1 || d.Burst < 0 || len(d.Key) == 0
			}) {
				t.Errorf("route %s has a limit that cannot work", r.Origin)
			}
		}
	})
}
