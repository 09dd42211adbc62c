package config

import (
	"path/filepath"
	"regexp"
	"testing"
)

func TestDefaultStateDir(t *testing.T) {
	const upstream = "upstreams: {site: {http: 127.0.0.1:1}}\n"
	directory := createDirectory(t, map[string]string{
		"a.yaml": upstream, "b.yaml": upstream, "off.yaml": upstream + "state_dir: off", "explicit.yaml": upstream + "state_dir: /explicit",
	})
	loadStateDir := func(name string) string {
		cfg, err := Load(filepath.Join(directory, name))
		if err != nil {
			t.Fatal(err)
		}
		return cfg.StateDir
	}
	for _, test := range []struct{ file, stateDirectory, xdgStateHome, home, expected string }{
		{"a.yaml", "/service:/second", "/xdg", "/home", "/service"},
		{"a.yaml", "", "/xdg", "/home", "/xdg/gateway/[0-9a-f]{16}"},
		{"a.yaml", "", "relative", "/home", "/home/.local/state/gateway/[0-9a-f]{16}"},
		{"a.yaml", "", "", "", ""},
		{"off.yaml", "/service", "/xdg", "/home", ""},
		{"explicit.yaml", "/service", "/xdg", "/home", "/explicit"},
	} {
		t.Setenv("STATE_DIRECTORY", test.stateDirectory)
		t.Setenv("XDG_STATE_HOME", test.xdgStateHome)
		t.Setenv("HOME", test.home)
		if actual := loadStateDir(test.file); !regexp.MustCompile("^" + test.expected + "$").MatchString(actual) {
			t.Errorf("%+v: state_dir is %q", test, actual)
		}
	}
	t.Setenv("STATE_DIRECTORY", "")
	if loadStateDir("a.yaml") == loadStateDir("b.yaml") {
		t.Error("two config files have the same default state_dir")
	}
}
