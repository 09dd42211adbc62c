package apachetest

import (
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

// mirrorApplication collects the .htaccess files under source as if it were installed at prefix, and the
// paths of a sample of its files: all at the top level, and one of each extension in the directories below.
func mirrorApplication(t *testing.T, contents map[string]string, source, prefix string, depth int) (paths []string) {
	entries, err := os.ReadDir(source)
	if err != nil {
		t.Fatal(err)
	}
	seenExtensions, directoryCount := map[string]bool{}, 0
	for _, entry := range entries {
		filename, name := filepath.Join(source, entry.Name()), path.Join(prefix, entry.Name())
		info, err := os.Stat(filename)
		switch {
		case err != nil: // Debian ships dangling symbolic links.
		case info.IsDir():
			if directoryCount++; depth < 3 && (depth == 0 || directoryCount <= 2) || containsHtaccess(filename) {
				paths = append(paths, mirrorApplication(t, contents, filename, name, depth+1)...)
			}
		case entry.Name() == ".htaccess":
			contents[name] = testenv.ReadFile(t, filename)
		case depth == 0 || !seenExtensions[path.Ext(name)]:
			seenExtensions[path.Ext(name)], paths = true, append(paths, name)
		}
	}
	return append(paths, path.Join(prefix, "upload.php"), path.Join(prefix, "upload.png"))
}

func containsHtaccess(directory string) bool {
	direct, _ := filepath.Glob(filepath.Join(directory, ".htaccess"))
	nested, _ := filepath.Glob(filepath.Join(directory, "*", ".htaccess"))
	return len(direct)+len(nested) > 0
}

// compareApplication requests every path, its directory with and without a slash, a missing sibling, and targets.
func compareApplication(t *testing.T, contents map[string]string, paths []string, targets ...string) *serverPair {
	pair, seen := startServerPair(t, createTree(t, contents, paths...)), map[string]bool{}
	for _, name := range paths {
		directory := strings.TrimSuffix(path.Dir(name), "/")
		for _, variant := range []string{name, directory + "/", path.Dir(name), directory + "/missing", directory + "/missing.php", directory + "/.htaccess"} {
			if !seen[variant] {
				seen[variant], targets = true, append(targets, (&url.URL{Path: variant}).String())
			}
		}
	}
	for _, target := range targets {
		pair.compareResponses(request{target: target})
	}
	return pair
}

var commentedRewrite = regexp.MustCompile(`(?m)^#(Rewrite|</?IfModule)`)

func TestWordPressMatchesApache(t *testing.T) {
	// Debian's file has the rules for a single site, and then those for a network, as comments.
	shipped := testenv.ReadFile(t, "/etc/wordpress/htaccess")
	single, network, _ := strings.Cut(commentedRewrite.ReplaceAllString(shipped, "$1"), "</IfModule>")
	for name, rules := range map[string]string{"as shipped": shipped, "single site": single + "</IfModule>", "network": network} {
		t.Run(name, func(t *testing.T) {
			contents := map[string]string{}
			paths := mirrorApplication(t, contents, "/usr/share/wordpress", "/", 0)
			contents["/.htaccess"] = rules
			pair := compareApplication(t, contents, append(paths, "/wp-includes/ms-files.php", "/wp-content/plugins/akismet/_inc/akismet.css"),
				"/2026/01/hello-world/?replytocom=1", "/wp-json/wp/v2/posts", "/index.php/wp-json/", "/files/2026/a.png", "/caf%C3%A9/", "/wp-admin?page=1")
			expectCount(t, pair, "identical, status 403")
		})
	}
}

func TestDokuWikiMatchesApache(t *testing.T) {
	shipped := testenv.ReadFile(t, "/usr/share/dokuwiki/.htaccess.dist")
	withRewrites := strings.Replace(commentedRewrite.ReplaceAllString(shipped, "$1"), "RewriteBase /dokuwiki", "RewriteBase /", 1)
	for name, rules := range map[string]string{"as shipped": shipped, "with rewrites": withRewrites} {
		t.Run(name, func(t *testing.T) {
			// The installed data and conf directories are not readable by all users. Their files equal those of bin and inc.
			contents := map[string]string{
				"/data/.htaccess": testenv.ReadFile(t, "/usr/share/dokuwiki/bin/.htaccess"),
				"/conf/.htaccess": testenv.ReadFile(t, "/usr/share/dokuwiki/inc/.htaccess"),
			}
			paths := mirrorApplication(t, contents, "/usr/share/dokuwiki", "/", 0)
			contents["/.htaccess"] = rules
			paths = append(paths, "/data/pages/start.txt", "/data/meta/_htcookiesalt", "/conf/local.php", "/README", "/lib/exe/fetch.php", "/lib/exe/detail.php", "/lib/exe/xmlrpc.php")
			pair := compareApplication(t, contents, paths,
				"/wiki:syntax?do=edit", "/ns/page", "/_media/wiki:logo.png?w=64", "/_detail/a.png", "/_export/raw/start", "/.git/config", "/a%20b", "/a%3Fb", "/a%26do=admin")
			expectCount(t, pair, "identical, status 403")
		})
	}
}

func TestMediaWikiMatchesApache(t *testing.T) {
	contents := map[string]string{"/images/deleted/.htaccess": "Require all denied\n"} // MediaWiki writes it on the first deletion.
	paths := mirrorApplication(t, contents, "/usr/share/mediawiki", "/", 0)
	pair := compareApplication(t, contents, append(paths, "/images/deleted/a/b/c.png"), "/index.php/Main_Page", "/index.php?title=Main_Page", "/rest.php/v1/page/A")
	expectCount(t, pair, "identical, status 403")
}

// expectCount guards against a tree in which nothing is refused, or everything is.
func expectCount(t *testing.T, pair *serverPair, names ...string) {
	t.Helper()
	for _, name := range append(names, "identical, status 200") {
		if pair.counts[name] == 0 {
			t.Errorf("no comparison was %q", name)
		}
	}
}
