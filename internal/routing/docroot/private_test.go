package docroot

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"gateway/internal/config"
)

func TestPrivateFilesAndOrdinaryDownloads(t *testing.T) {
	private := strings.Fields(`debug.log app.log.1 app.log.2.gz app.log-20260101 error_log backup.sql DB.SQL.GZ db.sql.tar.gz site.sqlite3 a.db-wal
		wp-config.old wp-config.txt index.html~ #notes.txt# a.css.bak a.orig backup.zip backup-2026-01-01.tar.gz site_backup.tgz server.key a.p12
		id_rsa php.ini nginx.conf prod.env composer.json composer.lock package.json yarn.lock Dockerfile docker-compose.prod.yml phpunit.xml.dist
		web.config lib.php/debug.log .well-known/error_log .well-known/dump.sql .well-known/acme-challenge/account.key`)
	source := strings.Fields("a.php.txt a.php.zip a.php.html db.inc.bak db.inc.txt db.inc~ db.inc.1 a.php_old a.inc.php5")
	public := strings.Fields(`Acme.Inc.pdf Acme.Inc.zip jquery.inc.js mode.php.min.js changelog.txt log.png the.old.man.epub sql.js key.svg
		tool-1.2.3.tar.gz backup-tool-1.0.zip sitemap.xml.gz manifest.json openapi.yaml data.csv ca.crt setup.exe video.h264 2026 lib.php/a.json
		.well-known/appspecific/public-key.pem .well-known/acme-challenge/Zm9v_db-2026 .well-known/autoconfig/mail/config-v1.1.xml`)
	dir := createSite(t, append(append(append([]string{"index.php"}, private...), source...), public...)...)
	root, exposingRoot := New(&config.Upstream{PHP: true, Root: dir}), New(&config.Upstream{PHP: true, Root: dir, Expose: []string{"/*"}})
	var target Target
	for _, name := range private {
		if root.Locate(&target, []byte("/"+name)); !errors.Is(root.Resolve(&target), errPrivate) || target.Kind != NotFound {
			t.Errorf("%s is %v, expected a private file", name, target.Kind)
		}
		if root.LocateInternal(&target, []byte("/"+name)); target.Kind != File || describeTarget(t, exposingRoot, "/"+name) != "file /"+name {
			t.Errorf("%s is not served by both X-Accel-Redirect and expose", name)
		}
	}
	for _, name := range source {
		if actual := describeTarget(t, exposingRoot, "/"+name); actual != "not found" {
			t.Errorf("expose serves PHP source: %s", actual)
		}
	}
	for _, name := range public {
		if actual := describeTarget(t, root, "/"+name); actual != "file /"+name {
			t.Errorf("%s is %s, expected a file", name, actual)
		}
	}
	if actual := describeTarget(t, root, "/articles/dump.sql"); actual != "/index.php" {
		t.Errorf("a pretty URL with a private name is %s", actual)
	}
}

func TestBasePath(t *testing.T) {
	assertTargets(t, &config.Upstream{PHP: true, Root: createSampleSite(t), BasePath: "/tool", PathInfo: true}, map[string]string{
		"/tool": "add slash", "/tool/": "/tool/index.php", "/tool/a.php/x": "/tool/a.php /x", "/tool/sub/": "/tool/sub/index.php",
		"/tool/pretty": "/tool/index.php /pretty", "/tool/app.css": "file /app.css", "/tool/.env": "not found",
		"/": "not found", "/a.php": "not found", "/toolapp.css": "not found",
	})
}

func TestFrontControllerHandlesRootWithoutIndexScript(t *testing.T) {
	assertTargets(t, &config.Upstream{PHP: true, Root: createSite(t, "app.php", "index.html"), Index: "app.php"}, map[string]string{"/": "/app.php"})
}

// TestUnsearchableDirectory runs itself again as an unprivileged user if necessary, since root may search any directory.
func TestUnsearchableDirectory(t *testing.T) {
	if os.Geteuid() == 0 {
		command := exec.Command("/proc/self/exe", "-test.run=^TestUnsearchableDirectory$")
		command.Dir, command.Env = "/", []string{}
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	dir := createSite(t, "index.php", "closed/a.css")
	requireNoError(t, os.Chmod(dir+"/closed", 0))
	defer func() { requireNoError(t, os.Chmod(dir+"/closed", 0o755)) }()
	root := New(&config.Upstream{PHP: true, Root: dir})
	for _, path := range []string{"/closed/a.css", "/closed/"} {
		var target Target
		root.Locate(&target, []byte(path))
		if err := root.Resolve(&target); target.Kind != Forbidden || !errors.Is(err, fs.ErrPermission) {
			t.Errorf("%s: actual %v and %v", path, target.Kind, err)
		}
	}
}
