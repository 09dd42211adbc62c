package config

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// findDefaultStateDir returns the state_dir of the config file at absolutePath, or "" if the environment names none.
// Symlinks are not resolved, so that a deploy that retargets one keeps the state.
func findDefaultStateDir(absolutePath string) string {
	if directories := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(directories) > 0 {
		return directories[0]
	}
	base := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(base) { // the XDG specification ignores a relative path
		home, err := os.UserHomeDir()
		if err != nil {
			return ""
		}
		base = filepath.Join(home, ".local", "state")
	}
	hash := sha256.Sum256([]byte(absolutePath))
	return filepath.Join(base, "gateway", fmt.Sprintf("%x", hash[:8]))
}
