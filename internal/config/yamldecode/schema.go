package yamldecode

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Schema is the subset of JSON Schema draft 7 that the types need. Draft 7 is
// the version that editors support best.
type Schema struct {
	// Name, if set, moves the schema to the root's definitions. Schemas with
	// the same name must be equal.
	Name string `json:"-"`

	Dialect     string `json:"$schema,omitzero"`
	Ref         string `json:"$ref,omitzero"`
	Title       string `json:"title,omitzero"`
	Description string `json:"description,omitzero"`

	Types   []string `json:"type,omitzero"`
	Enum    []string `json:"enum,omitzero"`
	Const   *bool    `json:"const,omitzero"`
	Pattern string   `json:"pattern,omitzero"` // in the syntax common to RE2 and ECMAScript
	Minimum *int64   `json:"minimum,omitzero"`
	Maximum *int64   `json:"maximum,omitzero"`

	Items                *Schema           `json:"items,omitzero"`
	MaxItems             *int              `json:"maxItems,omitzero"`
	Properties           map[string]Schema `json:"properties,omitzero"`
	Required             []string          `json:"required,omitzero"`
	AdditionalProperties *Schema           `json:"additionalProperties,omitzero"`

	AnyOf       []Schema          `json:"anyOf,omitzero"`
	Not         *Schema           `json:"not,omitzero"`
	Definitions map[string]Schema `json:"definitions,omitzero"`

	rejectsAll bool
}

// MarshalJSONTo implements json.MarshalerTo.
func (s Schema) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if s.rejectsAll {
		return encoder.WriteToken(jsontext.False)
	}
	type withoutMethods Schema
	return json.MarshalEncode(encoder, withoutMethods(s))
}

// GenerateSchema returns the JSON Schema of a document that d decodes. It
// panics if the declarations give one name to different schemas.
func (d Decoder) GenerateSchema(title string) []byte {
	definitions := map[string]Schema{}
	root := extractDefinitions(d.BuildSchema(), definitions)
	root.Dialect, root.Title, root.Definitions = "http://json-schema.org/draft-07/schema#", title, definitions
	text, err := json.Marshal(root, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		panic(err) // only a declaration with invalid UTF-8 causes this
	}
	return append(text, '\n')
}

// extractDefinitions returns a copy of s in which each named schema is a
// reference into definitions.
func extractDefinitions(s Schema, definitions map[string]Schema) Schema {
	for _, child := range []**Schema{&s.Items, &s.AdditionalProperties, &s.Not} {
		if *child != nil {
			*child = new(extractDefinitions(**child, definitions))
		}
	}
	s.AnyOf = slices.Clone(s.AnyOf)
	for i, alternative := range s.AnyOf {
		s.AnyOf[i] = extractDefinitions(alternative, definitions)
	}
	if properties := s.Properties; properties != nil {
		s.Properties = map[string]Schema{}
		for name, property := range properties {
			s.Properties[name] = extractDefinitions(property, definitions)
		}
	}
	if s.Name == "" {
		return s
	}
	if existing, ok := definitions[s.Name]; ok && !reflect.DeepEqual(existing, s) {
		panic("yamldecode: different schemas are named " + s.Name)
	}
	definitions[s.Name] = s
	return Schema{Ref: "#/definitions/" + s.Name}
}

// buildTextSchema accepts every scalar, since YAML resolves unquoted text such
// as 8080 to other JSON types.
func buildTextSchema() Schema { return Schema{Types: []string{"string", "number", "boolean"}} }

// BuildPatternSchema returns the schema of strings that contain a match of pattern.
func BuildPatternSchema(pattern string) Schema {
	return Schema{Types: []string{"string"}, Pattern: pattern}
}

// BuildEnumSchema returns a schema that offers words for completion. It also
// accepts them in any letter case, and with a hyphen or space for an underscore.
func BuildEnumSchema(words []string) Schema {
	return Schema{AnyOf: []Schema{{Enum: words}, buildWordsSchema(words)}}
}

func buildWordsSchema(words []string) Schema {
	var pattern strings.Builder
	for _, r := range strings.Join(words, "|") {
		switch {
		case r == '|':
			pattern.WriteRune(r)
		case r == '_':
			pattern.WriteString(`[-_\s]+`)
		case unicode.IsLetter(r): // JSON Schema has no case-insensitive flag
			pattern.WriteString(string([]rune{'[', unicode.ToLower(r), unicode.ToUpper(r), ']'}))
		default:
			pattern.WriteString(regexp.QuoteMeta(string(r)))
		}
	}
	return BuildPatternSchema(`^\s*(` + pattern.String() + `)\s*$`)
}

// allowVariables extends s to strings that refer to an environment variable.
func allowVariables(s Schema) Schema {
	variable := BuildPatternSchema(`\$\{`)
	variable.Name = "variable"
	name := s.Name
	s.Name = ""
	return Schema{Name: name, AnyOf: []Schema{s, variable}}
}
