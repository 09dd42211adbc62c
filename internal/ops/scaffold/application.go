package scaffold

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

const mediaWikiSettingsFile = "LocalSettings.php"

// addApplicationSettings adds what the application in s.Root needs from its web server.
func (s *site) addApplicationSettings() {
	hasFile := func(name string) bool { return pathExists(filepath.Join(s.Root, name)) }
	switch {
	case s.Preset == "wordpress":
		s.addWordPressNetwork()
	case s.Preset != "":
	case hasFile(path.Join(path.Dir(s.Index), mediaWikiSettingsFile)):
		s.addMediaWiki(path.Dir(s.Index))
	case hasFile("libraries/vendor_config.php"):
		s.Title = "phpMyAdmin"
		s.addRoute("phpMyAdmin's internal directories.", "~/(libraries|templates|tmp|setup/(lib|frames))/", "deny: true")
	case strings.Contains(readPHPSource(filepath.Join(s.Root, s.Index)), "wp-blog-header.php"): // WordPress in its own directory
		s.Title, s.Preset = "WordPress", "wordpress"
		s.addWordPressNetwork()
	}
}

func (s *site) addRoute(comment, pattern, setting string) {
	s.Routes += fmt.Sprintf("  # %s\n  - path: %s\n    %s\n", comment, formatPattern(pattern), setting)
}

// formatPattern uses single quotes where it can, so that a regular expression needs no escapes.
func formatPattern(pattern string) string {
	if strings.ContainsAny(pattern, "'\n") || strings.Contains(pattern, "${") {
		return formatYAMLValue(pattern)
	}
	return "'" + pattern + "'"
}

// addWordPressNetwork maps the core files under each site of a subdirectory network to the shared ones.
func (s *site) addWordPressNetwork() {
	parent := filepath.Dir(s.Root)
	source := cmp.Or(readPHPSource(s.Root+"/wp-config.php"), readPHPSource(parent+"/wp-config.php")) + readPHPSource(parent+"/config/application.php")
	if !isTruthy(findPHPSetting(source, "MULTISITE")) || isTruthy(findPHPSetting(source, "SUBDOMAIN_INSTALL")) {
		return
	}
	s.Title = "a WordPress network"
	s.BasePath = parseURLPrefix(findPHPSetting(source, "PATH_CURRENT_SITE"))
	corePath := s.BasePath
	if !pathExists(s.Root + "/wp-login.php") {
		corePath = strings.TrimSuffix(corePath+"/"+findSubdirectoryWith(s.Root, "wp-login.php"), "/")
	}
	sitePattern := "~^" + regexp.QuoteMeta(s.BasePath) + `/[\w-]+/`
	if corePath != s.BasePath {
		sitePattern = "~^" + regexp.QuoteMeta(s.BasePath) + `/(?:[\w-]+/)?`
	}
	s.addRoute("The sites of the network share one copy of WordPress.", sitePattern+`(wp-(?:admin|content|includes)/.*|[^/]+\.php(?:/.*)?)$`,
		fmt.Sprintf("rewrite: ['{path}', %s]", formatPattern(escapePath(corePath)+"/{1}")))
	s.addRoute("Relative links in the dashboard need the slash.", sitePattern+"wp-admin$", "redirect: {to: '{path}/', status: 301}")
}

// addMediaWiki adds the short URLs and the upload directory of the wiki in wikiDir, which is relative to s.Root.
func (s *site) addMediaWiki(wikiDir string) {
	s.Title = "MediaWiki"
	source := readPHPSource(filepath.Join(s.Root, wikiDir, mediaWikiSettingsFile))
	scriptPath := parseURLPrefix("/" + wikiDir)
	if wikiDir == "." {
		s.BasePath = parseURLPrefix(findPHPSetting(source, "wgScriptPath"))
		scriptPath = s.BasePath
	}
	s.addRoute("Uploads never run as scripts.", "~^"+regexp.QuoteMeta(scriptPath)+`/images/.*\.php(/|$)`, "deny: true")
	articlePrefix, hasShortURLs := strings.CutSuffix(findPHPSetting(source, "wgArticlePath"), "/$1")
	if !hasShortURLs || strings.Contains(articlePrefix, ".php") || strings.ContainsAny(articlePrefix, "$?") {
		return
	}
	if articlePrefix = parseURLPrefix(articlePrefix); articlePrefix == scriptPath {
		s.HandlesMissingScript = true
		return
	}
	target := formatPattern(escapePath(scriptPath) + "/index.php")
	if articlePrefix == "" {
		target = "['{path}', " + target + "]"
	}
	s.addRoute("Short URLs, from $wgArticlePath.", escapePath(articlePrefix)+"/*", "rewrite: "+target)
	if s.BasePath != "" && articlePrefix != "" {
		s.addRoute("The main page.", "/", "rewrite: "+target)
	}
}

func escapePath(text string) string { return (&url.URL{Path: text}).EscapedPath() }

// parseURLPrefix returns a literal path without its trailing slash, and "" for a PHP expression.
func parseURLPrefix(text string) string {
	if !strings.HasPrefix(text, "/") || strings.ContainsAny(text, "$*?") {
		return ""
	}
	return strings.TrimSuffix(path.Clean(text), "/")
}

func isTruthy(value string) bool { return strings.EqualFold(value, "true") || value == "1" }

// phpTokenPattern matches a string literal, in group 1, or a comment.
var phpTokenPattern = regexp.MustCompile(`(?s)('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|/\*.*?\*/|(?://|#)[^\r\n]*`)

// readPHPSource returns a PHP file without its comments, or "" if it cannot be read.
func readPHPSource(filename string) string {
	content, _ := os.ReadFile(filename)
	return phpTokenPattern.ReplaceAllString(string(content), "$1")
}

// findPHPSetting returns the last literal that source assigns to the variable, or defines as the constant, name.
func findPHPSetting(source, name string) (value string) {
	pattern := regexp.MustCompile(`(?:\$` + name + `\s*=|define\s*\(\s*['"]` + name + `['"]\s*,)\s*(?:'([^']*)'|"([^"]*)"|(\w+))`)
	for _, match := range pattern.FindAllStringSubmatch(source, -1) {
		value = cmp.Or(match[1:]...)
	}
	return value
}
