package server

import "golang.org/x/sys/unix"

func isMemoryFileSystem(directory string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(directory, &stat) == nil && stat.Type == unix.TMPFS_MAGIC
}
