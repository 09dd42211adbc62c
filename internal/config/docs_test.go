package config

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gateway/internal/config/yamldecode"
	"gateway/limit"
)

func readDocPage(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

type documentedConfig struct{ location, text string }

var yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")

func listDocumentedConfigs(t testing.TB) []documentedConfig {
	t.Helper()
	var configs []documentedConfig
	for _, name := range []string{
		"../README.md", "cache.md", "configuration.md", "htaccess.md", "matching.md", "nginx.md", "overload.md", "recipes.md",
		"replay.md", "sites.md", "two-tier.md", "upstreams.md",
	} {
		page := readDocPage(t, name)
		blocks := yamlBlock.FindAllStringSubmatchIndex(page, -1)
		if len(blocks) == 0 {
			t.Fatalf("%s has no YAML", name)
		}
		for _, block := range blocks {
			line := strings.Count(page[:block[2]], "\n") + 1
			configs = append(configs, documentedConfig{fmt.Sprint(name, ":", line), page[block[2]:block[3]]})
		}
	}
	return configs
}

var missingCertificate = regexp.MustCompile(`tls\.certificates.* no such file`)

func TestDocumentedConfigsLoadWithoutWarnings(t *testing.T) {
	t.Setenv("JWT_SECRET", strings.Repeat("x", 32))
	t.Setenv("ACME_SECRET", strings.Repeat("x", 32))
	dir := createDirectory(t, map[string]string{"paid-keys.txt": "key-1\n", "busy.html": "Busy", "htpasswd": ""})
	for _, example := range listDocumentedConfigs(t) {
		text := example.text
		if !strings.Contains(text, "upstreams:") {
			text += upstreamYAML
		}
		for line := range strings.Lines(formatReport(text, dir)) {
			// The examples' roots and certificates are not on this machine.
			if !strings.Contains(line, "is not a readable directory") && !missingCertificate.MatchString(line) {
				t.Errorf("%s: %s", example.location, line)
			}
		}
	}
}

// collectFieldNames adds the name of every field in schema to names, and checks its description.
func collectFieldNames(t *testing.T, schema yamldecode.Schema, names map[string]bool) {
	t.Helper()
	for name, property := range schema.Properties {
		names[name] = true
		if !strings.HasSuffix(property.Description, ".") || strings.Contains(property.Description, "\n") {
			t.Errorf("the description of %s is not one line that ends with a period: %q", name, property.Description)
		}
		collectFieldNames(t, property, names)
	}
	for _, alternative := range schema.AnyOf {
		collectFieldNames(t, alternative, names)
	}
	for _, child := range []*yamldecode.Schema{schema.Items, schema.AdditionalProperties} {
		if child != nil {
			collectFieldNames(t, *child, names)
		}
	}
}

var (
	nameTable = regexp.MustCompile(`(?m)^\| Name \|.*\n(\|.*\n)+`)
	firstCell = regexp.MustCompile("(?m)^\\| `[^|]*")
	lastWord  = regexp.MustCompile("(\\w+)`")
)

func TestReferenceListsExactlyTheDeclaredFields(t *testing.T) {
	page := readDocPage(t, "configuration.md")
	documented := map[string]bool{}
	for _, cell := range firstCell.FindAllString(strings.Join(nameTable.FindAllString(page, -1), ""), -1) {
		for _, name := range lastWord.FindAllStringSubmatch(cell, -1) {
			documented[name[1]] = true
		}
	}
	declared := map[string]bool{}
	collectFieldNames(t, newLoader("", "").declareRoot().NewDecoder().BuildSchema(), declared)
	assertEqual(t, "names in the reference's tables", slices.Sorted(maps.Keys(documented)), slices.Sorted(maps.Keys(declared)))

	for _, word := range slices.Concat(keyKindNames, missingNames, listEnumNames(limit.SlidingLog), listEnumNames(limit.Deny)) {
		if !strings.Contains(page, "`"+word) {
			t.Errorf("the reference does not mention %s", word)
		}
	}
	for _, preset := range presetNames {
		for _, d := range describeLimits(mustParse(t, "routes: {preset: "+preset+"}")) {
			if words := strings.Fields(d); !strings.Contains(page, "| `"+words[0]+"` | "+words[1]) {
				t.Errorf("the reference has no row for %s", d)
			}
		}
	}
}
