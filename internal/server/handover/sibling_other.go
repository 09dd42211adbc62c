//go:build !linux

package handover

import "syscall"

// newSiblingAttributes returns nil, because CLONE_PARENT is specific to Linux.
func newSiblingAttributes() *syscall.SysProcAttr { return nil }
