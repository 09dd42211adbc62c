package yamldecode

import "slices"

// Section is a decoded Mapping. It records which fields are present and which
// are invalid, so that later checks do not report consequences of the same error.
type Section struct {
	Value
	fields            map[string]*sectionField // those that are present
	hasUnknownNames   bool                     // so a field that seems absent may be misspelled
	initialErrorCount int
}

type sectionField struct {
	value          Value
	deferredDecode func(Value) // nil unless the field is deferred
	isInvalid      bool
}

func (f *sectionField) decode(decodeValue func(Value)) {
	errorCount := len(f.value.session.Errors)
	decodeValue(f.value)
	f.isInvalid = f.value.session.hasFailedSince(errorCount)
}

// DecodeDeferred decodes a field declared with MarkDeferred, if it is present.
func (s Section) DecodeDeferred(name string) {
	if field, ok := s.fields[name]; ok {
		field.decode(field.deferredDecode)
	}
}

// HasErrors reports whether the session has recorded an error since the
// section's decoding began. Call it from Mapping.Finish.
func (s Section) HasErrors() bool { return s.session.hasFailedSince(s.initialErrorCount) }

// IsValid reports whether each named field was decoded without error or is certainly absent.
func (s Section) IsValid(names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		if field, ok := s.fields[name]; ok {
			return field.isInvalid
		}
		return s.hasUnknownNames
	})
}

// Has reports whether the named field is present.
func (s Section) Has(name string) bool { return s.fields[name] != nil }

// Locate returns the value of the named field, or the section's if the field is absent.
func (s Section) Locate(name string) Value {
	if field, ok := s.fields[name]; ok {
		return field.value
	}
	return s.Value
}

// RequireAtMostOne reports an error and returns false if several of names are present.
func (s Section) RequireAtMostOne(names ...string) bool {
	present := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !s.Has(name) })
	if len(present) > 1 {
		s.Locate(present[1]).ReportError("cannot be used with %s; keep one of them", present[0])
	}
	return len(present) <= 1
}

// RequireExactlyOne reports an error and returns false unless exactly one of names is present.
func (s Section) RequireExactlyOne(names ...string) bool {
	if slices.ContainsFunc(names, s.Has) {
		return s.RequireAtMostOne(names...)
	}
	if !s.hasUnknownNames {
		s.ReportError("needs %s; add one of them", joinAlternatives(names))
	}
	return false
}

// IgnoreFields warns that each present field of names has no effect, and marks it absent.
func (s Section) IgnoreFields(reason string, names ...string) {
	for _, name := range names {
		if s.Has(name) {
			s.Locate(name).ReportWarning("%s, and is ignored; remove it", reason)
			delete(s.fields, name)
		}
	}
}

// ForbidFields reports an error for each present field of names.
func (s Section) ForbidFields(reason string, names ...string) {
	for _, name := range names {
		if s.Has(name) {
			s.Locate(name).ReportError("%s; remove it", reason)
		}
	}
}
