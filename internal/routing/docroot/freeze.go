package docroot

import (
	"bytes"
	"os"
)

// Freeze caches the names in the root directory, so that Locate makes no system
// call for a pretty URL. It is for replay, and is not safe for concurrent use.
func (r *Root) Freeze() {
	if r == nil || r.topLevelNames != nil {
		return
	}
	r.topLevelNames = map[string]bool{"": true}
	entries, _ := os.ReadDir(r.dir) // An unreadable root is treated as empty.
	for _, entry := range entries {
		r.topLevelNames[entry.Name()] = true
	}
}

// mayContain returns false if path certainly does not exist.
func (r *Root) mayContain(path []byte) bool {
	if r.topLevelNames == nil {
		return r.dir != ""
	}
	first, _, _ := bytes.Cut(path[1:], []byte{'/'})
	return r.dir != "" && r.topLevelNames[string(first)]
}
