package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gateway/internal/config/yamldecode"
)

// maxFileSize bounds the config file and each file that it refers to.
const maxFileSize = 64 << 20

// Load reads the config file at path. Its error lists every validation error,
// one per line; see also ListFilesOfError.
func Load(path string) (*Config, error) {
	absolutePath, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	text, err := readFile(absolutePath)
	if err != nil {
		err = fmt.Errorf("%s: %w; name a config file with -c, or make one with \"gateway init DIR\"", path, err)
		return nil, &loadError{err, []string{absolutePath}}
	}
	c, err := Parse(path, text, filepath.Dir(absolutePath))
	if err != nil {
		return nil, &loadError{err, slices.Insert(ListFilesOfError(err), 0, absolutePath)}
	}
	c.Path = absolutePath
	if c.IsStateDirDefault {
		c.StateDir = findDefaultStateDir(absolutePath)
	}
	c.Files = slices.Insert(c.Files, 0, absolutePath)
	return c, nil
}

// loadError is a failure to load a config, with the files that it depends on.
type loadError struct {
	error
	files []string
}

func (e *loadError) Unwrap() error { return e.error }

// ListFilesOfError returns the absolute paths of the files that a failed Load
// read or tried to read, missing ones included, with the config file first.
// It returns nil for any other error. Do not log the paths: an operator may have
// put a private key where its path belongs.
func ListFilesOfError(err error) []string {
	if loadErr, ok := errors.AsType[*loadError](err); ok {
		return slices.Clone(loadErr.files)
	}
	return nil
}

// Parse decodes a config from text. Diagnostics use name as the file name, and
// relative paths are resolved against directory.
func Parse(name string, text []byte, directory string) (*Config, error) {
	return loadText(name, text, directory, yamldecode.Diagnostic.String)
}

// GenerateSchema returns a JSON Schema of the config file, for editors. It
// checks names and the form of values; Load also checks files and combinations.
func GenerateSchema() []byte {
	return newLoader("", "").declareRoot().NewDecoder().GenerateSchema("gateway configuration")
}

// loader holds the state of decoding one config.
type loader struct {
	file, directory string
	session         yamldecode.Session
	config          *Config
	referencedFiles []string // read or tried so far

	includedPaths    map[string]bool
	includedSections []yamldecode.Section

	upstreams map[string]*rawUpstream
	routes    []*rawRoute
	// limitsBySkipName maps each name that skip accepts to the names of limits.
	limitsBySkipName map[string][]string
}

func newLoader(file, directory string) *loader {
	return &loader{
		file:          file,
		directory:     directory,
		session:       yamldecode.Session{EmptyFileHint: `; "gateway init DIR" prints one to start from`},
		config:        newDefaultConfig(),
		includedPaths: map[string]bool{},
		upstreams:     map[string]*rawUpstream{},
	}
}

// loadText is Parse with a custom format for diagnostics.
func loadText(name string, text []byte, directory string, format func(yamldecode.Diagnostic) string) (*Config, error) {
	l := newLoader(name, directory)
	if root, ok := l.session.ParseDocument(name, text); ok {
		l.declareRoot().NewDecoder().Decode(root)
	}
	files := slices.Compact(slices.Sorted(slices.Values(l.referencedFiles)))
	if lines := yamldecode.FormatDiagnostics(l.session.Errors, format); len(lines) > 0 {
		return nil, &loadError{errors.New(strings.Join(lines, "\n")), files}
	}
	l.config.Warnings = yamldecode.FormatDiagnostics(l.session.Warnings, format)
	l.config.Files = files
	return l.config, nil
}

// resolvePath returns the absolute form of a path relative to the config directory.
func (l *loader) resolvePath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(l.directory, path)
	}
	return filepath.Abs(path)
}

// readReferencedFile reads a file that the config refers to, and records its path for --watch.
func (l *loader) readReferencedFile(path string) ([]byte, error) {
	path, err := l.resolvePath(path)
	if err != nil {
		return nil, err
	}
	l.referencedFiles = append(l.referencedFiles, path)
	text, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w; relative paths are resolved against the config file's directory", err)
	}
	return text, nil
}

// readFile omits path from its error, since an operator may have put a private
// key where its path belongs.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, stripPathFromError(err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, errors.New("it is larger than 64MB")
	}
	return text, stripPathFromError(err)
}

func stripPathFromError(err error) error {
	if typedErr, ok := errors.AsType[*fs.PathError](err); ok {
		return typedErr.Err
	}
	return err
}

// newFileType returns the type of a file's path. It yields the file's contents,
// and stores the absolute path in path.
func (l *loader) newFileType(path *string) yamldecode.Type[[]byte] {
	return yamldecode.NewTextType(func(text string) (_ []byte, err error) {
		if *path, err = l.resolvePath(text); err != nil {
			return nil, err
		}
		return l.readReferencedFile(text)
	})
}
