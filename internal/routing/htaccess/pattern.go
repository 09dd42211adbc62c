package htaccess

import (
	"bytes"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"

	"gateway/internal/transport/httpmsg"
)

const (
	maxPatternLength = 8 << 10 // Apache's line length limit in .htaccess files
	// maxLinearProgramSize bounds the cost per input byte of package regexp, which has no timeout.
	maxLinearProgramSize = 8 << 10
	backtrackingTimeout  = 100 * time.Millisecond
	captureCount         = 10 // $0 to $9
)

// pattern is a regular expression with Apache's PCRE defaults: it matches bytes,
// "." matches a newline, and "$" matches only at the end.
type pattern struct {
	kind patternKind
	size int // approximate instruction count

	// A literalPattern is text with optional anchors.
	literal                        string
	anchorStart, anchorEnd, noCase bool
	// A lengthPattern matches every subject of at least minLength bytes.
	minLength int
	// wholeGroupCount is the number of groups, from $0 on, that always capture
	// the whole subject. If it is not 0, there are no other groups.
	wholeGroupCount int

	linear       *regexp.Regexp
	backtracking *regexp2.Regexp
}

type patternKind uint8

const (
	linearPattern patternKind = iota
	backtrackingPattern
	literalPattern
	lengthPattern
)

// compilePattern uses package regexp where it accepts source, and regexp2 for
// lookarounds, backreferences and other PCRE syntax.
func compilePattern(source string, noCase bool) (*pattern, error) {
	if len(source) > maxPatternLength {
		return nil, fmt.Errorf("the regular expression is longer than %d bytes", maxPatternLength)
	}
	flags := "(?s)"
	if noCase {
		flags = "(?si)"
	}
	widened := flags + string(appendWidened(nil, []byte(source)))
	if tree, err := syntax.Parse(widened, syntax.Perl); err == nil {
		if size := estimateProgramSize(tree); size <= maxLinearProgramSize {
			p := &pattern{size: size}
			p.selectFastPath(source, tree)
			p.linear, err = regexp.Compile(widened)
			return p, err
		}
	}
	compiled, err := regexp2.Compile(widened, regexp2.RE2, regexp2.OptionMaintainCaptureOrder())
	if err != nil {
		return nil, fmt.Errorf("cannot compile the regular expression %q", source)
	}
	compiled.MatchTimeout = backtrackingTimeout
	return &pattern{kind: backtrackingPattern, size: len(source), backtracking: compiled}, nil
}

func estimateProgramSize(tree *syntax.Regexp) int {
	size := 1 + len(tree.Rune)
	for _, child := range tree.Sub {
		size += estimateProgramSize(child)
	}
	if tree.Op == syntax.OpRepeat {
		size *= max(1, tree.Min, tree.Max)
	}
	return size
}

// selectFastPath recognizes the patterns of common front controller rules, which need no regex engine.
func (p *pattern) selectFastPath(source string, tree *syntax.Regexp) {
	switch source {
	case "^", ".?":
		p.kind = lengthPattern
	case ".":
		p.kind, p.minLength = lengthPattern, 1
	case ".*", "^.*", "^.*$":
		p.kind, p.wholeGroupCount = lengthPattern, 1
	case "(.*)", "^(.*)", "(.*)$", "^(.*)$":
		p.kind, p.wholeGroupCount = lengthPattern, 2
	case ".+", "^.+$":
		p.kind, p.minLength, p.wholeGroupCount = lengthPattern, 1, 1
	case "(.+)", "^(.+)$":
		p.kind, p.minLength, p.wholeGroupCount = lengthPattern, 1, 2
	}
	parts := []*syntax.Regexp{tree}
	if tree.Op == syntax.OpConcat {
		parts = tree.Sub
	}
	if p.anchorStart = parts[0].Op == syntax.OpBeginText; p.anchorStart {
		parts = parts[1:]
	}
	if p.anchorEnd = len(parts) > 0 && parts[len(parts)-1].Op == syntax.OpEndText; p.anchorEnd {
		parts = parts[:len(parts)-1]
	}
	if len(parts) != 1 || parts[0].Op != syntax.OpLiteral {
		return
	}
	p.literal, p.noCase = string(parts[0].Rune), parts[0].Flags&syntax.FoldCase != 0
	if isASCII(httpmsg.ViewBytes(p.literal)) && (p.anchorStart || p.anchorEnd || !p.noCase) {
		p.kind = literalPattern
	}
}

func (p *pattern) matchLiteral(subject []byte) bool {
	switch excess := len(subject) - len(p.literal); {
	case excess < 0, p.anchorStart && p.anchorEnd && excess > 0:
		return false
	case p.anchorStart:
		subject = subject[:len(p.literal)]
	case p.anchorEnd:
		subject = subject[excess:]
	default:
		return bytes.Contains(subject, httpmsg.ViewBytes(p.literal))
	}
	return string(subject) == p.literal || p.noCase && httpmsg.EqualFold(subject, p.literal)
}

func isASCII(text []byte) bool {
	for _, c := range text {
		if c >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// appendWidened encodes each byte of text as one rune, so that a UTF-8 engine matches bytes.
func appendWidened(dst, text []byte) []byte {
	for _, c := range text {
		dst = utf8.AppendRune(dst, rune(c))
	}
	return dst
}

// widenSubject returns subject in the encoding of the compiled patterns, valid until the next call.
func (e *Evaluation) widenSubject(subject []byte) []byte {
	if isASCII(subject) {
		return subject
	}
	e.widened = appendWidened(e.widened[:0], subject)
	return e.widened
}

// matchPattern reports whether p matches subject. On a timeout it fails the evaluation.
func (e *Evaluation) matchPattern(p *pattern, subject []byte) bool {
	switch p.kind {
	case lengthPattern:
		return len(subject) >= p.minLength
	case literalPattern:
		return e.chargeWork(len(subject)) && p.matchLiteral(subject)
	case linearPattern:
		return e.chargeWork(p.size*(len(subject)+1)) && p.linear.Match(e.widenSubject(subject))
	}
	return e.runBacktracking(p, subject, nil)
}

// runBacktracking stores the group offsets in offsets, unless that is nil.
func (e *Evaluation) runBacktracking(p *pattern, subject []byte, offsets *[2 * captureCount]int) (matched bool) {
	if !e.chargeWork(workPerClockCheck) {
		return false
	}
	e.runes = e.runes[:0]
	for _, c := range subject {
		e.runes = append(e.runes, rune(c))
	}
	var err error
	if offsets == nil {
		matched, err = p.backtracking.MatchRunes(e.runes)
	} else {
		err = p.backtracking.FindRunesMatches(e.runes, 0, func(match regexp2.MatchView) bool {
			for group := range captureCount {
				if start, length, ok := match.GroupRange(group); ok {
					offsets[2*group], offsets[2*group+1] = start, start+length
				}
			}
			matched = true
			return false
		})
	}
	if err != nil {
		e.recordFailure(errTimeout) // The library's message quotes the client's input.
	}
	return matched
}

// captures holds the groups of a successful match, which are computed on first use.
type captures struct {
	pattern    *pattern // nil if nothing matched
	subject    []byte
	isComputed bool
	offsets    [2 * captureCount]int
}

func (c *captures) setMatch(p *pattern, subject []byte) {
	c.pattern, c.subject, c.isComputed = p, subject, false
}

// getGroup returns the text of a group, which is empty if the group did not participate.
func (e *Evaluation) getGroup(c *captures, group int) []byte {
	switch {
	case c.pattern == nil:
		return nil
	case c.pattern.wholeGroupCount > group:
		return c.subject
	case c.pattern.wholeGroupCount > 0:
		return nil
	case !c.isComputed:
		e.computeGroups(c)
	}
	return c.subject[c.offsets[2*group]:c.offsets[2*group+1]]
}

func (e *Evaluation) computeGroups(c *captures) {
	c.isComputed = true
	clear(c.offsets[:])
	if c.pattern.kind == backtrackingPattern {
		e.runBacktracking(c.pattern, c.subject, &c.offsets)
		return
	}
	widened := e.widenSubject(c.subject)
	offsets := c.pattern.linear.FindSubmatchIndex(widened)
	for i, offset := range offsets[:min(len(offsets), len(c.offsets))] {
		c.offsets[i] = utf8.RuneCount(widened[:max(0, offset)])
	}
}

// convertGlob returns the regular expression for a shell wildcard pattern.
// anyCharacter is the expression for "?".
func convertGlob(glob, anyCharacter string) string {
	var expression strings.Builder
	for i := 0; i < len(glob); i++ {
		switch classLength := strings.IndexByte(glob[min(i+2, len(glob)):], ']') + 2; {
		case glob[i] == '*':
			expression.WriteString(anyCharacter + "*")
		case glob[i] == '?':
			expression.WriteString(anyCharacter)
		case glob[i] == '[' && classLength >= 2:
			class := glob[i+1 : i+classLength]
			if class[0] == '!' {
				class = "^" + class[1:]
			}
			expression.WriteString("[" + class + "]")
			i += classLength
		default:
			if glob[i] == '\\' && i+1 < len(glob) {
				i++
			}
			expression.WriteString(regexp.QuoteMeta(glob[i : i+1]))
		}
	}
	return "^" + expression.String() + "$"
}
