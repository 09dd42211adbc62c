//go:build !linux || !(amd64 || arm64)

package docroot

import "golang.org/x/sys/unix"

// stat follows symbolic links. The name ends in NUL.
func stat(name []byte, _ bool) (Version, fileType, error) {
	var st unix.Stat_t
	if err := unix.Stat(string(name[:len(name)-1]), &st); err != nil {
		return Version{}, otherType, err
	}
	return newVersion(&st), getFileType(&st), nil
}

func isLocalFileSystem(string) bool { return false }
