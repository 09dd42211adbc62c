package fpmconfig

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"gateway/internal/textutil"
)

// Bounds of one configuration, with its includes.
const (
	maxIncludeDepth = 5 // as in PHP-FPM
	maxFileCount    = 20_000
	maxTotalSize    = 64 << 20
)

// section is the directives of one pool, merged over all files. Values are not expanded.
type section struct {
	name, file string
	directives map[string]string // by lowercase name; the last value wins
}

// parser reads the files of one PHP-FPM in order. A later file may reopen a section.
type parser struct {
	sections             []*section
	sectionsByName       map[string]*section // by lowercase name
	current              *section            // nil in [global]
	fileCount, totalSize int
}

func (p *parser) readFile(path string, depth int) error {
	if p.fileCount++; p.fileCount > maxFileCount {
		return fmt.Errorf("%s: the configuration has more than %d files", path, maxFileCount)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, int64(maxTotalSize-p.totalSize)+1))
	if err != nil {
		return err
	}
	if p.totalSize += len(text); p.totalSize > maxTotalSize {
		return fmt.Errorf("%s: the configuration is larger than 64MB", path)
	}
	return p.parseText(path, string(text), func(pattern string) error {
		if depth >= maxIncludeDepth {
			return fmt.Errorf("%s: includes are nested more than %d deep; check whether a file includes itself", path, maxIncludeDepth)
		}
		return p.readFiles(findIncludedFiles(path, pattern), depth+1)
	})
}

// readFiles skips the paths that are not regular files, since opening a pipe would block.
func (p *parser) readFiles(paths []string, depth int) error {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if err := p.readFile(path, depth); err != nil {
			return err
		}
	}
	return nil
}

// findIncludedFiles expands pattern. A relative one is relative to PHP-FPM's installation
// prefix, which is taken to be the nearest ancestor of includingFile under which it matches.
func findIncludedFiles(includingFile, pattern string) []string {
	if filepath.IsAbs(pattern) {
		matches, _ := filepath.Glob(pattern) // a malformed pattern matches nothing
		return matches
	}
	for path, _ := filepath.Abs(includingFile); path != filepath.Dir(path); path = filepath.Dir(path) {
		if matches := findFiles(filepath.Dir(path), pattern); len(matches) > 0 {
			return matches
		}
	}
	return nil
}

func findFiles(directory, pattern string) []string {
	matches, _ := filepath.Glob(filepath.Join(textutil.EscapeGlob(directory), pattern)) // a malformed pattern matches nothing
	return matches
}

func (p *parser) parseText(file, text string, include func(pattern string) error) error {
	for line := range strings.FieldsFuncSeq(strings.TrimPrefix(text, "\uFEFF"), func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = strings.TrimSpace(line)
		if header, isHeader := strings.CutPrefix(line, "["); isHeader {
			name, _, _ := strings.Cut(header, "]")
			p.openSection(parseValue(name), file)
			continue
		}
		name, value, _ := strings.Cut(line, "=")
		switch name = strings.ToLower(strings.TrimSpace(name)); name {
		case "include":
			pattern, _ := expandVariables(parseValue(value)) // with an unset variable it matches nothing
			if err := include(pattern); err != nil {
				return err
			}
		case "listen", "listen.group", "prefix", "user", "pm.max_children", "pm.status_path":
			if p.current != nil {
				p.current.directives[name] = parseValue(value)
			}
		}
	}
	return nil
}

func (p *parser) openSection(name, file string) {
	key := strings.ToLower(name)
	if p.current = p.sectionsByName[key]; p.current != nil || key == "global" {
		return
	}
	if p.sectionsByName == nil {
		p.sectionsByName = map[string]*section{}
	}
	p.current = &section{name: name, file: file, directives: map[string]string{}}
	p.sections, p.sectionsByName[key] = append(p.sections, p.current), p.current
}

// parseValue removes the quotes, a trailing comment and the surrounding space.
func parseValue(text string) string {
	var value strings.Builder
	var openQuote rune
	for _, r := range strings.TrimSpace(text) {
		switch {
		case openQuote == 0 && (r == ';' || r == '#' && strings.HasSuffix(value.String(), " ")):
			return strings.TrimSpace(value.String())
		case openQuote == 0 && (r == '"' || r == '\''):
			openQuote = r
		case openQuote != 0 && r == openQuote:
			openQuote = 0
		default:
			value.WriteRune(r)
		}
	}
	return strings.TrimSpace(value.String())
}
