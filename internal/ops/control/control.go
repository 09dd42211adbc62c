// Package control creates and discovers the unix socket over which commands call a running gateway.
//
// Each gateway creates a private directory, named after its config file with a random suffix, so
// that no other user can squat on the name and several gateways can run one file. Commands list
// the directories with that name and use only those that a trusted user owns.
package control

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

const socketName = "control.sock"

// ErrNotRunning is returned by FindSockets when no gateway runs the config file.
var ErrNotRunning = errors.New("no gateway is running")

// SocketDirectories are the parents of gateways' private directories.
type SocketDirectories struct {
	// Service is owned by the service's user, under a parent that only root can write to.
	// A gateway prefers it if it is that user, because its /tmp may be private.
	Service string
	// Shared directories are world-writable. A gateway uses the first that it can write to.
	Shared []string
}

// DefaultDirectories lists the standard directories. It ignores TMPDIR and similar variables, which differ between a
// service, a shell and sudo.
var DefaultDirectories = SocketDirectories{Service: "/run/gateway", Shared: []string{"/tmp", "/dev/shm"}}

// Listen opens the socket of the gateway that runs configPath, which is empty if it runs
// from flags. Closing the listener removes the socket and its directory.
func (d SocketDirectories) Listen(configPath string) (Listener, error) {
	name, err := newDirectoryName(configPath)
	if err != nil {
		return Listener{}, err
	}
	d.removeStaleDirectories(name)
	parents := d.Shared
	if owner, ok := getOwnerUID(os.Stat(d.Service)); ok && owner == os.Geteuid() {
		parents = d.listParents()
	}
	var errs []error
	for _, parent := range parents {
		listener, err := listenInDirectory(parent, name)
		if err == nil {
			return listener, nil
		}
		errs = append(errs, err)
	}
	return Listener{}, fmt.Errorf("no writable directory for the control socket: %w", errors.Join(errs...))
}

// FindSockets returns the socket of each gateway that runs configPath. It never reads the file.
func (d SocketDirectories) FindSockets(configPath string) ([]string, error) {
	name, err := newDirectoryName(configPath)
	if err != nil {
		return nil, err
	}
	trusted := d.listTrustedUIDs(configPath)
	var sockets []string
	failure := ErrNotRunning
	for _, found := range d.listPrivateDirectories(name) {
		if !slices.Contains(trusted, found.ownerUID) {
			failure = newOwnershipError(found.ownerUID)
			continue
		}
		switch err := probeSocket(found.getSocketPath()); {
		case err == nil:
			sockets = append(sockets, found.getSocketPath())
		case errors.Is(err, fs.ErrPermission):
			failure = newOwnershipError(found.ownerUID)
		}
	}
	if len(sockets) == 0 {
		return nil, failure
	}
	return sockets, nil
}

// listTrustedUIDs returns the users who already control the gateway's behaviour.
func (d SocketDirectories) listTrustedUIDs(configPath string) []int {
	trusted := []int{0, os.Geteuid()}
	for _, path := range []string{d.Service, configPath} {
		if owner, ok := getOwnerUID(os.Stat(path)); ok {
			trusted = append(trusted, owner)
		}
	}
	return trusted
}

func newOwnershipError(uid int) error {
	name := "#" + strconv.Itoa(uid)
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		name = account.Username
	}
	return fmt.Errorf("the gateway's socket belongs to user %s; if that user runs the gateway, repeat the command with sudo -u '%[1]s'", name)
}

func (d SocketDirectories) listParents() []string { return append([]string{d.Service}, d.Shared...) }

// removeStaleDirectories removes the directories of this user's gateways that were killed.
func (d SocketDirectories) removeStaleDirectories(name directoryName) {
	for _, found := range d.listPrivateDirectories(name) {
		if found.ownerUID == os.Geteuid() && errors.Is(probeSocket(found.getSocketPath()), syscall.ECONNREFUSED) {
			_ = os.RemoveAll(found.path) // FindSockets skips a stale socket.
		}
	}
}

type privateDirectory struct {
	path     string
	ownerUID int
}

func (d privateDirectory) getSocketPath() string { return filepath.Join(d.path, socketName) }

// listPrivateDirectories lists the private directories that match name. Symlinks are not followed.
func (d SocketDirectories) listPrivateDirectories(name directoryName) []privateDirectory {
	var found []privateDirectory
	for _, parent := range d.listParents() {
		entries, _ := os.ReadDir(parent) // A missing or unreadable parent has no usable socket.
		for _, entry := range entries {
			if !entry.IsDir() || !name.matchesEntry(entry.Name()) {
				continue
			}
			if owner, ok := getOwnerUID(entry.Info()); ok {
				found = append(found, privateDirectory{filepath.Join(parent, entry.Name()), owner})
			}
		}
	}
	return found
}

// getOwnerUID returns a file's owner. ok is false for a directory that other users can write to.
func getOwnerUID(info fs.FileInfo, err error) (uid int, ok bool) {
	if err != nil || info.IsDir() && info.Mode().Perm()&0o022 != 0 {
		return 0, false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return 0, false
	}
	return int(stat.Uid), true
}

func probeSocket(socket string) error {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return err
	}
	return conn.Close()
}

// A directoryName identifies a config file by two hashes: of its literal path, which survives a
// deploy that retargets a symlink, and of its resolved path, which all aliases share. Hashing
// keeps the socket's path under the kernel's limit of about 100 bytes.
type directoryName struct{ literalHash, resolvedHash string }

func newDirectoryName(configPath string) (directoryName, error) {
	if configPath == "" {
		return directoryName{"flags", "flags"}, nil
	}
	literal, err := filepath.Abs(configPath)
	if err != nil {
		return directoryName{}, fmt.Errorf("locating %s: %w", configPath, err)
	}
	resolved, err := filepath.EvalSymlinks(literal)
	if err != nil {
		resolved = literal // The file may be deleted while its gateway is running.
	}
	return directoryName{hashPath(literal), hashPath(resolved)}, nil
}

func hashPath(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

func (n directoryName) formatGlobPattern() string {
	return "gateway-" + n.literalHash + "-" + n.resolvedHash + "-*"
}

func (n directoryName) matchesEntry(name string) bool {
	return slices.ContainsFunc([]directoryName{{n.literalHash, "*"}, {"*", n.resolvedHash}}, func(partial directoryName) bool {
		matched, _ := filepath.Match(partial.formatGlobPattern(), name) // The pattern is well formed.
		return matched
	})
}

// Listener is a control socket. Closing only its UnixListener keeps the files, for a process that has inherited it.
type Listener struct{ *net.UnixListener }

func listenInDirectory(parent string, name directoryName) (Listener, error) {
	path, err := os.MkdirTemp(parent, name.formatGlobPattern())
	if err != nil {
		return Listener{}, err
	}
	socket := filepath.Join(path, socketName)
	inner, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return Listener{}, errors.Join(err, os.RemoveAll(path))
	}
	inner.SetUnlinkOnClose(false)
	opened := Listener{inner}
	if err := os.Chmod(socket, 0o600); err != nil {
		return Listener{}, errors.Join(err, opened.Close())
	}
	return opened, nil
}

// Close also removes the socket's directory.
func (l Listener) Close() error {
	return errors.Join(l.UnixListener.Close(), os.RemoveAll(filepath.Dir(l.Addr().String())))
}
