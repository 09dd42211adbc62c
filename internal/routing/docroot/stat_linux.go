//go:build amd64 || arm64

package docroot

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// stat follows symbolic links. name is NUL-terminated, so it is passed to the
// kernel without the copy that os.Stat and unix.Stat allocate.
//
// If isLocal, it uses a raw system call: notifying the Go scheduler would wake
// sysmon, which costs more than the call.
func stat(name []byte, isLocal bool) (Version, fileType, error) {
	var st unix.Stat_t
	cwd := unix.AT_FDCWD
	for {
		// Both pointers are converted within the call, as package unsafe requires.
		var errno unix.Errno
		if isLocal {
			_, _, errno = unix.RawSyscall6(unix.SYS_NEWFSTATAT, uintptr(cwd), uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&st)), 0, 0, 0)
		} else {
			_, _, errno = unix.Syscall6(unix.SYS_NEWFSTATAT, uintptr(cwd), uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&st)), 0, 0, 0)
		}
		switch errno {
		case 0:
			return newVersion(&st), getFileType(&st), nil
		case unix.EINTR:
		default:
			return Version{}, otherType, errno
		}
	}
}

// isLocalFileSystem reports whether dir is on a file system that cannot block on the network.
func isLocalFileSystem(dir string) bool {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return false
	}
	switch fs.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.TMPFS_MAGIC:
		return true
	}
	return false
}
