package htaccess

import (
	"os"
	"path/filepath"
	"strings"
)

// maxInspectedDirectories bounds the time of Inspect on a very large tree.
const maxInspectedDirectories = 100_000

// Report holds the diagnostics of the .htaccess files under a root.
type Report struct {
	Diagnostics []*Diagnostic
	// UserFiles are the password files that AuthUserFile directives name.
	UserFiles []string
	// IsTruncated is true if the tree has more directories than were searched.
	IsTruncated bool
}

// Inspect compiles the .htaccess files under root, breadth first. It follows symbolic links, and skips dot directories.
func Inspect(root string) Report {
	var report Report
	queue, visited := []string{root}, map[string]bool{}
	for ; len(queue) > 0 && len(visited) < maxInspectedDirectories; queue = queue[1:] {
		directory := queue[0]
		realPath, err := filepath.EvalSymlinks(directory)
		if err != nil || visited[realPath] {
			continue
		}
		visited[realPath] = true
		filename := filepath.Join(directory, configFilename)
		if _, err := os.Stat(filename); !isMissing(err) {
			compiled, _ := loadFile(filename) // A read error is among the diagnostics.
			report.UserFiles = append(report.UserFiles, compiled.userFiles...)
			report.Diagnostics = append(report.Diagnostics, compiled.diagnostics...)
		}
		entries, _ := os.ReadDir(directory) // A directory can be searchable without being readable.
		for _, entry := range entries {
			if (entry.IsDir() || entry.Type() == os.ModeSymlink) && (!strings.HasPrefix(entry.Name(), ".") || entry.Name() == ".well-known") {
				queue = append(queue, filepath.Join(directory, entry.Name()))
			}
		}
	}
	report.IsTruncated = len(queue) > 0
	return report
}
