package config

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	fencedBlock     = regexp.MustCompile("(?s)```.*?```")
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.*)`)
	relativeLink    = regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)]*))?\)`)
	nonAnchorText   = regexp.MustCompile(`[^\w -]`)
)

// listAnchors returns the anchors that GitHub generates for the headings of page.
func listAnchors(page string) []string {
	var anchors []string
	for _, heading := range markdownHeading.FindAllStringSubmatch(fencedBlock.ReplaceAllString(page, ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(nonAnchorText.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}

func TestDocLinksResolve(t *testing.T) {
	paths, err := filepath.Glob("../../docs/*.md")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found %d pages: %v", len(paths), err)
	}
	names := []string{"../README.md", "../CHANGELOG.md", "../loadtest/README.md"}
	for _, path := range paths {
		names = append(names, filepath.Base(path))
	}
	for _, name := range names {
		for _, link := range relativeLink.FindAllStringSubmatch(fencedBlock.ReplaceAllString(readDocPage(t, name), ""), -1) {
			target, anchor := name, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(name), link[1])
			}
			if _, err := os.Stat(filepath.Join("../../docs", target)); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if anchor != "" && !slices.Contains(listAnchors(readDocPage(t, target)), anchor) {
				t.Errorf("%s: %s has no heading for #%s", name, target, anchor)
			}
		}
	}
}
