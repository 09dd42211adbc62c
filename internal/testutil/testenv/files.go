package testenv

import (
	"os"
	"path/filepath"
)

// CreateTempDir returns a new directory that is removed when the test ends. Unlike testing.TB's TempDir, its path is
// short enough for a unix socket.
func CreateTempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "gateway-test-")
	requireNoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	requireNoError(t, os.Chmod(dir, 0o755))
	return dir
}

// CreateSite returns a new directory that contains files, a map from path to content.
func CreateSite(t T, files map[string]string) string {
	t.Helper()
	dir := CreateTempDir(t)
	for name, content := range files {
		WriteFile(t, filepath.Join(dir, name), content)
	}
	return dir
}

// WriteFile replaces a file atomically, creating its parent directories if needed.
func WriteFile(t T, path, content string) {
	t.Helper()
	requireNoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	requireNoError(t, os.WriteFile(path+".new", []byte(content), 0o644))
	requireNoError(t, os.Rename(path+".new", path))
}

// ReadFile returns a file's content.
func ReadFile(t T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	requireNoError(t, err)
	return string(content)
}

// FindModuleRoot returns the directory that holds the project's go.mod.
func FindModuleRoot(t T) string {
	t.Helper()
	dir, err := os.Getwd()
	requireNoError(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("the working directory is not inside the project's checkout")
	return ""
}
