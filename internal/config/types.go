package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gateway/internal/config/yamldecode"
	"gateway/limit"
)

// The types that several settings use.
var (
	boolType   = yamldecode.BoolType
	stringType = yamldecode.NewTextType(func(text string) (string, error) { return text, nil })
	countType  = newIntegerType[int64](1, limit.MaxCount)

	durationType  = newPatternType("duration", numberWithUnitPattern, ParseDuration)
	sizeType      = newPatternType("size", numberWithUnitPattern, parseSize)
	rateType      = newPatternType("rate", ratePattern, parseRate)
	timeRateType  = newPatternType("rate", ratePattern, parseTimeRate)
	bandwidthType = newPatternType("rate", ratePattern, parseBandwidth)
	fractionType  = yamldecode.NewScalarType(parseFraction, func() yamldecode.Schema {
		return yamldecode.Schema{
			Name: "fraction", Types: []string{"number", "string"}, Minimum: new(int64(0)), Maximum: new(int64(1)),
			Pattern: `^\s*[0-9.]`,
		}
	})
)

// These patterns are for the schema, and accept more than the parsers do.
const (
	numberWithUnitPattern = `^\s*[0-9.].*[A-Za-z]\s*$`
	ratePattern           = `^\s*[0-9.+_].*[^0-9A-Za-z._].*[A-Za-z]\s*$`
)

// newPatternType returns a scalar type whose schema, named schemaName, is a
// string that matches pattern.
func newPatternType[T any](schemaName, pattern string, parse yamldecode.Parser[T]) yamldecode.Type[T] {
	return yamldecode.NewScalarType(parse, func() yamldecode.Schema {
		schema := yamldecode.BuildPatternSchema(pattern)
		schema.Name = schemaName
		return schema
	})
}

// newIntegerType returns the type of the integers from minimum to maximum, inclusive.
func newIntegerType[T int | int64](minimum, maximum T) yamldecode.Type[T] {
	return yamldecode.NewScalarType(newIntegerParser(minimum, maximum), func() yamldecode.Schema {
		return yamldecode.Schema{
			Types: []string{"integer", "string"}, Minimum: new(int64(minimum)), Maximum: new(int64(maximum)),
			Pattern: `^\s*[-+]?[0-9_]+\s*$`,
		}
	})
}

func newIntegerParser[T int | int64](minimum, maximum T) yamldecode.Parser[T] {
	return func(text string) (T, error) {
		n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
		if errors.Is(err, strconv.ErrSyntax) {
			return 0, errors.New("is not an integer; write digits only, like 1000")
		}
		if err != nil || n < int64(minimum) || n > int64(maximum) {
			return 0, fmt.Errorf("is out of range; use a number from %d to %d", minimum, maximum)
		}
		return T(n), nil
	}
}

// newEnumType returns the type that yields a scalar's index in names. An error
// says that the scalar "is not" noun, such as "an algorithm".
func newEnumType[T ~uint8](noun string, names []string) yamldecode.Type[T] {
	return yamldecode.NewScalarType(newEnumParser[T](noun, names), func() yamldecode.Schema { return yamldecode.BuildEnumSchema(names) })
}

// newKeywordType is like newEnumType, but yields the element of names.
func newKeywordType(noun string, names []string) yamldecode.Type[string] {
	parseIndex := newEnumParser[uint8](noun, names)
	return yamldecode.NewScalarType(func(text string) (string, error) {
		index, err := parseIndex(text)
		return names[index], err
	}, func() yamldecode.Schema { return yamldecode.BuildEnumSchema(names) })
}

var wordSeparatorReplacer = strings.NewReplacer("-", "_", " ", "_")

func newEnumParser[T ~uint8](noun string, names []string) yamldecode.Parser[T] {
	return func(text string) (T, error) {
		index := slices.Index(names, wordSeparatorReplacer.Replace(normalizeText(text)))
		if index < 0 {
			return 0, fmt.Errorf("is not %s; %s", noun, yamldecode.SuggestName(text, names))
		}
		return T(index), nil
	}
}

// listEnumNames returns the names of the values from 0 to last.
func listEnumNames[T interface {
	~uint8
	fmt.Stringer
}](last T) []string {
	var names []string
	for value := range last + 1 {
		names = append(names, value.String())
	}
	return names
}

// newRegexpParser returns a parser that fails with message unless expression matches the whole text.
func newRegexpParser(expression, message string) yamldecode.Parser[string] {
	pattern := regexp.MustCompile(`^(?:` + expression + `)$`)
	return func(text string) (string, error) {
		if !pattern.MatchString(text) {
			return "", errors.New(message)
		}
		return text, nil
	}
}

// newPairsDecoder returns a decoder of a mapping from user-defined names to
// strings, which may be empty. It appends to target in file order.
func newPairsDecoder(target *[]Pair, validate func(Pair) error) yamldecode.Decoder {
	return yamldecode.RawTextType.IntoMapFunc(nil, func(entry yamldecode.Entry, text string) {
		pair := Pair{entry.Name, text}
		if err := validate(pair); err != nil {
			entry.ReportError(err.Error())
		}
		*target = append(*target, pair)
	})
}
