package control

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

const otherUID = 64123

// newFixture returns temporary socket directories, and a config file.
func newFixture(t *testing.T) (SocketDirectories, string) {
	config := filepath.Join(testenv.CreateTempDir(t), "gateway.yaml")
	testenv.WriteFile(t, config, "not even: [valid")
	return SocketDirectories{Service: filepath.Join(testenv.CreateTempDir(t), "run"), Shared: []string{testenv.CreateTempDir(t)}}, config
}

func mustListen(t *testing.T, directories SocketDirectories, config string) string {
	t.Helper()
	listener, err := directories.Listen(config)
	requireNoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func assertFound(t *testing.T, directories SocketDirectories, config string, expected ...string) {
	t.Helper()
	actual, err := directories.FindSockets(config)
	slices.Sort(expected)
	if !slices.Equal(actual, expected) || len(expected) == 0 && !errors.Is(err, ErrNotRunning) {
		t.Errorf("FindSockets(%s) = %v, %v; expected %v", config, actual, err, expected)
	}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can chown a directory to another user")
	}
}

func TestSocketIsPrivateAndRemovedOnClose(t *testing.T) {
	directories, config := newFixture(t)
	listener, err := directories.Listen(config)
	requireNoError(t, err)
	socket := listener.Addr().String()
	for path, expected := range map[string]os.FileMode{socket: 0o600, filepath.Dir(socket): 0o700} {
		info, err := os.Stat(path)
		requireNoError(t, err)
		if info.Mode().Perm() != expected {
			t.Errorf("%s has mode %v, expected %v", path, info.Mode().Perm(), expected)
		}
	}
	requireNoError(t, listener.Close())
	if remaining, _ := os.ReadDir(directories.Shared[0]); len(remaining) > 0 {
		t.Errorf("remaining entries: %v", remaining)
	}
}

func TestEachFileFindsItsOwnGateways(t *testing.T) {
	directories, config := newFixture(t)
	first, second, flags := mustListen(t, directories, config), mustListen(t, directories, config), mustListen(t, directories, "")
	assertFound(t, directories, config, first, second)
	assertFound(t, directories, "", flags)
	assertFound(t, directories, config+".other")
}

func TestFoundByAnyAliasOfThePath(t *testing.T) {
	directories, config := newFixture(t)
	socket := mustListen(t, directories, config)
	link := filepath.Join(testenv.CreateTempDir(t), "current")
	requireNoError(t, os.Symlink(filepath.Dir(config), link))
	assertFound(t, directories, filepath.Join(link, "gateway.yaml"), socket)

	t.Chdir(filepath.Dir(config))
	assertFound(t, directories, "./gateway.yaml", socket)
	requireNoError(t, os.Remove(config))
	assertFound(t, directories, config, socket)
}

func TestFoundAfterADeployRetargetsTheSymlink(t *testing.T) {
	directories, config := newFixture(t)
	link := filepath.Join(testenv.CreateTempDir(t), "gateway.yaml")
	requireNoError(t, os.Symlink(config, link))
	socket := mustListen(t, directories, link)
	testenv.WriteFile(t, config+".new", "")
	requireNoError(t, os.Remove(link))
	requireNoError(t, os.Symlink(config+".new", link))
	assertFound(t, directories, link, socket)
}

func TestLongPath(t *testing.T) {
	directories, _ := newFixture(t)
	config := filepath.Join(testenv.CreateTempDir(t), strings.Repeat("deep[*]/", 100), "gateway.yaml")
	assertFound(t, directories, config, mustListen(t, directories, config))
}

func TestStaleSocketIsSkippedThenRemoved(t *testing.T) {
	directories, config := newFixture(t)
	killed, err := directories.Listen(config)
	requireNoError(t, err)
	inner := killed.UnixListener
	inner.SetUnlinkOnClose(false)
	requireNoError(t, inner.Close())
	assertFound(t, directories, config)

	assertFound(t, directories, config, mustListen(t, directories, config))
	if remaining, _ := os.ReadDir(directories.Shared[0]); len(remaining) != 1 {
		t.Errorf("directories: %v, expected only the new one", remaining)
	}
}

func TestUnwritableDirectories(t *testing.T) {
	directories, config := newFixture(t)
	writable := directories.Shared[0]
	directories.Shared = []string{filepath.Join(writable, "missing")}
	if _, err := directories.Listen(config); err == nil || !strings.Contains(err.Error(), "no writable directory") {
		t.Errorf("Listen with no writable directory: %v", err)
	}
	directories.Shared = append(directories.Shared, writable)
	assertFound(t, directories, config, mustListen(t, directories, config))
}

func TestRootFindsAServiceWithAPrivateTmp(t *testing.T) {
	requireRoot(t)
	service, config := newFixture(t)
	requireNoError(t, os.Mkdir(service.Service, 0o755))
	socket := mustListen(t, service, config)
	requireNoError(t, os.Chown(service.Service, otherUID, otherUID))
	requireNoError(t, os.Chown(filepath.Dir(socket), otherUID, otherUID))

	shell := SocketDirectories{Service: service.Service, Shared: []string{testenv.CreateTempDir(t)}}
	assertFound(t, shell, config, socket)
}

func TestAnotherUsersSocketIsNotTrusted(t *testing.T) {
	requireRoot(t)
	directories, config := newFixture(t)
	untrusted := mustListen(t, directories, config)
	requireNoError(t, os.Chown(filepath.Dir(untrusted), otherUID, otherUID))
	if _, err := directories.FindSockets(config); err == nil || !strings.Contains(err.Error(), "sudo -u '#64123'") {
		t.Errorf("FindSockets = %v, expected a hint that names the user", err)
	}
	trusted := mustListen(t, directories, config)
	assertFound(t, directories, config, trusted)

	requireNoError(t, os.Chown(config, otherUID, otherUID))
	assertFound(t, directories, config, trusted, untrusted)
}

func TestWorldWritableOrSymlinkedDirectoryIsNotTrusted(t *testing.T) {
	directories, config := newFixture(t)
	directory := filepath.Dir(mustListen(t, directories, config))
	requireNoError(t, os.Chmod(directory, 0o777))
	assertFound(t, directories, config)

	requireNoError(t, os.Chmod(directory, 0o700))
	moved := filepath.Join(testenv.CreateTempDir(t), "moved")
	requireNoError(t, os.Rename(directory, moved))
	requireNoError(t, os.Symlink(moved, directory))
	assertFound(t, directories, config)
}
