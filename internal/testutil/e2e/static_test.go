package e2e

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/klauspost/compress/zstd"

	"gateway/internal/testutil/testenv"
)

// startFileSite serves files with a real PHP-FPM. extraConfig is appended after the upstream's root setting.
func startFileSite(t *testing.T, files map[string]string, extraConfig string) (gateway *testenv.GatewayProcess, root string) {
	root = testenv.CreateSite(t, files)
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{})
	return testenv.StartGateway(t, fmt.Sprintf("upstreams:\n  site:\n    php: %s\n    root: %s\n%s", php.Addr, root, extraConfig)), root
}

func generateRandomBytes(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

// decodeBody decodes the body according to Content-Encoding.
func decodeBody(t *testing.T, response testenv.Response) string {
	t.Helper()
	var body []byte
	var err error
	switch response.Header.Get("Content-Encoding") {
	case "gzip":
		var reader *gzip.Reader
		if reader, err = gzip.NewReader(strings.NewReader(response.Body)); err == nil {
			body, err = io.ReadAll(reader)
		}
	case "zstd":
		body, err = zstd.DecodeTo(nil, []byte(response.Body))
	default:
		return response.Body
	}
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

func TestStaticFilesOfEverySize(t *testing.T) {
	files := map[string]string{"empty.bin": "", "small.bin": generateRandomBytes(1000), "medium.bin": generateRandomBytes(16 << 10), "large.bin": generateRandomBytes(20 << 20)}
	gateway, _ := startFileSite(t, files, "")
	client := testenv.NewClient(t)
	for name, content := range files {
		url := gateway.URL("/" + name)
		full := client.Get(url)
		if full.Status != 200 || full.Body != content {
			t.Errorf("%s: %d with %d bytes", name, full.Status, len(full.Body))
		}
		if got := client.Do("HEAD", url, ""); got.Header.Get("Content-Length") != fmt.Sprint(len(content)) {
			t.Errorf("HEAD %s: %v", name, got.Header)
		}
		etag := full.Header.Get("ETag")
		if got := client.Get(url, "If-None-Match: "+etag); got.Status != 304 {
			t.Errorf("revalidating %s: %d", name, got.Status)
		}
		half := len(content) / 2
		if got := client.Get(url, fmt.Sprintf("Range: bytes=%d-", half), "If-Range: "+etag); got.Body != content[half:] {
			t.Errorf("resuming %s: %d with %d bytes", name, got.Status, len(got.Body))
		}
	}
	if got := client.Do("DELETE", gateway.URL("/small.bin"), ""); got.Status != 405 || got.Header.Get("Allow") != "GET, HEAD" {
		t.Errorf("DELETE: %d %v", got.Status, got.Header)
	}
}

func TestStaticFilesAreNeverStale(t *testing.T) {
	gateway, root := startFileSite(t, map[string]string{"index.php": "<?php echo 'application';"}, "")
	client, url := testenv.NewClient(t), gateway.URL("/app.css")
	for i := range 10 {
		expected := strings.Repeat(fmt.Sprint(i), 2000)
		testenv.WriteFile(t, root+"/app.css", expected)
		for range 100 {
			if client.Get(url).Body != expected || decodeBody(t, client.Get(url, "Accept-Encoding: gzip")) != expected {
				t.Fatalf("version %d was not served", i)
			}
		}
	}
	if err := os.Remove(root + "/app.css"); err != nil {
		t.Fatal(err)
	}
	if got := client.Get(url); got.Body != "application" {
		t.Errorf("after its removal: %d %.20q", got.Status, got.Body)
	}
}

func TestTruncatedStaticFileAbortsTransfer(t *testing.T) {
	gateway, root := startFileSite(t, map[string]string{"video.mp4": ""}, "")
	if err := os.Truncate(root+"/video.mp4", 256<<20); err != nil {
		t.Fatal(err)
	}
	response, err := testenv.NewClient(t).HTTP.Get(gateway.URL("/video.mp4"))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := os.Truncate(root+"/video.mp4", 0); err != nil {
		t.Fatal(err)
	}
	if n, err := io.Copy(io.Discard, response.Body); !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("read %d bytes, then %v", n, err)
	}
}

func TestStaticFilesAreCountedOnlyOnRequest(t *testing.T) {
	gateway, _ := startFileSite(t, map[string]string{"index.php": "", "app.css": "a", "downloads/a.zip": "z"}, `
routes:
  - {path: /*, limits: [{rate: 2/hour}]}
  - {path: /downloads/*, limits: [{rate: 3/hour, static: true}]}
`)
	client := testenv.NewClient(t)
	for path, expected := range map[string]testenv.StatusCounts{
		"/app.css": {200: 5}, "/downloads/a.zip": {200: 3, 429: 2}, "/missing.css": {200: 2, 429: 3},
	} {
		if got := client.CountGetStatuses(5, gateway.URL(path)); !maps.Equal(got, expected) {
			t.Errorf("%s: got %v, expected %v", path, got, expected)
		}
	}
}

const compressibleScript = `<?php
header('ETag: "v1"');
if (isset($_GET['header'])) header($_GET['header']);
for ($i = 0; $i < ($_GET['times'] ?? 1); $i++) { echo str_repeat('text ', 1000); flush(); }`

func TestCompressionOfFilesAndPages(t *testing.T) {
	text := strings.Repeat("text ", 1000)
	gateway, _ := startFileSite(t, map[string]string{
		"index.php": compressibleScript, "app.js": text, "photo.jpg": text, "plain/app.js": text,
	}, "routes:\n  - {path: /plain/*, compress: false}\n")
	client := testenv.NewClient(t)

	for path, expected := range map[string]string{"/app.js": text, "/": text, "/?times=500": strings.Repeat(text, 500)} {
		for accepted, encoding := range map[string]string{"gzip, br, zstd": "zstd", "zstd;q=0.1, gzip": "gzip", "br": ""} {
			got := client.Get(gateway.URL(path), "Accept-Encoding: "+accepted)
			namesEncoding := strings.HasSuffix(got.Header.Get("ETag"), "-gateway-"+encoding+`"`)
			if got.Header.Get("Content-Encoding") != encoding || got.Header.Get("Vary") != "Accept-Encoding" || namesEncoding != (encoding != "") {
				t.Errorf("%s for %q: %v", path, accepted, got.Header)
			}
			if decodeBody(t, got) != expected {
				t.Errorf("%s for %q has a different body", path, accepted)
			}
		}
	}
	for _, path := range []string{
		"/photo.jpg", "/plain/app.js", "/plain/page", "/?header=Cache-Control:no-transform", "/?header=X-Accel-Buffering:no",
		"/?header=Content-Type:text/event-stream", "/?header=Content-Type:application/zip", "/?header=Content-Encoding:br",
	} {
		if got := client.Get(gateway.URL(path), "Accept-Encoding: gzip, br"); got.Body != text || got.Header.Get("Vary") != "" {
			t.Errorf("%s should not be compressed: %v", path, got.Header)
		}
	}
	if got := client.Get(gateway.URL("/app.js"), "Accept-Encoding: gzip", "Range: bytes=0-999"); got.Body != text[:1000] {
		t.Errorf("a range: %d %v", got.Status, got.Header)
	}
}

func TestStaticFilesOutsideTheRootThroughTheApplication(t *testing.T) {
	report := generateRandomBytes(1 << 20)
	gateway, root := startFileSite(t, map[string]string{
		"index.php": `<?php header('X-Accel-Redirect: ' . $_GET['to']); header('Content-Type: application/pdf');`,
		".env":      "secret",
	}, "routes:\n  - {path: /protected/*, internal: true}\n")
	replaceSymlink(t, root+"/protected", testenv.CreateSite(t, map[string]string{"a b.pdf": report}))
	client := testenv.NewClient(t)
	if got := client.Get(gateway.URL("/?to=/protected/a%2520b.pdf")); got.Body != report || got.Header.Get("X-Accel-Redirect") != "" {
		t.Errorf("got %d %v", got.Status, got.Header)
	}
	for _, path := range []string{"/protected/a%20b.pdf", "//x/../protected/a%20b.pdf", "/?to=/.env", "/?to=/index.php", "/?to=/../x"} {
		if got := client.Get(gateway.URL(path)); got.Status != 404 {
			t.Errorf("%s: got %d", path, got.Status)
		}
	}
}

// dropPermissionOverride returns options under which file modes apply to the gateway even as root.
func dropPermissionOverride(t *testing.T) testenv.GatewayOptions {
	if os.Geteuid() != 0 {
		return testenv.GatewayOptions{}
	}
	return testenv.GatewayOptions{Wrapper: []string{testenv.RequireProgram(t, "setpriv"), "--bounding-set=-dac_override,-dac_read_search"}}
}

func TestPermissionErrorsAreLogged(t *testing.T) {
	root := testenv.CreateSite(t, map[string]string{"index.php": "<?php echo 'application';", "app.css": "a {}"})
	chmod := func(path string, mode os.FileMode) {
		if err := os.Chmod(path, mode); err != nil {
			t.Fatal(err)
		}
	}
	chmod(root+"/app.css", 0)
	chmod(root, 0)
	defer chmod(root, 0o755)
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{})
	gateway := testenv.StartGatewayWith(t, fmt.Sprintf("upstreams: {site: {php: %q, root: %q}}", php.Addr, root), dropPermissionOverride(t))
	client := testenv.NewClient(t)
	waitForWarning := func(path string, status int, warning string) {
		testenv.WaitUntil(t, "the log message "+warning, func() bool {
			if got := client.Get(gateway.URL(path)); got.Status != status {
				t.Fatalf("%s: %d, expected %d", path, got.Status, status)
			}
			return strings.Contains(gateway.ReadLog(), warning)
		})
	}
	waitForWarning("/", 403, "is not a readable directory on this machine")
	waitForWarning("/app.css", 403, "permission denied")

	chmod(root, 0o755)
	// The root's .htaccess, which could not be examined, is checked again within a second.
	testenv.WaitUntil(t, "the application to be served", func() bool { return client.Get(gateway.URL("/")).Body == "application" })
	waitForWarning("/app.css", 403, "app.css: permission denied")
	chmod(root+"/app.css", 0o644)
	if got := client.Get(gateway.URL("/app.css")); got.Body != "a {}" {
		t.Errorf("once the file may be read: %d %q", got.Status, got.Body)
	}
}

func TestPHPRootSetsScriptDirectory(t *testing.T) {
	const script = `<?php echo __FILE__, ' ', $_SERVER['PATH_INFO'], ' ', $_SERVER['STAGE'];`
	remote := testenv.CreateSite(t, map[string]string{"index.php": script})
	local := testenv.CreateSite(t, map[string]string{"index.php": "", "app.css": "css"})
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{TCP: true})
	gateway := testenv.StartGateway(t, fmt.Sprintf(`
upstreams:
  shared: {php: %[1]s, php_root: %[2]s, root: %[3]s, path_info: true, env: {STAGE: shared}}
  remote: {php: %[1]s, php_root: %[2]s, path_info: true, env: {STAGE: remote}}
routes:
  - {host: shared.test, upstream: shared}
  - {host: remote.test, upstream: remote}
`, php.Addr, remote, local))
	client := testenv.NewClient(t)
	for _, c := range []struct {
		host, path string
		status     int
		body       string
	}{
		{"shared.test", "/user/1", 200, remote + "/index.php /user/1 shared"},
		{"shared.test", "/app.css", 200, "css"},
		{"remote.test", "/app.css", 200, remote + "/index.php /app.css remote"},
		{"remote.test", "/nope.php", 404, "File not found.\n"},
	} {
		if got := client.Get(gateway.URL(c.path), "Host: "+c.host); got.Status != c.status || got.Body != c.body {
			t.Errorf("%s%s: got %d %q", c.host, c.path, got.Status, got.Body)
		}
	}
}
