package fpmconfig

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

func formatPools(pools []Pool, err error) string {
	if err != nil {
		return err.Error()
	}
	var lines []string
	for _, p := range pools {
		line := fmt.Sprintf("%s %s %d", p.Name, p.FormatDialAddress(), p.MaxChildren)
		for _, err := range []error{p.ListenErr, p.MaxChildrenErr} {
			if err != nil {
				line += ": " + err.Error()
			}
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func TestRead(t *testing.T) {
	t.Setenv("TEST_CHILDREN", "12")
	directory := testenv.CreateSite(t, map[string]string{
		"prefix.conf":              "[shop]\nprefix = /srv/$pool # comment\nlisten = fpm.sock\npm.max_children = 10\n",
		"relative.conf":            "[relative]\nlisten = fpm.sock\npm.max_children = many\n",
		"typed.conf":               "\uFEFF[Typed] ; first\r\n\tLISTEN='/run/a;b.sock' ; quoted\r\n; pm.max_children = 1\r\n[typed]\r\npm.max_children = \"3\"",
		"variables.conf":           "[set]\nlisten = [::]:1\npm.max_children = ${TEST_CHILDREN}\n[unset]\nlisten = 2\npm.max_children = ${TEST_UNSET:-4}\n",
		"loop/a.conf":              "include = *.conf\n",
		"split/a.conf":             "[www]\nlisten = 9000\n[other]\nlisten = 9001\npm.max_children = 1\n",
		"split/www.conf":           "[www]\npm.max_children = 5\n[global]\nlisten = 1\n",
		"usr/etc/php-fpm.conf":     "[global]\ninclude=etc/fpm.d/*.conf\n",
		"usr/etc/fpm.d/www.conf":   "[www]\nlisten = 10.0.0.1:9000\npm.max_children = 5\n",
		"usr/etc/fpm.d/zz.conf":    "[www]\npm.max_children = 50\n",
		"usr/etc/fpm.d/zzz.backup": "[www]\npm.max_children = 1\n",
	})
	for path, expected := range map[string]string{
		"prefix.conf": "shop unix:/srv/shop/fpm.sock 10",
		"relative.conf": `relative  0: listen of pool "relative" is the relative path "fpm.sock", and its prefix is not a known absolute path: ` +
			`pm.max_children of pool "relative" is "many", not a number from 1 to 100000`,
		"typed.conf": "Typed unix:/run/a;b.sock 3",
		"variables.conf": "set 127.0.0.1:1 12\n" +
			`unset 127.0.0.1:2 0: pm.max_children of pool "unset" uses ${TEST_UNSET}, which is not set in the gateway's environment`,
		"loop":                   directory + "/loop/a.conf: includes are nested more than 5 deep; check whether a file includes itself",
		"split":                  "www 127.0.0.1:9000 5\nother 127.0.0.1:9001 1",
		"split/www.conf":         "www 127.0.0.1:9000 5",
		"usr/etc/php-fpm.conf":   "www 10.0.0.1:9000 50",
		"usr/etc/fpm.d/www.conf": "www 10.0.0.1:9000 50",
	} {
		if actual := formatPools(Read(directory + "/" + path)); actual != expected {
			t.Errorf("%s:\nactual   %s\nexpected %s", path, actual, expected)
		}
	}
}

func TestFindPool(t *testing.T) {
	run := testenv.CreateSite(t, map[string]string{"8.sock": ""})
	if err := os.Symlink("8.sock", run+"/default.sock"); err != nil {
		t.Fatal(err)
	}
	inventory := ReadInventory([]string{testenv.CreateSite(t, map[string]string{"a.conf": "[a]\nlisten = " + run + "/8.sock\npm.max_children = 1\n" +
		"[b]\nlisten = 9002\npm.max_children = 2\n[c]\nlisten = 127.0.0.1:9003\npm.max_children = 3\n"})})
	for server, expected := range map[string]int{
		"unix " + run + "/8.sock": 1, "unix " + run + "/default.sock": 1, "unix " + run + "/7.sock": 0,
		"tcp [::1]:9002": 2, "tcp localhost:9003": 3, "tcp 127.0.0.2:9003": 0, "tcp 203.0.113.1:9002": 0, "tcp php:9002": 0,
	} {
		network, address, _ := strings.Cut(server, " ")
		if actual, err := inventory.FindPool(network, address); actual.MaxChildren != expected || (err != nil) != (expected == 0) {
			t.Errorf("%s: actual %d, %v; expected %d", server, actual.MaxChildren, err, expected)
		}
	}
}

func TestRunningPoolIsDiscovered(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("process titles are read from /proc")
	}
	fpm := testenv.StartPHPFPM(t, testenv.PHPOptions{TCP: true, Workers: 3})
	if actual, err := Discover().FindPool("tcp", fpm.Addr); actual.MaxChildren != 3 {
		t.Errorf("actual %d, %v", actual.MaxChildren, err)
	}
}

func FuzzParseText(f *testing.F) {
	f.Add("[www]\nprefix = /run\nlisten = '$pool.sock' ; x\nlisten.group = web\npm.max_children = ${N}\n[b]\nlisten = *:9000\ninclude = a")
	f.Fuzz(func(t *testing.T, text string) {
		var p parser
		if err := p.parseText("www.conf", text, func(string) error { return nil }); err != nil {
			t.Fatal(err)
		}
		isSeen := map[string]bool{}
		for _, pool := range p.buildPools() {
			if isSeen[pool.Name] || strings.ContainsAny(pool.Name+pool.Address+pool.Group, "\r\n") ||
				(pool.Address == "") != (pool.ListenErr != nil) || (pool.MaxChildren == 0) != (pool.MaxChildrenErr != nil) {
				t.Errorf("pool %+v is repeated, spans lines or is inconsistent", pool)
			}
			isSeen[pool.Name] = true
		}
	})
}
