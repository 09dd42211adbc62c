package config

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"gopkg.in/yaml.v3"
)

// compileSchema also validates the generated schema against its metaschema.
func compileSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	const url = "urn:gateway:config"
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(GenerateSchema()))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource(url, document); err != nil {
		t.Fatal(err)
	}
	schema, err := compiler.Compile(url)
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

// validateYAML converts text to JSON, as an editor does, and validates it.
func validateYAML(t *testing.T, schema *jsonschema.Schema, text string) error {
	t.Helper()
	var document any //nolint:forbidigo // an arbitrary YAML document
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	encoded, err := json.Marshal(document)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
	if err != nil {
		t.Fatal(err)
	}
	return schema.Validate(instance)
}

func TestSchemaAcceptsExamplesAndPresets(t *testing.T) {
	example, err := os.ReadFile("../../config.example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	configs := append(listDocumentedConfigs(t), documentedConfig{"config.example.yaml", string(example)})
	for _, name := range presetNames {
		routes, err := presetFiles.ReadFile("presets/" + name + ".yaml")
		if err != nil {
			t.Fatal(err)
		}
		configs = append(configs, documentedConfig{"preset " + name, "routes:\n" + string(routes)})
	}
	schema := compileSchema(t)
	for _, config := range configs {
		if err := validateYAML(t, schema, config.text); err != nil {
			t.Errorf("%s: %v", config.location, err)
		}
	}
}

func TestSchemaAgreesWithTheDecoder(t *testing.T) {
	t.Setenv("NUMBER", "10")
	t.Setenv("OFF", "off")
	schema := compileSchema(t)
	for text, isValid := range map[string]bool{
		"listen: 8080":                   true,
		"deny:":                          true,
		"{admin: off, tls: false}":       true,
		"{redis: None, tls: '${OFF}'}":   true,
		"{compress: ON, max_keys: 1_00}": true,
		"max_keys: ${NUMBER}":            true,
		"max_body: .5 GiB":               true,
		"client_timeout: 1 hour 30 MIN":  true,
		"redis: {url: a:1, sync_at: 0}":  true,
		"redis: {url: a:1, sync_at: 5%}": true,

		"routes: {limits: [100 per minute, 100r/m, 1_000/15min]}":        true,
		"routes: {limits: {rate: 1/s, algorithm: Sliding-Log, ban: 1h}}": true,
		"routes: {methods: post, headers: {A: '', B: 1}, redirect: /a}":  true,
		"routes: [&a {deny: true}, {<<: *a, bandwidth: 1.5MB/s}]":        true,

		"lisen: 80":             false,
		"- listen: 80":          false,
		"max_keys: 0":           false,
		"max_keys: many":        false,
		"max_keys: [1]":         false,
		"max_body: 64":          false,
		"client_timeout: soon":  false,
		"compress: maybe":       false,
		"admin: {token: a}":     false,
		"buffers: 1GB":          false,
		"routes: {only: []}":    false,
		"routes: {path: login}": false,

		"redis: {url: a:1, sync_at: 80}":                   false,
		"upstreams: {a: {http: a:1, worker: 8}}":           false,
		"routes: [{methods: PSOT}]":                        false,
		"routes: [{preset: drupel}]":                       false,
		"routes: [{limits: [100]}]":                        false,
		"routes: [{limits: [{rate: 1/s, algorithm: gc}]}]": false,
		"routes: [{headers: {A: [b]}}]":                    false,
	} {
		if _, err := Parse("g.yaml", []byte(text), "."); (err == nil) != isValid {
			t.Errorf("%s: Parse returned %v; expected valid=%t", text, err, isValid)
		}
		if err := validateYAML(t, schema, text); (err == nil) != isValid {
			t.Errorf("%s: the schema validator returned %v; expected valid=%t", text, err, isValid)
		}
	}
}

func TestSchemaIsDeterministicAndHasDescriptions(t *testing.T) {
	schema := string(GenerateSchema())
	assertEqual(t, "second result is equal", string(GenerateSchema()) == schema, true)
	assertEqual(t, "has a description", strings.Contains(schema, `"description": "Document root."`), true)
}
