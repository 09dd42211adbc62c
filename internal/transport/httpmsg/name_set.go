package httpmsg

import "slices"

// NameSet is a fixed set of field names. Most other names are rejected by their length and first letter.
type NameSet struct {
	initialsByLength [32]uint32
	names            []string
}

// NewNameSet returns the set of names, none of which may be empty.
func NewNameSet(names ...string) *NameSet {
	s := &NameSet{names: names}
	for _, name := range names {
		s.initialsByLength[len(name)%32] |= 1 << (name[0] % 32) // the two cases of a letter differ by 32
	}
	return s
}

// Contains reports whether the set has name, in any letter case.
func (s *NameSet) Contains(name []byte) bool {
	return len(name) > 0 && s.initialsByLength[len(name)%32]>>(name[0]%32)&1 != 0 && s.searchNames(name)
}

func (s *NameSet) searchNames(name []byte) bool {
	return slices.ContainsFunc(s.names, func(member string) bool { return EqualFold(name, member) })
}
