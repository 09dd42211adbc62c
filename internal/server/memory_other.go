//go:build !linux

package server

func isMemoryFileSystem(string) bool { return false }
