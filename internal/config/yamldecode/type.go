package yamldecode

import (
	"errors"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

const emptyValueMessage = "is empty; give it a value, or remove the line"

// Type converts YAML nodes to T. Use the constructors; set the fields directly
// only for a shape that they do not cover.
type Type[T any] struct {
	// Decode returns false if it has reported an error and has no result.
	Decode func(Value) (T, bool)
	// BuildSchema returns a schema that accepts at least what Decode accepts.
	BuildSchema func() Schema
}

// A Parser converts a scalar to T. Its error is the predicate of a sentence
// whose subject is the scalar, such as "has no unit; write it like 30s". It must
// not include the text, which may be a secret.
type Parser[T any] func(text string) (T, error)

// NewScalarType returns the type of the scalars that parse accepts. The text
// that parse receives is trimmed and not empty. buildSchema need not allow for
// environment variables.
func NewScalarType[T any](parse Parser[T], buildSchema func() Schema) Type[T] {
	return Type[T]{newScalarDecodeFunc(parse), func() Schema { return allowVariables(buildSchema()) }}
}

// NewTextType is like NewScalarType, with a schema that accepts every scalar.
func NewTextType[T any](parse Parser[T]) Type[T] {
	return Type[T]{newScalarDecodeFunc(parse), buildTextSchema}
}

// RawTextType is any scalar, untrimmed and possibly empty.
var RawTextType = Type[string]{Value.decodeText, buildTextSchema}

func newScalarDecodeFunc[T any](parse Parser[T]) func(Value) (T, bool) {
	return func(v Value) (result T, ok bool) {
		text, ok := v.decodeText()
		if !ok {
			return result, false
		}
		if text = strings.TrimSpace(text); text == "" {
			v.ReportError(emptyValueMessage)
			return result, false
		}
		result, err := parse(text)
		if err != nil {
			v.ReportError("%s %s", v.QuoteRedacted(), err.Error())
		}
		return result, err == nil
	}
}

var (
	trueWords  = []string{"true", "yes", "on"}
	falseWords = []string{"false", "no", "off"}
	offWords   = []string{"off", "none", "false", "no"}
)

// BoolType is the type of the scalars that ParseBool accepts.
var BoolType = NewScalarType(ParseBool, func() Schema {
	return Schema{Name: "boolean", AnyOf: []Schema{{Types: []string{"boolean"}}, buildWordsSchema(slices.Concat(trueWords, falseWords))}}
})

// ParseBool accepts true, yes, on, false, no and off, in any letter case.
func ParseBool(text string) (bool, error) {
	word := strings.ToLower(strings.TrimSpace(text))
	if isTrue := slices.Contains(trueWords, word); isTrue || slices.Contains(falseWords, word) {
		return isTrue, nil
	}
	return false, errors.New("is not a boolean; write true or false")
}

// IntoFunc returns a decoder that passes the result to store.
func (t Type[T]) IntoFunc(store func(T)) Decoder {
	return Decoder{func(v Value) {
		if result, ok := t.Decode(v); ok {
			store(result)
		}
	}, t.BuildSchema}
}

// Into returns a decoder that stores the result in target.
func (t Type[T]) Into(target *T) Decoder {
	return t.IntoFunc(func(result T) { *target = result })
}

// IntoPointer is like Into, for a setting where nil means absent.
func (t Type[T]) IntoPointer(target **T) Decoder {
	return t.IntoFunc(func(result T) { *target = &result })
}

// IntoList returns a decoder of a list that replaces target. A single value is
// a list of one, and null is an empty list.
func (t Type[T]) IntoList(target *[]T) Decoder {
	decoder := t.IntoListFunc(func(item T) { *target = append(*target, item) })
	return Decoder{func(v Value) {
		*target = nil
		decoder.Decode(v)
	}, decoder.BuildSchema}
}

// IntoListFunc is like IntoList, but passes each element to add.
func (t Type[T]) IntoListFunc(add func(T)) Decoder {
	return Decoder{func(v Value) {
		for _, item := range v.listItems() {
			if result, ok := t.Decode(item); ok {
				add(result)
			}
		}
	}, func() Schema {
		item := t.BuildSchema()
		return Schema{AnyOf: []Schema{{Types: []string{"array", "null"}, Items: &item}, item}}
	}}
}

// IntoMapFunc returns a decoder of a mapping with user-defined names. For each
// entry, in file order, it calls validateName unless that is nil, decodes the
// value, and passes it to add.
func (t Type[T]) IntoMapFunc(validateName func(Entry), add func(Entry, T)) Decoder {
	return Decoder{func(v Value) {
		for _, entry := range v.listEntries(0) {
			if validateName != nil {
				validateName(entry)
			}
			if result, ok := t.Decode(entry.Value); ok {
				add(entry, result)
			}
		}
	}, func() Schema {
		return Schema{Types: []string{"object"}, AdditionalProperties: new(t.BuildSchema())}
	}}
}

// Decoder is a Type bound to the destination of its result.
type Decoder struct {
	Decode      func(Value)
	BuildSchema func() Schema
}

// RejectEmpty makes an empty list an error. Use it where an absent list means "any".
func (d Decoder) RejectEmpty() Decoder {
	return Decoder{func(v Value) {
		if v.node.Tag == nullTag || v.node.Kind == yaml.SequenceNode && len(v.node.Content) == 0 {
			v.ReportError(emptyValueMessage)
		}
		d.Decode(v)
	}, func() Schema {
		schema := d.BuildSchema()
		schema.Not = &Schema{Types: []string{"array", "null"}, MaxItems: new(0)}
		return schema
	}}
}

// MarkSecret keeps the value and its descendants out of diagnostics.
func (d Decoder) MarkSecret() Decoder {
	return Decoder{func(v Value) {
		v.isSecret = true
		d.Decode(v)
	}, d.BuildSchema}
}

// AllowOff also accepts off, none, false and no, which leave the destination unchanged.
func (d Decoder) AllowOff() Decoder {
	return Decoder{func(v Value) {
		text, _ := expandVariables(v.node.Value) // d reports the error
		if !slices.Contains(offWords, strings.ToLower(strings.TrimSpace(text))) {
			d.Decode(v)
		}
	}, func() Schema {
		off := Schema{Name: "off", AnyOf: []Schema{{Const: new(false)}, BuildEnumSchema(offWords)}}
		return Schema{AnyOf: []Schema{d.BuildSchema(), allowVariables(off)}}
	}}
}
