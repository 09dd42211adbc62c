// Package handover replaces a running gateway process, the predecessor, with a new one, its successor.
//
// The predecessor starts the successor with a socket as descriptor 3, a pipe as descriptor 4, and the manifest's
// files after those. The socket carries one JSON value for each step:
//
//  1. The predecessor sends the Manifest.
//  2. The successor prepares its config, and sends a report.
//  3. The predecessor writes its counters to the pipe, and closes it.
//  4. The successor imports them, sends a second report, and starts accepting.
//
// Until step 4 the predecessor keeps accepting, and can resume. The two may be different releases, so fields can be
// added to the messages, but not changed.
package handover

import (
	"os"
	"syscall"

	"gateway/internal/transport/socket"
)

// successorEnv is set in the environment of a successor.
const successorEnv = "GATEWAY_HANDOVER"

const (
	messageDescriptor = 3 + iota
	counterDescriptor
	firstFileDescriptor
)

// Role is the purpose of an inherited file.
type Role string

// The roles.
const (
	RoleListener  Role = "listener" // for clients
	RoleAdmin     Role = "admin"
	RoleControl   Role = "control"
	RoleRestart   Role = "restart"
	RoleStateLock Role = "state_lock"
	// RoleActivated is a socket from systemd, which is not yet matched to an address of the config.
	RoleActivated Role = "activated"

	rolePIDPipe  Role = "pid_pipe"
	roleStopPipe Role = "stop_pipe"
)

// File is a descriptor that a process inherits.
type File struct {
	Role    Role     `json:"role"`
	Address string   `json:"address,omitempty"` // of a listener, as configured
	Handle  *os.File `json:"-"`
}

// Manifest is what a successor inherits, apart from the counters.
type Manifest struct {
	Files         []File   `json:"files"`
	AdminToken    string   `json:"admin_token"`    // the generated one
	ChallengeKeys [][]byte `json:"challenge_keys"` // the signing key first
}

// TakeFile removes the first file with role from the manifest. Its Handle is nil if there is none.
func (m *Manifest) TakeFile(role Role) File {
	for i, file := range m.Files {
		if file.Role == role {
			m.Files = append(m.Files[:i], m.Files[i+1:]...)
			return file
		}
	}
	return File{}
}

// AddFile adds a duplicate of source's descriptor.
func (m *Manifest) AddFile(role Role, address string, source syscall.Conn) error {
	handle, err := socket.DuplicateFile(source)
	if err == nil {
		m.Files = append(m.Files, File{Role: role, Address: address, Handle: handle})
	}
	return err
}

// CloseFiles closes the files that remain in the manifest.
func (m *Manifest) CloseFiles() {
	for _, file := range m.Files {
		_ = file.Handle.Close()
	}
	m.Files = nil
}

// report is the result of one of the successor's steps.
type report struct {
	Error   string `json:"error,omitempty"`
	Version string `json:"version,omitempty"`
}
