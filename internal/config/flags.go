package config

import (
	"errors"
	"fmt"
	"strings"

	"gateway/internal/config/yamldecode"

	"gopkg.in/yaml.v3"
)

// Flags describe a gateway that runs with no file. Empty ones were not given.
type Flags struct {
	Listen, HTTP, PHP, Root, Rate string
}

// FromFlags returns a config with one upstream and at most one limit. It is
// validated like a file, and its errors name the flag.
func FromFlags(f Flags) (*Config, error) {
	switch {
	case (f.HTTP == "") == (f.PHP == ""):
		return nil, errors.New("name one upstream: --http ADDR, or --php ADDR with --root DIR; or give a file with -c")
	case f.PHP != "" && f.Root == "":
		return nil, errors.New("--php needs --root DIR, the directory that contains index.php")
	}
	text, err := f.marshalYAML()
	if err != nil {
		return nil, fmt.Errorf("reading the flags: %w", err)
	}
	return loadText("command line", text, ".", func(d yamldecode.Diagnostic) string {
		return "--" + d.Path[strings.LastIndex(d.Path, ".")+1:] + ": " + d.Message
	})
}

// marshalYAML returns the config file that is equivalent to the flags.
func (f Flags) marshalYAML() ([]byte, error) {
	type upstream struct {
		HTTP, PHP, Root string `yaml:",omitempty"`
	}
	type route struct{ Limits map[string]string }
	file := struct {
		Listen    string `yaml:",omitempty"`
		Upstreams map[string]upstream
		Routes    []route
	}{Listen: f.Listen, Upstreams: map[string]upstream{"site": {f.HTTP, f.PHP, f.Root}}}
	if f.Rate != "" {
		file.Routes = []route{{Limits: map[string]string{"rate": f.Rate}}}
	}
	return yaml.Marshal(file)
}
