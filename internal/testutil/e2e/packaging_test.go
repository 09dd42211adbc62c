package e2e

import (
	"debug/elf"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"gateway/internal/testutil/testenv"
)

// rewriteShippedConfig returns the config at path with replacements applied. Every key of replacements must occur in
// it.
func rewriteShippedConfig(t *testing.T, path string, replacements map[string]string) string {
	t.Helper()
	config := testenv.ReadFile(t, path)
	for old, replacement := range replacements {
		if !strings.Contains(config, old) {
			t.Fatalf("%s does not contain %q", path, old)
		}
		config = strings.ReplaceAll(config, old, replacement)
	}
	return config
}

// checkExampleSite expects the site's pages, and 100 API calls a minute from all the gateways together.
func checkExampleSite(t *testing.T, gateways ...*testenv.GatewayProcess) {
	t.Helper()
	client := testenv.NewClient(t)
	for path, expected := range map[string]string{"/": "<h1>Example site</h1>", "/style.css": "color-scheme"} {
		if got := client.Get(gateways[0].URL(path)); got.Status != 200 || !strings.Contains(got.Body, expected) {
			t.Errorf("%s: %d %.200q", path, got.Status, got.Body)
		}
	}
	for password, expected := range map[string]int{"demo": 302, "guess": 401} {
		if got := client.PostForm(gateways[0].URL("/login"), "password="+password).Status; got != expected {
			t.Errorf("logging in with %q: %d", password, got)
		}
	}
	got := testenv.CountStatuses(150, 1, func(i int) testenv.Response {
		return client.Get(gateways[i%len(gateways)].URL("/api/hello"))
	})
	if !maps.Equal(got, testenv.StatusCounts{200: 100, 429: 50}) {
		t.Errorf("the API returned %v", got)
	}
}

func TestDebianPackageServesTheExampleSite(t *testing.T) {
	dist, root := testenv.CreateTempDir(t), testenv.CreateTempDir(t)
	testenv.RequireProgram(t, "dpkg-deb")
	testenv.RequireProgram(t, "rpm")
	testenv.MustRunCommand(t, testenv.Command{Program: "make", Args: []string{"deb", "rpm", "DIST=" + dist, "VERSION=1.2.3", "PGO=off"}, Dir: testenv.FindModuleRoot(t)})
	checkRPMContents(t, dist)
	debs, _ := filepath.Glob(filepath.Join(dist, "gateway_1.2.3_*.deb"))
	if len(debs) != 1 {
		t.Fatalf("make deb built %q", debs)
	}
	testenv.MustRunCommand(t, testenv.Command{Program: "dpkg-deb", Args: []string{"--raw-extract", debs[0], root}})

	for path, expected := range map[string]string{
		"DEBIAN/conffiles":                              "/etc/gateway/gateway.yaml\n",
		"usr/share/doc/gateway/THIRD-PARTY-NOTICES":     "github.com/valyala/fasthttp@",
		"usr/share/bash-completion/completions/gateway": "__start_gateway",
		"etc/letsencrypt/renewal-hooks/deploy/gateway":  "systemctl reload gateway",
		"DEBIAN/postinst":                               "gateway restart",
		"etc/logrotate.d/gateway":                       "/var/log/gateway/*.log",
		"lib/systemd/system/gateway.service":            "ExecStart=/usr/bin/gateway serve -c /etc/gateway/gateway.yaml\n",
	} {
		if !strings.Contains(testenv.ReadFile(t, filepath.Join(root, path)), expected) {
			t.Errorf("%s lacks %q", path, expected)
		}
	}
	binary := filepath.Join(root, "usr/bin/gateway")
	if got := testenv.MustRunCommand(t, testenv.Command{Program: binary, Args: []string{"version"}}); got != "gateway 1.2.3\n" {
		t.Errorf("the version is %q", got)
	}
	checkStaticallyLinked(t, binary)

	checkExampleSite(t, testenv.StartGatewayWith(t, rewriteShippedConfig(t, filepath.Join(root, "etc/gateway/gateway.yaml"), map[string]string{
		"127.0.0.1:8080":             testenv.ReserveAddr(t),
		"unix:/run/php/php-fpm.sock": testenv.StartPHPFPM(t, testenv.PHPOptions{}).Addr,
		"/usr/share/gateway":         filepath.Join(root, "usr/share/gateway"),
		"/var/lib/gateway":           testenv.CreateTempDir(t),
		"/var/log/gateway":           testenv.CreateTempDir(t),
	}), testenv.GatewayOptions{Binary: binary}))
}

func checkRPMContents(t *testing.T, dist string) {
	t.Helper()
	rpms, _ := filepath.Glob(filepath.Join(dist, "gateway-1.2.3-1.*.rpm"))
	listing := testenv.MustRunCommand(t, testenv.Command{
		Program: "rpm", Args: append([]string{"--dbpath", testenv.CreateTempDir(t), "--query", "--queryformat", `[%{FILENAMES} %{FILEMODES:octal} %{FILEFLAGS:fflags}\n]`, "--package"}, rpms...),
	})
	for _, expected := range []string{
		"/usr/bin/gateway 100755", "/etc/gateway/gateway.yaml 100644 cn", "/usr/lib/systemd/system/gateway.service", "/usr/share/man/man1/gateway.1.gz",
		"/usr/share/doc/gateway/THIRD-PARTY-NOTICES", "/usr/share/zsh/site-functions/_gateway", "/usr/share/gateway/grant-certificates 100755",
	} {
		if !strings.Contains(listing, expected) {
			t.Errorf("%q lacks %q:\n%s", rpms, expected, listing)
		}
	}
}

func checkStaticallyLinked(t *testing.T, binary string) {
	t.Helper()
	file, err := elf.Open(binary)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if libraries, err := file.ImportedLibraries(); err != nil || len(libraries) > 0 {
		t.Errorf("the binary needs %q (%v)", libraries, err)
	}
}

// cloneRepository returns a shallow clone of the checkout. It skips the test if the sources are not a git repository.
func cloneRepository(t *testing.T) (directory string) {
	t.Helper()
	moduleRoot := testenv.FindModuleRoot(t)
	if _, err := os.Stat(filepath.Join(moduleRoot, ".git")); err != nil {
		t.Skip("these sources are not a git repository")
	}
	directory = testenv.CreateTempDir(t)
	testenv.MustRunCommand(t, testenv.Command{Program: "git", Args: []string{"clone", "--quiet", "--depth=1", "file://" + moduleRoot, directory}})
	return directory
}

func TestBinaryInstalledFromACloneServesTheExampleSite(t *testing.T) {
	clone, home := cloneRepository(t), testenv.CreateTempDir(t)
	testenv.MustRunCommand(t, testenv.Command{
		Program: "go",
		Args:    []string{"install", "-trimpath", "-pgo=off", "./cmd/gateway"},
		Env:     []string{"GOBIN=" + home, "CGO_ENABLED=0"}, // As in `make build`, whose compiled packages it can then reuse.
		Dir:     clone,
	})
	config := rewriteShippedConfig(t, filepath.Join(clone, "config.example.yaml"), map[string]string{
		"127.0.0.1:8080":         testenv.ReserveAddr(t),
		"127.0.0.1:8081":         testenv.ReserveAddr(t),
		"unix:.run/php-fpm.sock": testenv.StartPHPFPM(t, testenv.PHPOptions{}).Addr,
		"examples/site":          filepath.Join(home, "site"),
	})
	if err := os.Rename(filepath.Join(clone, "examples/site"), filepath.Join(home, "site")); err != nil {
		t.Fatal(err)
	}
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	checkExampleSite(t, testenv.StartGatewayWith(t, config, testenv.GatewayOptions{Binary: filepath.Join(home, "gateway")}))
}

func TestComposeFileHasThreeGatewaysInItsProfile(t *testing.T) {
	var compose struct {
		Services map[string]struct{ Profiles []string }
	}
	resolved := testenv.MustRunCommand(t, testenv.Command{Program: "docker-compose", Args: []string{"--profile", "fleet", "config"}, Dir: testenv.FindModuleRoot(t)})
	if err := yaml.Unmarshal([]byte(resolved), &compose); err != nil {
		t.Fatal(err)
	}
	var got []string
	for name, service := range compose.Services {
		got = append(got, strings.Join(append(service.Profiles, name), " "))
	}
	if slices.Sort(got); !slices.Equal(got, []string{"fleet gateway-2", "fleet gateway-3", "gateway", "php", "redis"}) {
		t.Errorf("the services are %q", got)
	}
}

func TestComposeGatewaysFitThePool(t *testing.T) {
	readNumber := func(file, pattern string) int {
		text := testenv.ReadFile(t, filepath.Join(testenv.FindModuleRoot(t), "packaging/compose", file))
		number, _ := strconv.Atoi(regexp.MustCompile(pattern).FindStringSubmatch(text)[1])
		return number
	}
	if workers, poolSize := readNumber("gateway.yaml", `workers: (\d+)`), readNumber("php-pool.conf", `max_children = (\d+)`); 3*workers != poolSize {
		t.Errorf("three gateways have %d workers each, for a pool of %d", workers, poolSize)
	}
}

func TestComposeConfigSharesItsLimitsAmongThreeGateways(t *testing.T) {
	moduleRoot, redis, php := testenv.FindModuleRoot(t), testenv.StartRedis(t), testenv.StartPHPFPM(t, testenv.PHPOptions{TCP: true})
	var gateways []*testenv.GatewayProcess
	for range 3 {
		gateways = append(gateways, testenv.StartGateway(t, rewriteShippedConfig(t, filepath.Join(moduleRoot, "packaging/compose/gateway.yaml"), map[string]string{
			`":8080"`:            testenv.ReserveAddr(t),
			`":8081"`:            testenv.ReserveAddr(t),
			"redis://redis:6379": "{url: redis://" + redis.Addr + ", timeout: 2s}", // A busy machine must not look like a Redis that is down.
			"php:9000":           php.Addr,
			"/var/www/site":      filepath.Join(moduleRoot, "examples/site"),
		})))
	}
	checkExampleSite(t, gateways...)
}
