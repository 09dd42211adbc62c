package testsite

import (
	_ "embed"
	"os"
	"path/filepath"
	"strings"

	"gateway/internal/testutil/testenv"
)

// AdminPassword is the password of the user "admin" in DokuWiki and phpMyAdmin.
const AdminPassword = "correct-horse-staple"

//go:embed wordpress/network.php
var wordpressNetworkScript string

// copyPackage copies Debian's /usr/share/NAME into a new directory, and returns the copy.
func copyPackage(t testenv.T, name string) string {
	t.Helper()
	source, root := "/usr/share/"+name, filepath.Join(testenv.CreateTempDir(t), name)
	if _, err := os.Stat(source); err != nil {
		testenv.RequireProgram(t, name) // skips or fails, as for a missing program
	}
	copyResolvingLinks(t, source, root)
	return root
}

// copyResolvingLinks ignores errors, since Debian's packages have dangling links, and files that only their user may read.
func copyResolvingLinks(t testenv.T, source, target string) {
	t.Helper()
	testenv.RunCommand(t, testenv.Command{Program: "cp", Args: []string{"-RL", source, target}}, "")
}

// InstallWordPressNetwork installs a subdirectory network on host, with a second site at /shop/, and returns its document root.
func InstallWordPressNetwork(t testenv.T, host string) string {
	t.Helper()
	root := InstallWordPress(t)
	script := filepath.Join(filepath.Dir(root), "network.php")
	testenv.WriteFile(t, script, wordpressNetworkScript)
	for range 2 {
		testenv.MustRunCommand(t, testenv.Command{Program: "php", Args: []string{script, root, host}})
	}
	return root
}

// InstallDokuWiki installs a closed DokuWiki with conf and data under its document root, as in
// the upstream archive, and returns that root.
func InstallDokuWiki(t testenv.T) string {
	t.Helper()
	root := copyPackage(t, "dokuwiki")
	copyResolvingLinks(t, "/etc/dokuwiki", root+"/conf")
	hash := testenv.RunCommand(t, testenv.Command{Program: "php", Args: []string{"-r", "echo password_hash($argv[1], PASSWORD_BCRYPT);", AdminPassword}}, "")
	for name, content := range map[string]string{
		"inc/preload.php":     "<?php", // Debian's points at /etc
		"conf/local.php":      "<?php $conf = ['useacl' => 1, 'superuser' => '@admin', 'savedir' => DOKU_INC . 'data', 'updatecheck' => 0] + $conf;",
		"conf/acl.auth.php":   "* @ALL 0\n* @user 8\n",
		"conf/users.auth.php": "admin:" + hash.Stdout + ":Admin:admin@example.test:admin,user\n",
		"data/.htaccess":      testenv.ReadFile(t, root+"/inc/.htaccess"), // Debian's equal file is in a private directory
	} {
		testenv.WriteFile(t, filepath.Join(root, name), content)
	}
	for name := range strings.FieldsSeq("attic cache index locks log media media_attic media_meta meta pages tmp") {
		testenv.WriteFile(t, filepath.Join(root, "data", name, "_dummy"), "")
	}
	return root
}

// InstallPHPMyAdmin installs phpMyAdmin on a private MariaDB, and returns its document root.
func InstallPHPMyAdmin(t testenv.T) string {
	t.Helper()
	root := copyPackage(t, "phpmyadmin")
	StartMariaDB(t, filepath.Dir(root))
	vendorConfig := root + "/libraries/vendor_config.php"
	testenv.WriteFile(t, vendorConfig, strings.NewReplacer(
		"'/etc/phpmyadmin/config.inc.php'", "ROOT_PATH . 'config.inc.php'", "'/var/lib/phpmyadmin/tmp/'", "ROOT_PATH . 'tmp/'",
	).Replace(testenv.ReadFile(t, vendorConfig)))
	testenv.WriteFile(t, root+"/config.inc.php", `<?php
$cfg['blowfish_secret'] = str_repeat('k', 32);
$cfg['VersionCheck'] = false;
$cfg['Servers'][1] = ['auth_type' => 'cookie', 'host' => 'localhost', 'socket' => dirname(__DIR__) . '/db.sock'];`)
	return root
}
