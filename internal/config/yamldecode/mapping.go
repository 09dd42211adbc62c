package yamldecode

import (
	"maps"
	"slices"
	"strings"
)

// Field declares one setting of a Mapping. Create it with Decoder.Describe.
type Field struct {
	decoder     Decoder
	description string
	isRequired  bool
	isDeferred  bool
}

// Describe returns a field that d decodes. Editors show description, which is one line.
func (d Decoder) Describe(description string) Field {
	return Field{decoder: d, description: description}
}

// MarkRequired makes the absence of the field an error.
func (f Field) MarkRequired() Field {
	f.isRequired = true
	return f
}

// MarkDeferred postpones decoding until Section.DecodeDeferred is called. Use
// it for a field whose meaning depends on other fields.
func (f Field) MarkDeferred() Field {
	f.isDeferred = true
	return f
}

// Fields holds the fields of a Mapping by name.
type Fields map[string]Field

// Mapping declares a YAML mapping with a fixed set of names.
type Mapping struct {
	// SchemaName, if set, makes the schema a shared definition. Set it for the
	// elements of a list, whose schema would otherwise be written twice.
	SchemaName string
	// Shorthand, if set, is the field that a value other than a mapping stands for.
	Shorthand string
	Fields    Fields
	// Finish, if set, runs after the fields are decoded, even if some are
	// invalid. It checks combinations of fields and computes derived values.
	Finish func(Section)
}

// NewStructType returns the type of a mapping that is decoded into a new T.
// declare sets the defaults of its argument and binds the fields to it. It also
// runs for schema generation, so it must have no other effect.
func NewStructType[T any](declare func(*T) Mapping) Type[*T] {
	return Type[*T]{func(v Value) (*T, bool) {
		result := new(T)
		declare(result).decode(v)
		return result, true
	}, func() Schema { return declare(new(T)).buildSchema() }}
}

// NewDecoder returns the decoder of a mapping whose fields are bound to an existing struct.
func (m Mapping) NewDecoder() Decoder { return Decoder{m.decode, m.buildSchema} }

func (m Mapping) decode(v Value) {
	s := Section{Value: v, fields: map[string]*sectionField{}, initialErrorCount: len(v.session.Errors)}
	entries := []Entry{{m.Shorthand, v}}
	if m.Shorthand == "" || v.IsMapping() {
		entries = v.listEntries(0)
		s.hasUnknownNames = s.HasErrors()
	}
	for _, entry := range entries {
		field, isKnown := m.Fields[entry.Name]
		if !isKnown {
			m.reportUnknownName(entry)
			s.hasUnknownNames = true
			continue
		}
		present := &sectionField{value: entry.Value}
		s.fields[entry.Name] = present
		if field.isDeferred {
			present.deferredDecode = field.decoder.Decode
		} else {
			present.decode(field.decoder.Decode)
		}
	}
	for _, name := range m.listRequiredNames() {
		if !s.hasUnknownNames && !s.Has(name) {
			s.ReportError("needs %s; add it", name)
		}
	}
	if m.Finish != nil {
		m.Finish(s)
	}
}

func (m Mapping) listRequiredNames() []string {
	var names []string
	for name, field := range m.Fields {
		if field.isRequired {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (m Mapping) reportUnknownName(entry Entry) {
	knownNames := slices.Sorted(maps.Keys(m.Fields))
	if name, _, hasColon := strings.Cut(entry.Name, ":"); hasColon && slices.Contains(knownNames, name) {
		entry.ReportError("unknown name; put a space after the colon")
		return
	}
	entry.ReportError("unknown name; %s", SuggestName(entry.Name, knownNames))
}

func (m Mapping) buildSchema() Schema {
	schema := Schema{
		Types:                []string{"object"},
		Properties:           map[string]Schema{},
		Required:             m.listRequiredNames(),
		AdditionalProperties: &Schema{rejectsAll: true},
	}
	for name, field := range m.Fields {
		property := field.decoder.BuildSchema()
		if property.Name != "" { // draft 7 ignores a description beside $ref
			property = Schema{AnyOf: []Schema{property}}
		}
		property.Description = field.description
		schema.Properties[name] = property
	}
	if m.Shorthand != "" {
		schema = Schema{AnyOf: []Schema{schema, m.Fields[m.Shorthand].decoder.BuildSchema()}}
	}
	schema.Name = m.SchemaName
	return schema
}
