package phpparam

import (
	"bytes"
	"slices"
	"strings"
)

// Names is the set of parameters that a config refers to. Scanning skips all
// others. The zero value is empty. Do not call Add once requests use the set.
type Names struct {
	byBase map[string][]*Param
}

// Param is one parameter, such as email or user[email].
type Param struct {
	indexes    []string // what follows the base, in brackets
	shape      Shape
	isEnvelope bool // see AddEnvelope
}

// anyIndex matches every index, as in items[*][id].
const anyIndex = "*"

// IsList reports whether the name of p has a * index. Its values then include duplicates.
func (p *Param) IsList() bool { return slices.Contains(p.indexes, anyIndex) }

// AddEnvelope registers an array whose elements are also read as parameters of the request: with
// "batch[body]", batch[body][email] is a value of email.
func (n *Names) AddEnvelope(name string) { n.Add(name, ScalarOrArray).isEnvelope = true }

// Shape selects how an array under a parameter's name is treated.
type Shape bool

const (
	// Scalar ignores arrays.
	Scalar Shape = false
	// ScalarOrArray treats each element as a value, since applications often pass
	// email[]=a to their database just like email=a.
	ScalarOrArray Shape = true
)

// Add registers a parameter by its name in the config, and returns its Param.
func (n *Names) Add(name string, shape Shape) *Param {
	base, indexes := splitName([]byte(name), nil)
	param := &Param{shape: shape}
	for _, index := range indexes {
		param.indexes = append(param.indexes, string(index))
	}
	for _, existing := range n.byBase[string(base)] {
		if existing.shape == shape && slices.Equal(existing.indexes, param.indexes) {
			return existing
		}
	}
	if n.byBase == nil {
		n.byBase = make(map[string][]*Param)
	}
	n.byBase[string(base)] = append(n.byBase[string(base)], param)
	return param
}

// MatchesName reports whether a decoded field name belongs to any parameter in the
// set. It modifies name.
func (n *Names) MatchesName(name []byte) bool {
	base, indexes := splitName(name, nil)
	return slices.ContainsFunc(n.byBase[string(base)], func(p *Param) bool { return p.matchesIndexes(indexes) })
}

// matchesIndexes reports whether a field with p's base name and these indexes is a value of p.
func (p *Param) matchesIndexes(indexes [][]byte) bool {
	if len(indexes) < len(p.indexes) || p.shape == Scalar && len(indexes) > len(p.indexes) {
		return false
	}
	for i, expected := range p.indexes {
		// PHP assigns the next integer to an empty index.
		isAutoIndex := len(indexes[i]) == 0 && strings.Trim(expected, "0123456789") == ""
		if !isAutoIndex && expected != anyIndex && string(indexes[i]) != expected {
			return false
		}
	}
	return true
}

// splitName reads a decoded name as PHP does, rewriting it in place: a.b[c][d]
// is the base a_b with the indexes c and d, which are appended to dst.
func splitName(name []byte, dst [][]byte) (base []byte, indexes [][]byte) {
	name, _, _ = bytes.Cut(bytes.TrimLeft(name, " "), []byte{0})
	base = name
	if open := bytes.IndexByte(name, '['); open >= 0 && bytes.IndexByte(name[open:], ']') >= 0 {
		base = name[:open]
	}
	for rest := name[len(base):]; len(rest) > 0 && rest[0] == '['; {
		index, after, closed := bytes.Cut(rest[1:], []byte{']'})
		if !closed {
			break
		}
		if len(index) == 1 && isSpace(index[0]) {
			index = nil
		}
		dst, rest = append(dst, index), after
	}
	normalizeBase(base)
	return base, dst
}

func normalizeBase(base []byte) {
	for i, c := range base {
		base[i] = normalizeNameByte(c)
	}
}

func normalizeNameByte(c byte) byte {
	if c == '.' || c == ' ' || c == '[' {
		return '_'
	}
	return c
}

// whitespace has the characters that C's isspace accepts.
const whitespace = " \t\n\v\f\r"

func isSpace(c byte) bool { return c == ' ' || c >= '\t' && c <= '\r' }
