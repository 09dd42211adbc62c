package docroot

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Open opens a File target and returns its current version. It returns
// fs.ErrNotExist if the path is no longer a regular file.
func (t *Target) Open() (*os.File, Version, error) {
	// Without O_NONBLOCK, open would block indefinitely if a FIFO had replaced the file.
	file, err := os.OpenFile(string(t.Filename), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, Version{}, err
	}
	var st unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &st)
	if err == nil && getFileType(&st) != regularType {
		err = fs.ErrNotExist
	}
	if err != nil {
		_ = file.Close()
		return nil, Version{}, &fs.PathError{Op: "stat", Path: file.Name(), Err: err}
	}
	return file, newVersion(&st), nil
}

func newVersion(st *unix.Stat_t) Version {
	return Version{
		Size:     st.Size,
		Modified: st.Mtim.Nano(),
		Changed:  st.Ctim.Nano(),
		Device:   uint64(st.Dev), //nolint:unconvert // narrower on some systems
		Inode:    st.Ino,
	}
}

func getFileType(st *unix.Stat_t) fileType {
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return regularType
	case unix.S_IFDIR:
		return directoryType
	}
	return otherType
}
