package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// formatReport returns the errors of a config, or its warnings if it has none.
func formatReport(text, dir string) string {
	c, err := Parse("g.yaml", []byte(text), dir)
	if err != nil {
		return err.Error()
	}
	return strings.Join(c.Warnings, "\n")
}

// In testdata, a case is a config and then its exact messages, each after "=> ".
// A blank line ends it.
func TestMessages(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for example := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
			parts := strings.Split(example, "\n=> ")
			if actual, expected := formatReport(parts[0]+"\n", "testdata"), strings.Join(parts[1:], "\n"); actual != expected {
				t.Errorf("%s:\n%s\nactual:\n%s\nexpected:\n%s", file, parts[0], actual, expected)
			}
		}
	}
}

func TestMissingFile(t *testing.T) {
	_, err := Load("absent.yaml")
	assertEqual(t, "error", fmt.Sprint(err), `absent.yaml: no such file or directory; name a config file with -c, or make one with "gateway init DIR"`)
}

func TestInvalidUTF8IsDiagnosed(t *testing.T) {
	assertEqual(t, "error", formatReport("listen: 80\n# caf\xe9 au lait\nmax_keys: 5\n", "."), "g.yaml:2: the line is not UTF-8; save the file as UTF-8")
}

func TestPastedTextIsDiagnosed(t *testing.T) {
	const homoglyphMessage = "g.yaml:2: the line has a no-break space or a full-width character, as pasted text often does; retype its spaces and colon"
	for text, expected := range map[string]string{
		"# a\u00a0comment\nlisten:\u00a080\n\n# more\nmax_keys: 5\n": homoglyphMessage,
		"max_keys: 5\nlisten\uff1a80\ncompress: off\n":               homoglyphMessage,
		"```yaml\nlisten: 80\n```\n":                                 "g.yaml:1: a Markdown fence was pasted with the config; remove the line",
	} {
		assertEqual(t, text, formatReport(text, "."), expected)
	}
}

func TestNoSecretIsEchoed(t *testing.T) {
	t.Setenv("SECRET", "hunter2 hunter2")
	for _, text := range []string{
		"redis: redis://:hunter2@cache:port/x",
		"redis: {url: 'rediss//hunter2'}",
		"redis: {cluster: 'redis://u:hunter2@cache:1'}",
		"redis: {password: hunter2}",
		"admin: {listen: ':1', token: 'hunter2 x'}",
		"admin: {listen: ':1', token:hunter2}",
		"admin: {listen: ':1', token=hunter2}",
		"admin:\n  token: *hunter2",
		"admin:\n  token: !hunter2",
		"admin:\n  token: a${hunter2-",
		"jwt: hunter2",
		"jwt: {secret: hunter2}",
		"jwt: {public_key: hunter2}",
		"jwt: {jwks_url: 'ftp://a/?key=hunter2'}",
		"upstreams: {a: {http: 'http://u:hunter2@app'}}",
		"tls: {certificates: {cert: a, key: '-----BEGIN PRIVATE KEY----- hunter2'}}",
		"tiers: {vip: {by: bearer, values: [[hunter2]]}}",
		"listen: ${SECRET}",
		"routes: {upstream: '${SECRET}', skip: '${SECRET}', limits: {rate: '1/${SECRET}', key: '${SECRET}'}}",
	} {
		if actual := formatReport(text, "."); actual == "" || strings.Contains(actual, "hunter2") {
			t.Errorf("%s\ngave %q", text, actual)
		}
	}
}

func TestAliasExpansionIsBounded(t *testing.T) {
	text := "tiers:\n  first: &many {by: user, values: [" + strings.Repeat("a, ", 2000) + "]}\n"
	for i := range 2000 {
		text += fmt.Sprintf("  t%d: *many\n", i)
	}
	if actual := formatReport(text, "."); strings.Count(actual, "\n") > 0 || !strings.Contains(actual, "more than 2000000 values") {
		t.Errorf("got %.300s", actual)
	}
}

func TestLongReportIsTruncated(t *testing.T) {
	lines := strings.Split(formatReport("deny:\n"+strings.Repeat("- x\n", 150), "."), "\n")
	assertEqual(t, "last line", lines[len(lines)-1], "and 50 more")
}
