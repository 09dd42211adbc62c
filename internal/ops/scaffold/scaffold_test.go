package scaffold

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"gateway/internal/backend/fpmconfig"
	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

func createProject(t *testing.T, files ...string) string {
	t.Helper()
	contents := map[string]string{}
	for _, name := range files {
		contents[name] = ""
	}
	return testenv.CreateSite(t, contents)
}

func mustParseConfig(t *testing.T, text string) *config.Config {
	t.Helper()
	c, err := config.Parse("init.yaml", []byte(text), "/")
	if err != nil || len(c.Warnings) > 0 {
		t.Fatalf("%s\ngave %v, %+v", text, err, c)
	}
	return c
}

func TestEachLayoutGivesAConfigThatLoads(t *testing.T) {
	poolFile := testenv.CreateSite(t, map[string]string{"www.conf": "[www]\nlisten = /run/a.sock\npm.max_children = 7\n"}) + "/www.conf"
	for _, c := range []struct{ files, given, preset, root, index string }{
		{"wp-login.php index.php", ".", "wordpress", ".", "index.php"},
		{"public_html/wp-login.php public_html/index.php", ".", "wordpress", "public_html", "index.php"},
		{"public/wp-login.php public/index.php", ".", "wordpress", "public", "index.php"},
		{"web/wp/wp-login.php web/index.php", ".", "wordpress", "web", "index.php"},
		{"web/wp/wp-login.php web/index.php", "web", "wordpress", "web", "index.php"},
		{"w/LocalSettings.php w/index.php", ".", "", ".", "w/index.php"},
		{"bin/magento pub/index.php", ".", "", "pub", "index.php"},
		{"bin/cake index.php webroot/index.php", ".", "", "webroot", "index.php"},
		{"index.html contact.php", ".", "", ".", "index.php"},
		{"deploy.php htdocs/index.php", ".", "", "htdocs", "index.php"},
		{"artisan public/index.php", ".", "laravel", "public", "index.php"},
		{"artisan public/index.php", "public", "laravel", "public", "index.php"},
		{"bin/console public/index.php", ".", "symfony", "public", "index.php"},
		{"bin/console web/app.php", ".", "symfony", "web", "app.php"},
		{"think public/index.php", ".", "thinkphp", "public", "index.php"},
		{"index.php public/index.php", ".", "", "public", "index.php"},
		{"index.php", ".", "", ".", "index.php"},
	} {
		dir := createProject(t, strings.Fields(c.files)...)
		var text strings.Builder
		if err := Write(&text, Options{Dir: filepath.Join(dir, c.given), PoolFile: poolFile, Listen: ":8080"}); err != nil {
			t.Fatal(err)
		}
		loaded := mustParseConfig(t, text.String())
		u, route := loaded.Upstreams[0], loaded.Routes[len(loaded.Routes)-1]
		actual := fmt.Sprintln(route.Preset, u.Root, u.Index, u.Servers, u.Workers)
		if expected := fmt.Sprintln(c.preset, filepath.Join(dir, c.root), c.index, "[unix:/run/a.sock] 7"); actual != expected {
			t.Errorf("%s: got %sexpected %s", c.files, actual, expected)
		}
	}
}

func TestSpecialCharactersInRootAndNoPool(t *testing.T) {
	for _, name := range []string{`a "b" #c: ${D} é`, "line\nbreak", "colon:"} {
		root := filepath.Join(createProject(t, name+"/index.php"), name)
		var text strings.Builder
		if err := renderConfig(&text, "[::1]:80", site{Root: root, Index: "index.php"}, nil); err != nil {
			t.Fatal(err)
		}
		if actual := mustParseConfig(t, text.String()).Upstreams[0].Root; actual != root || !strings.Contains(text.String(), "No PHP-FPM pool was found") {
			t.Errorf("root is %q in\n%s", actual, &text)
		}
	}
}

func TestSymlinkedReleaseIsKept(t *testing.T) {
	dir := createProject(t, "1/artisan", "1/public/index.php")
	if err := os.Symlink("1", dir+"/current"); err != nil {
		t.Fatal(err)
	}
	if s, err := detectSite(dir + "/current"); err != nil || s.Root != dir+"/current/public" {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestInvalidInputIsReported(t *testing.T) {
	dir := createProject(t, "site/index.php", "empty.conf")
	for options, expected := range map[Options]string{
		{Dir: dir}:             "there is no index.php in " + dir + " or its public directory; pass the directory of a PHP site",
		{Dir: dir + "/absent"}: "open " + dir + "/absent: no such file or directory; pass the directory of a PHP site",
		{Dir: dir + "/site", PoolFile: dir + "/empty.conf"}: dir + "/empty.conf has no pool with a listen line; pass a file from PHP-FPM's pool.d",
	} {
		if err := Write(&strings.Builder{}, options); fmt.Sprint(err) != expected {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func TestPoolsAreReadAndRanked(t *testing.T) {
	root := createProject(t, "running.sock")
	etc := testenv.CreateSite(t, map[string]string{
		"7.4/own.conf": "[own]\nuser = " + getOwnerName(root) + "\nlisten = \"/run/$pool.sock\" ; quoted\nlisten.group = web\n",
		"8.1/www.conf": "[running]\r\nlisten=" + root + "/running.sock\r\n;pm.max_children = 9\r\n",
		"8.2/www.conf": "[global]\npid = x\n[www]\nlisten = /run/old.sock\nlisten.group = web\npm.max_children = 5\n",
		"8.2/zz.conf":  "[www]\nlisten = 9000\n[v6]\nlisten = [::]:9001\n[unknown]\nlisten = ${SOCKET}\n",
	})
	var actual []string
	var pools []pool
	for _, p := range fpmconfig.ReadInventory(fpmconfig.FindDirectories([]string{etc + "/*"})).Pools {
		pools = append(pools, pool{Pool: p})
	}
	for _, p := range rankPools(pools, root) {
		actual = append(actual, fmt.Sprintf("%s %s %d %s", p.Name, p.FormatDialAddress(), p.MaxChildren, p.Group))
	}
	expected := []string{"own unix:/run/own.sock 0 web", "running unix:" + root + "/running.sock 0 ", "www 127.0.0.1:9000 5 ", "v6 127.0.0.1:9001 0 "}
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("got  %q\nexpected %q", actual, expected)
	}
}

func TestUnsetVariableInPoolIsNamed(t *testing.T) {
	dir := testenv.CreateSite(t, map[string]string{
		"index.php": "", "size.conf": "[a]\nlisten = 9000\npm.max_children = ${TEST_UNSET}", "listen.conf": "[b]\nlisten = ${TEST_UNSET}",
	})
	var text strings.Builder
	if err := Write(&text, Options{Dir: dir, PoolFile: dir + "/size.conf", Listen: ":80"}); err != nil || !strings.Contains(text.String(), "uses ${TEST_UNSET}") {
		t.Errorf("actual %v with\n%s", err, &text)
	}
	mustParseConfig(t, text.String())
	if err := Write(&text, Options{Dir: dir, PoolFile: dir + "/listen.conf"}); !strings.Contains(fmt.Sprint(err), "uses ${TEST_UNSET}") {
		t.Errorf("actual %v", err)
	}
}
