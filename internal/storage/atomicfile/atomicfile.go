// Package atomicfile replaces files so that a crash leaves either the old content or the new.
package atomicfile

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
)

// Write replaces the file at path with the output of write. Only its owner can read the new file.
// tempPattern names the temporary file in the same directory, as for os.CreateTemp.
func Write(path, tempPattern string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), tempPattern)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(file)
	err = errors.Join(write(buffered), buffered.Flush(), file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // the write error takes precedence
	}
	return err
}
