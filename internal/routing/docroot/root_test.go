package docroot

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// createSite returns the real path of a directory in which each file contains its own name.
func createSite(tb testing.TB, names ...string) string {
	files := map[string]string{}
	for _, name := range names {
		files[name] = name
	}
	dir, err := filepath.EvalSymlinks(testenv.CreateSite(tb, files))
	requireNoError(tb, err)
	return dir
}

func createSampleSite(tb testing.TB) string {
	dir := createSite(tb, "index.php", "index.html", "a.php", "app.css", "sub/index.php", "sub/index.html", "docs/index.html",
		"images/logo.png", "uploads/x.jpg", "lib.php/a.js", ".env", ".git/HEAD", ".git/run.php", "sub/.htaccess",
		".well-known/security.txt", ".well-known/.secret", ".well-known-not/a.txt", "UP.PHP", "old.php.bak", "old.php~",
		"a.php7", "t.phtml", "c.inc", "tool.phar", "php.ini.txt", "sincere.include", "v1.inc/a.css")
	requireNoError(tb, os.Symlink(createSite(tb, "photo.jpg"), dir+"/storage"))
	requireNoError(tb, os.Symlink("loop", dir+"/loop"))
	requireNoError(tb, syscall.Mkfifo(dir+"/pipe.txt", 0o644))
	requireNoError(tb, syscall.Mkfifo(dir+"/pipe.php", 0o644))
	return dir
}

// describeTarget locates and resolves path, and formats the result.
func describeTarget(tb testing.TB, root *Root, path string) string {
	tb.Helper()
	var target Target
	root.Locate(&target, []byte(path))
	requireNoError(tb, root.Resolve(&target))
	switch target.Kind {
	case File:
		return "file " + strings.TrimPrefix(string(target.Filename), root.dir)
	case Script:
		return strings.TrimSpace(string(target.ScriptName) + " " + string(target.PathInfo))
	default:
		return target.Kind.String()
	}
}

func assertTargets(t *testing.T, upstream *config.Upstream, expectedByPath map[string]string) {
	t.Helper()
	root := New(upstream)
	for path, expected := range expectedByPath {
		if actual := describeTarget(t, root, path); actual != expected {
			t.Errorf("%.60q resolves to %q, expected %q", path, actual, expected)
		}
	}
}

func TestScripts(t *testing.T) {
	assertTargets(t, &config.Upstream{PHP: true, Root: createSampleSite(t)}, map[string]string{
		"/":                             "/index.php",
		"/pretty/url":                   "/index.php",
		"/pretty/url/":                  "/index.php",
		"/tag/.net":                     "/index.php",
		"/.well-known/tag/.net/2":       "/index.php",
		"/tag/.net/a.php":               "not found",
		"/company/acme.inc":             "/index.php",
		"/" + strings.Repeat("a", 5000): "/index.php",
		"/a.php":                        "/a.php",
		"/a.php/":                       "/a.php /",
		"/a.php/x/y":                    "/a.php /x/y",
		"/a.php/x.php/y":                "/a.php /x.php/y",
		"/a.php/123/lib/a.min.js":       "/a.php /123/lib/a.min.js",
		"/a.php/dav/.profile":           "/a.php /dav/.profile",
		"/nope.php":                     "not found",
		"/uploads/x.jpg/y.php":          "not found",
		"/lib.php/a.js":                 "file /lib.php/a.js",
		"/pipe.php":                     "not found",
		"/.git/run.php":                 "not found",
	})
}

func TestDirectories(t *testing.T) {
	assertTargets(t, &config.Upstream{PHP: true, Root: createSampleSite(t)}, map[string]string{
		"/sub/":    "/sub/index.php",
		"/sub":     "add slash",
		"/docs/":   "file /docs/index.html",
		"/docs":    "add slash",
		"/images/": "/index.php",
		"/images":  "/index.php",
	})
}

func TestFiles(t *testing.T) {
	assertTargets(t, &config.Upstream{PHP: true, Root: createSampleSite(t)}, map[string]string{
		"/app.css":                  "file /app.css",
		"/storage/photo.jpg":        "file /storage/photo.jpg",
		"/.well-known/security.txt": "file /.well-known/security.txt",
		"/php.ini.txt":              "file /php.ini.txt",
		"/sincere.include":          "file /sincere.include",
		"/v1.inc/a.css":             "file /v1.inc/a.css",
		"/.well-known/webfinger":    "/index.php",
		"/app.css/":                 "/index.php",
		"/pipe.txt":                 "/index.php",
		"/loop":                     "/index.php",
	})
}

var forbiddenPaths = []string{
	"/.env", "/.missing", "/.git/HEAD", "/.git/", "/sub/.htaccess", "/sub/.missing", "/.well-known/.secret", "/.well-known-not/a.txt",
	"/UP.PHP", "/old.php.bak", "/old.php~", "/a.php7", "/t.phtml", "/c.inc", "/tool.phar",
	"/a.php\x00.css", "/sub/../app.css", "app.css", "",
}

func TestForbiddenFiles(t *testing.T) {
	dir := createSampleSite(t)
	for _, path := range forbiddenPaths {
		assertTargets(t, &config.Upstream{PHP: true, Root: dir}, map[string]string{path: "not found"})
		assertTargets(t, &config.Upstream{Root: dir}, map[string]string{path: "none"})
	}
}

func TestIndexAndPathInfo(t *testing.T) {
	assertTargets(t, &config.Upstream{PHP: true, Root: createSampleSite(t), Index: "a.php", PathInfo: true}, map[string]string{
		"/":           "/index.php",
		"/user/login": "/a.php /user/login",
		"/app.css":    "file /app.css",
		"/sub/":       "/sub/index.php",
	})
}

func TestSiteWithNoFrontController(t *testing.T) {
	assertTargets(t, &config.Upstream{PHP: true, Root: createSite(t, "index.html", "form.php")}, map[string]string{
		"/":          "file /index.html",
		"/form.php":  "/form.php",
		"/index.php": "not found",
		"/pretty":    "not found",
	})
}

func TestHTTPUpstreamLocatesOnlyStaticFiles(t *testing.T) {
	assertTargets(t, &config.Upstream{Root: createSampleSite(t)}, map[string]string{
		"/app.css": "file /app.css",
		"/":        "none", "/a.php": "none", "/sub": "none", "/docs/": "none", "/missing.css": "none",
	})
	assertTargets(t, &config.Upstream{}, map[string]string{"/etc/passwd": "none"})
}

func TestLocateInternal(t *testing.T) {
	root := New(&config.Upstream{PHP: true, Root: createSampleSite(t)})
	var target Target
	if root.LocateInternal(&target, []byte("/storage/photo.jpg")); target.Kind != File || !target.Internal {
		t.Errorf("got %v, internal %v", target.Kind, target.Internal)
	}
	for _, path := range append([]string{"/", "/a.php", "/docs/", "/missing"}, forbiddenPaths...) {
		if root.LocateInternal(&target, []byte(path)); target.Kind != NotFound {
			t.Errorf("%q: got %v", path, target.Kind)
		}
	}
}

func assertDocumentRoot(t *testing.T, root *Root, documentRoot string) {
	t.Helper()
	var target Target
	root.Locate(&target, []byte("/"))
	requireNoError(t, root.Resolve(&target))
	if string(target.DocumentRoot) != documentRoot || string(target.ScriptFilename) != documentRoot+"/index.php" {
		t.Errorf("got %v %q in %q, expected index.php in %q", target.Kind, target.ScriptFilename, target.DocumentRoot, documentRoot)
	}
}

func TestPHPRoot(t *testing.T) {
	shared := &config.Upstream{PHP: true, Root: createSampleSite(t), PHPRoot: "/app"}
	assertDocumentRoot(t, New(shared), "/app")
	assertTargets(t, shared, map[string]string{"/nope.php": "not found", "/app.css": "file /app.css"})

	remote := &config.Upstream{PHP: true, PHPRoot: "/app"}
	assertDocumentRoot(t, New(remote), "/app")
	assertTargets(t, remote, map[string]string{"/any.php/x": "/any.php /x", "/etc/passwd": "/index.php", "/.env": "not found"})
}

func replaceSymlink(t *testing.T, link, target string) {
	t.Helper()
	requireNoError(t, os.Symlink(target, link+".new"))
	requireNoError(t, os.Rename(link+".new", link))
}

func TestSymlinkedRootFollowsEachDeploy(t *testing.T) {
	dir := createSite(t, "1/public/index.php", "2/public/other.php")
	requireNoError(t, os.Link(dir+"/1/public/index.php", dir+"/2/public/index.php")) // as rsync --link-dest leaves it
	root := New(&config.Upstream{PHP: true, Root: dir + "/current/public"})
	if actual := describeTarget(t, root, "/"); actual != "not found" {
		t.Errorf("before the first deploy: %s", actual)
	}
	for _, release := range []string{"1", "2", "2", "1"} {
		replaceSymlink(t, dir+"/current", release)
		assertDocumentRoot(t, root, dir+"/"+release+"/public")
	}
	requireNoError(t, os.Rename(dir+"/1", dir+"/3"))
	replaceSymlink(t, dir+"/current", "3")
	assertDocumentRoot(t, root, dir+"/3/public")
}

func TestRootDirectoryMayBecomeASymlink(t *testing.T) {
	dir := createSite(t, "www/index.php")
	synctest.Test(t, func(t *testing.T) {
		root := New(&config.Upstream{PHP: true, Root: dir + "/www"})
		assertDocumentRoot(t, root, dir+"/www")
		requireNoError(t, os.Rename(dir+"/www", dir+"/1"))
		replaceSymlink(t, dir+"/www", "1")
		time.Sleep(symlinkRecheckInterval)
		assertDocumentRoot(t, root, dir+"/1")
	})
}

func TestOpenFailsIfNoLongerARegularFile(t *testing.T) {
	dir := createSampleSite(t)
	var target Target
	New(&config.Upstream{Root: dir}).Locate(&target, []byte("/app.css"))
	requireNoError(t, os.Rename(dir+"/pipe.txt", dir+"/app.css"))
	if _, _, err := target.Open(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

var typicalPaths = map[string]string{"home": "/", "script": "/a.php/x", "pretty": "/2024/hello/", "file": "/app.css", "directory": "/sub/"}

func FuzzLocate(f *testing.F) {
	dir := createSampleSite(f)
	root := New(&config.Upstream{PHP: true, Root: dir})
	for _, path := range append([]string{"/", "/a.php/x", "/app.css", "/sub/", "/docs/"}, forbiddenPaths...) {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, requested string) {
		actual := describeTarget(t, root, requested)
		name, isFile := strings.CutPrefix(actual, "file ")
		if !isFile {
			if name, _, _ = strings.Cut(actual, " "); strings.HasPrefix(name, "/") && path.Ext(name) != ".php" {
				t.Errorf("%q runs %s", requested, name)
			}
			return
		}
		public := []string{".html", ".css", ".png", ".jpg", ".js", ".txt", ".include"}
		hidden := strings.Contains(strings.ReplaceAll(name, "/.well-known/", "/"), "/.")
		if hidden || !slices.Contains(public, path.Ext(name)) {
			t.Errorf("%q sends %s", requested, name)
		}
	})
}

func BenchmarkLocate(b *testing.B) {
	root := New(&config.Upstream{PHP: true, Root: createSampleSite(b)})
	for name, path := range typicalPaths {
		b.Run(name, func(b *testing.B) {
			var target Target
			requested := []byte(path)
			b.ReportAllocs()
			for b.Loop() {
				root.Locate(&target, requested)
			}
		})
	}
}
