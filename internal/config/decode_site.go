package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"gateway/internal/config/yamldecode"
)

// MissingScript is the response to a request for a .php file that does not exist.
type MissingScript uint8

// The values of missing_script.
const (
	MissingScriptNotFound MissingScript = iota
	MissingScriptIndex                  // the front controller handles the request
)

var missingScriptType = yamldecode.NewScalarType(newEnumParser[MissingScript]("a value of missing_script", []string{"404", "index"}), func() yamldecode.Schema {
	statusSchema := yamldecode.Schema{Types: []string{"integer"}, Minimum: new(int64(404)), Maximum: new(int64(404))}
	return yamldecode.Schema{AnyOf: []yamldecode.Schema{statusSchema, yamldecode.BuildEnumSchema([]string{"404", "index"})}}
})

func parseBasePath(text string) (string, error) {
	prefix, err := parsePathPrefix(text)
	if err == nil && strings.Contains(prefix+"/", ".php/") {
		return "", errors.New("names a script; write the URL of the directory, like /phpmyadmin")
	}
	return prefix, err
}

// validateSiteFields checks the settings that map paths to files.
func (u *Upstream) validateSiteFields(s yamldecode.Section) {
	switch {
	case u.Static:
		s.IgnoreFields("applies only to php and http upstreams", "ca", "index", "workers", "queue", "timeout", "health", "breaker")
		if _, err := os.Stat(filepath.Join(u.Root, "index.php")); err == nil {
			s.Locate("root").ReportWarning("has an index.php, but an upstream with only root is a static site; add php to run scripts")
		}
	case !u.PHP:
		s.IgnoreFields("applies only to files that the gateway serves", "expose")
		if !s.Has("root") {
			s.IgnoreFields("needs root; use a route's strip_prefix to remove a prefix", "base_path")
		}
	}
	if !u.PHP {
		s.IgnoreFields("applies only to php upstreams", "missing_script")
	} else if !s.Has("root") {
		s.IgnoreFields("needs root, where the gateway looks for files", "missing_script", "expose")
	}
}
