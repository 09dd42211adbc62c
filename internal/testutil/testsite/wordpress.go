package testsite

import (
	_ "embed"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"gateway/internal/testutil/testenv"
)

// WordPressPassword is the password of the user "admin".
const WordPressPassword = "correct-horse"

const wordpressPackageDir = "/usr/share/wordpress"

var (
	//go:embed wordpress/wp-config.php
	wordpressConfig string
	//go:embed wordpress/install.php
	wordpressInstallScript string
)

// WordPress is a new WordPress installation behind the config that `gateway init` prints for it.
type WordPress struct {
	*testenv.GatewayProcess
	Root        string // the document root
	HTTPSOrigin string // https://127.0.0.1:PORT, with a certificate from a test authority
}

// StartWordPress starts MariaDB, PHP-FPM and the gateway. It appends routes, which are entries of
// the `routes` list, and a TLS listener to the generated config.
func StartWordPress(t testenv.T, routes string) WordPress {
	t.Helper()
	root := InstallWordPress(t)
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{})
	generated := testenv.RunGateway(t, "init", root, "--pool", filepath.Join(php.Dir, "php-fpm.conf"), "--listen", testenv.ReserveAddr(t))
	if generated.ExitCode != 0 {
		t.Fatalf("gateway init: %s", generated.Stderr)
	}
	cert, key := testenv.NewAuthority(t).Issue("127.0.0.1").Write(t, filepath.Join(testenv.CreateTempDir(t), "site"))
	addr := testenv.ReserveAddr(t)
	tls := fmt.Sprintf("tls: {listen: %s, certificates: {cert: %s, key: %s}}\n", addr, cert, key)
	gateway := testenv.StartGateway(t, generated.Stdout+routes+tls)
	if checked := gateway.RunCommand("check"); checked.ExitCode != 0 || checked.Stderr != "" {
		t.Fatalf("gateway check: %s", checked.Stderr)
	}
	return WordPress{gateway, root, "https://" + addr}
}

// InstallWordPress copies Debian's WordPress, installs it on a private MariaDB and returns its document root.
func InstallWordPress(t testenv.T) string {
	t.Helper()
	dir := testenv.CreateSite(t, map[string]string{"install.php": wordpressInstallScript})
	StartMariaDB(t, dir)
	if _, err := os.Stat(wordpressPackageDir); err != nil {
		testenv.RequireProgram(t, "wordpress") // skips or fails, as for a missing program
	}
	root := filepath.Join(dir, "www")
	// -L, since the package has symbolic links to files outside its directory.
	testenv.MustRunCommand(t, testenv.Command{Program: "cp", Args: []string{"-RL", wordpressPackageDir, root}})
	testenv.WriteFile(t, filepath.Join(root, "wp-config.php"), wordpressConfig)
	testenv.MustRunCommand(t, testenv.Command{Program: "php", Args: []string{filepath.Join(dir, "install.php"), dir, WordPressPassword}})
	return root
}

// StartMariaDB starts an empty MariaDB that listens only on db.sock in dir and requires no password.
func StartMariaDB(t testenv.T, dir string) {
	t.Helper()
	currentUser, err := user.Current()
	if err != nil {
		t.Fatalf("looking up the current user: %v", err)
	}
	testenv.StartProcess(t, testenv.Command{
		Program: "mariadbd",
		Args: []string{
			"--no-defaults", "--user=" + currentUser.Username, "--datadir=" + testenv.CreateTempDir(t), "--tmpdir=" + dir,
			"--socket=" + dir + "/db.sock", "--skip-networking", "--skip-grant-tables",
			"--innodb-buffer-pool-size=32M", "--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0",
		},
		Ready: func(output string) bool { return strings.Contains(output, "ready for connections") },
	})
}
