package docroot

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Errors of ReadRegularFile.
var (
	ErrFileTooLarge = errors.New("the file is too large")
	ErrNotRegular   = errors.New("not a regular file")
)

// IsOnLocalDisk reports whether a stat call under the root cannot block on a network.
func (r *Root) IsOnLocalDisk() bool { return r.isOnLocalDisk }

// ReplacesMissingScript reports whether Resolve substitutes the front controller for a script that does not exist.
func (r *Root) ReplacesMissingScript() bool { return r.indexHandlesMissingScript }

// StatPath makes one stat call, without allocating. terminatedName ends in NUL.
func StatPath(terminatedName []byte, isOnLocalDisk bool) (version Version, isRegular, isDirectory bool, err error) {
	version, kind, err := stat(terminatedName, isOnLocalDisk)
	return version, kind == regularType, kind == directoryType, err
}

// ReadRegularFile reads a file whose name is untrusted: it neither blocks on a FIFO nor reads more than maxSize bytes.
func ReadRegularFile(filename string, maxSize int64) ([]byte, error) {
	if info, err := os.Stat(filename); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: %w", filename, ErrNotRegular)
	}
	file, err := os.OpenFile(filename, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if int64(len(content)) > maxSize {
		return nil, fmt.Errorf("%w: the limit is %d bytes", ErrFileTooLarge, maxSize)
	}
	return content, err
}
