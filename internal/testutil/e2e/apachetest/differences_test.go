package apachetest

import (
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// privateName matches the names that the gateway never serves, whatever a .htaccess file allows.
var privateName = regexp.MustCompile(`(?i)/\.|\.(ph(p|ps|tml|ar)|inc|log|sql|sqlite|ini|conf|bak|old|dist|sample|lock|ya?ml|sh)\b[^/]*$|/(composer|package)[^/]*\.json$`)

var (
	maxAgeField     = regexp.MustCompile(`Cache-Control: max-age=\d+; `)
	remoteUserField = regexp.MustCompile(` REMOTE_USER=\w+`)
)

// deliberateDifferences lists where the gateway departs from Apache. docs/htaccess.md gives the reasons.
var deliberateDifferences = []struct {
	name    string
	matches func(comparison) bool
}{
	{"private files and dotfiles get 404", func(c comparison) bool {
		isServed := strings.HasPrefix(c.apache.body, "file") || c.apache.status == http.StatusOK && strings.Contains(c.decodePath(), "/.")
		return c.gateway.status == http.StatusNotFound && isServed && privateName.MatchString(c.decodePath())
	}},
	{"a path that no rule handles and that names no file goes to the front controller", func(c comparison) bool {
		info, err := os.Stat(filepath.Join(c.root, c.decodePath()))
		isUnhandled := err != nil && c.apache.status == http.StatusNotFound || err == nil && info.IsDir() && c.apache.status == http.StatusForbidden
		_, err = os.Stat(filepath.Join(c.root, "index.php"))
		return isUnhandled && (getServedPath(c.gateway) == "/index.php" || err != nil && c.gateway.status == http.StatusNotFound)
	}},
	{"a directory without an index is not redirected to its trailing slash unless a .htaccess file applies", func(c comparison) bool {
		return strings.Contains(c.apache.header, c.decodePath()+"/;") && findInParents(c, "") == "" && c.gateway.status != http.StatusMovedPermanently
	}},
	{"the redirect to a directory's trailing slash is relative unless a .htaccess file applies", func(c comparison) bool {
		return findInParents(c, "") == "" && strings.Replace(c.apache.header, "http://"+allModeHost, "", 1) == c.gateway.header && c.apache.status == c.gateway.status
	}},
	{"a static file accepts only GET and HEAD", func(c comparison) bool {
		return c.gateway.status == http.StatusMethodNotAllowed && c.method != "" && strings.HasPrefix(c.apache.body, "file")
	}},
	{"a missing script gets the site's 404 document, as under mod_php", func(c comparison) bool {
		return c.apache.isMissingScript && (c.gateway.status == http.StatusNotFound || c.gateway.status == http.StatusFound)
	}},
	{"Expires directives do not apply to the gateway's own redirects", func(c comparison) bool {
		c.apache.header = maxAgeField.ReplaceAllString(c.apache.header, "")
		return c.apache == c.gateway && strings.Contains(c.apache.header, "Location")
	}},
	{"an encoded slash in a rewrite's target is decoded, as in a request", func(c comparison) bool {
		return c.apache.status == http.StatusNotFound && findInParents(c, "/$1 [B")+findInParents(c, "/$1 [L,B") != ""
	}},
	{"REMOTE_USER is kept after a rewrite to an unprotected script", func(c comparison) bool {
		c.gateway.body = remoteUserField.ReplaceAllString(c.gateway.body, "")
		return c.apache == c.gateway
	}},
	{"an index file that exists wins over FallbackResource", func(c comparison) bool {
		return strings.HasSuffix(c.decodePath(), "/") && findInParents(c, "FallbackResource") != "" && findInParents(c, "DirectoryIndex none") != ""
	}},
	{"php_flag engine off applies, which under Apache needs mod_php", func(c comparison) bool {
		return c.gateway.status == http.StatusForbidden && strings.HasPrefix(c.apache.body, "script") && findInParents(c, "php_flag engine") != ""
	}},
	{"a script for which PHP is turned off gets 403, not its source", func(c comparison) bool {
		return c.gateway.status == http.StatusForbidden && c.apache.isSourceCode
	}},
	{"a relative redirect without RewriteBase gets the directory's URL, not its file system path", func(c comparison) bool {
		c.apache.header = strings.Replace(maxAgeField.ReplaceAllString(c.apache.header, ""), allModeHost+c.root, allModeHost, 1)
		return c.apache == c.gateway
	}},
}

func findDeliberateDifference(c comparison) string {
	for _, difference := range deliberateDifferences {
		if difference.matches(c) {
			return "deliberate: " + difference.name
		}
	}
	return ""
}

// findInParents returns the name of a .htaccess file on the request's path that contains text, or "".
func findInParents(c comparison, text string) string {
	for directory := c.decodePath(); ; directory = path.Dir(directory) {
		filename := filepath.Join(c.root, directory, ".htaccess")
		if content, err := os.ReadFile(filename); err == nil && strings.Contains(string(content), text) {
			return filename
		}
		if directory == "/" {
			return ""
		}
	}
}
