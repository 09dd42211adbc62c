package scaffold

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// site describes the PHP application detected in a directory.
type site struct {
	Title  string
	Preset string // empty for a framework that has none
	Root   string
	Index  string
	// BasePath, HandlesMissingScript and Routes are what the application needs beyond a front controller.
	BasePath             string
	HandlesMissingScript bool
	Routes               string // entries of the routes list, as YAML
}

// layouts are tried in order. A layout matches a project that has both its marker
// and its front controller.
var layouts = []struct {
	title, preset, marker, root, index string
}{
	{"WordPress", "wordpress", "wp-login.php", ".", "index.php"},
	{"WordPress", "wordpress", "public/wp-login.php", "public", "index.php"},
	{"WordPress (Bedrock)", "wordpress", "web/wp/wp-login.php", "web", "index.php"},
	{"WordPress (Bedrock)", "wordpress", "web/app/mu-plugins", "web", "index.php"},
	{"Laravel", "laravel", "artisan", "public", "index.php"},
	{"ThinkPHP", "thinkphp", "think", "public", "index.php"},
	{"Symfony", "symfony", "bin/console", "public", "index.php"},
	{"Symfony", "symfony", "symfony.lock", "public", "index.php"},
	{"Symfony", "symfony", "bin/console", "web", "app.php"},
	{"Magento", "", "bin/magento", "pub", "index.php"},
	{"CakePHP", "", "bin/cake", "webroot", "index.php"},
	{"DokuWiki", "", "doku.php", ".", "index.php"},
	{"a PHP site", "", ".", "public", "index.php"},
	{"a PHP site", "", ".", "web", "index.php"},
	{"a PHP site", "", ".", ".", "index.php"},
}

// detectSite takes a project's directory or its document root. Symlinks are kept,
// since a deploy may point them elsewhere.
func detectSite(dir string) (site, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return site{}, err
	}
	if _, err := os.ReadDir(dir); err != nil {
		return site{}, fmt.Errorf("%w; pass the directory of a PHP site", err)
	}
	for _, match := range []func(string) (site, bool){matchLayout, matchSubdirectory, matchScripts} {
		for _, subdirectory := range []string{".", "public_html", "htdocs", "html", "httpdocs", "docroot", "www"} {
			if s, ok := match(filepath.Join(dir, subdirectory)); ok {
				s.addApplicationSettings()
				return s, nil
			}
		}
	}
	return site{}, fmt.Errorf("there is no index.php in %s or its public directory; pass the directory of a PHP site", dir)
}

func matchLayout(dir string) (site, bool) {
	for _, layout := range layouts {
		project := dir
		if filepath.Base(dir) == layout.root {
			project = filepath.Dir(dir)
		}
		root := filepath.Join(project, layout.root)
		if pathExists(filepath.Join(project, layout.marker)) && pathExists(filepath.Join(root, layout.index)) {
			return site{Title: layout.title, Preset: layout.preset, Root: root, Index: layout.index}, true
		}
	}
	return site{}, false
}

// matchSubdirectory accepts a document root whose application is one level below it, as MediaWiki is in w.
func matchSubdirectory(dir string) (site, bool) {
	if wikiDir := findSubdirectoryWith(dir, mediaWikiSettingsFile); wikiDir != "" {
		return site{Root: dir, Index: wikiDir + "/index.php"}, true
	}
	return site{}, false
}

// matchScripts accepts a site that has scripts, but no front controller.
func matchScripts(dir string) (site, bool) {
	entries, _ := os.ReadDir(dir) // a missing directory has no scripts
	hasScript := slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return filepath.Ext(entry.Name()) == ".php" })
	return site{Title: "a PHP site", Root: dir, Index: "index.php"}, hasScript
}

// findSubdirectoryWith returns the name of the first directory in dir that contains filename, or "".
func findSubdirectoryWith(dir, filename string) string {
	entries, _ := os.ReadDir(dir) // a missing directory has none
	for _, entry := range entries {
		if pathExists(filepath.Join(dir, entry.Name(), filename)) {
			return entry.Name()
		}
	}
	return ""
}

func pathExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
