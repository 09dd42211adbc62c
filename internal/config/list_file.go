package config

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"gateway/internal/config/yamldecode"
	"gateway/internal/textutil"
)

// maxReportedLines bounds the errors of one list file.
const maxReportedLines = 10

// readListFile passes each value in text, which has one per line, to add. It reports errors
// at file with their line number, and without the value, which may be a credential.
func readListFile(file yamldecode.Value, text []byte, commentMarkers string, add func(value string) error) {
	lineNumber, errorCount := 0, 0
	for line := range strings.Lines(textutil.NormalizeLineEndings(string(text))) {
		lineNumber++
		value, err := parseListLine(line, commentMarkers)
		if value != "" {
			err = add(value)
		}
		if err == nil {
			continue
		}
		file.ReportError("line %s of %s %s", strconv.Itoa(lineNumber), file.QuoteRedacted(), err.Error())
		if errorCount++; errorCount == maxReportedLines {
			return
		}
	}
}

// parseListLine removes the quotes and the comment of a line. As in YAML, a comment starts
// the line or follows a space. The value is empty if the line has none.
func parseListLine(line, commentMarkers string) (value string, err error) {
	value = strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
	switch first, _ := utf8.DecodeRuneInString(value); {
	case value == "":
	case first == '"' || first == '\'':
		quoted, rest, isClosed := strings.Cut(value[1:], value[:1])
		if !isClosed || cutComment(strings.TrimPrefix(rest, ","), commentMarkers) != "" {
			return "", errors.New("has an unclosed quote, or text after the closing one; write one value per line")
		}
		value = quoted
	case strings.ContainsRune("“”‘’„", first):
		return "", errors.New("has typographic quotes; remove them")
	default:
		value = cutComment(value, commentMarkers)
	}
	if strings.ContainsRune(value, utf8.RuneError) {
		return "", errors.New("is not UTF-8; save the file as UTF-8")
	}
	return value, nil
}

func cutComment(text, markers string) string {
	previous := ' '
	for i, r := range text {
		if unicode.IsSpace(previous) && strings.ContainsRune(markers, r) {
			return strings.TrimSpace(text[:i])
		}
		previous = r
	}
	return strings.TrimSpace(text)
}

// parseRangesFile parses one range per line. Block lists also use ";" for comments.
func parseRangesFile(file yamldecode.Value, text []byte) (prefixes []netip.Prefix) {
	readListFile(file, text, "#;", func(value string) error {
		if end := strings.IndexAny(value, "#;"); end >= 0 { // no range contains them, so no space is needed
			value = strings.TrimSpace(value[:end])
		}
		if prefix, isValid := parseRange(value); isValid {
			prefixes = append(prefixes, prefix)
			return nil
		}
		named, err := parseRanges(value)
		if prefixes = append(prefixes, named...); err != nil {
			return errors.New("is not an IP address or a CIDR range; write one per line")
		}
		return nil
	})
	return prefixes
}

// parseRange parses an IP address or a CIDR range.
func parseRange(text string) (prefix netip.Prefix, isValid bool) {
	if strings.Contains(text, "/") {
		prefix, _ = netip.ParsePrefix(text) // invalid on error
	} else if addr, err := netip.ParseAddr(text); err == nil {
		prefix = netip.PrefixFrom(addr, addr.BitLen())
	}
	const mappedBits = 96
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked(), prefix.IsValid()
}

// newRangesDecoder returns a decoder of a list of IP ranges and files of ranges that appends to target.
func (l *loader) newRangesDecoder(target *[]netip.Prefix) yamldecode.Decoder {
	add := func(prefixes []netip.Prefix) { *target = append(*target, prefixes...) }
	var text []byte
	fileDecoder := yamldecode.Mapping{
		SchemaName: "ranges_file",
		Fields: yamldecode.Fields{
			"file": yamldecode.NewTextType(l.readUTF8File).Into(&text).
				Describe("File with one IP address or CIDR range per line, and comments.").MarkRequired(),
		},
		Finish: func(s yamldecode.Section) {
			prefixes := parseRangesFile(s.Locate("file"), text)
			if len(prefixes) == 0 && !s.HasErrors() {
				s.Locate("file").ReportWarning("%s has no range; check that it was written completely", s.Locate("file").QuoteRedacted())
			}
			add(prefixes)
			text = nil
		},
	}.NewDecoder()
	inlineType := yamldecode.NewTextType(parseRanges)
	return yamldecode.Type[[]netip.Prefix]{
		Decode: func(v yamldecode.Value) ([]netip.Prefix, bool) {
			if v.IsMapping() {
				fileDecoder.Decode(v)
				return nil, false
			}
			return inlineType.Decode(v)
		},
		BuildSchema: func() yamldecode.Schema {
			return yamldecode.Schema{AnyOf: []yamldecode.Schema{inlineType.BuildSchema(), fileDecoder.BuildSchema()}}
		},
	}.IntoListFunc(add)
}
