package testsite

import (
	"os"
	"path/filepath"

	"gateway/internal/testutil/testenv"
)

// MediaWikiPassword is the password of the user "Admin".
const MediaWikiPassword = "correct-horse-battery"

const mediaWikiPackageDir = "/usr/share/mediawiki"

// InstallMediaWiki copies Debian's MediaWiki to /w under a new document root, installs it on a private MariaDB and
// returns the document root. serverURL is its $wgServer, and settings is PHP that is appended to LocalSettings.php.
func InstallMediaWiki(t testenv.T, serverURL, settings string) string {
	t.Helper()
	if _, err := os.Stat(mediaWikiPackageDir); err != nil {
		testenv.RequireProgram(t, "mediawiki") // skips or fails, as for a missing program
	}
	dir := testenv.CreateSite(t, map[string]string{"www/robots.txt": ""})
	StartMariaDB(t, dir)
	wikiDir := filepath.Join(dir, "www", "w")
	// -L, since the package has symbolic links to files outside its directory. Some dangle, so the exit code is ignored.
	testenv.RunCommand(t, testenv.Command{Program: "cp", Args: []string{"-RL", mediaWikiPackageDir, wikiDir}}, "")
	settingsPath := filepath.Join(wikiDir, "LocalSettings.php")
	_ = os.Remove(settingsPath) // it exists only if the machine has a wiki of its own
	testenv.MustRunCommand(t, testenv.Command{Program: "php", Args: []string{
		filepath.Join(wikiDir, "maintenance", "install.php"), "--dbtype", "mysql", "--dbserver", "localhost:" + dir + "/db.sock",
		"--dbname", "wiki", "--dbuser", "root", "--server", serverURL, "--scriptpath", "/w", "--confpath", wikiDir,
		"--skins", "Vector", "--pass", MediaWikiPassword, "Wiki", "Admin",
	}})
	testenv.WriteFile(t, settingsPath, testenv.ReadFile(t, settingsPath)+"\n$wgPingback = false;\n$wgCacheDirectory = \"$IP/cache\";\n"+settings+"\n")
	return filepath.Dir(wikiDir)
}
