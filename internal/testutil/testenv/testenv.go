// Package testenv runs the real programs that tests and load runs need: Redis,
// memcached, PHP-FPM, nginx and the gateway itself. Each is a private process on
// loopback that ends with its test, even if the test process is killed.
package testenv

import (
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// T is the part of testing.TB that this package uses. Fatalf and Skipf do not return.
//
//nolint:forbidigo // These are the signatures of testing.TB.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// WaitTimeout bounds every wait. It is long so that a busy machine fails no test.
const WaitTimeout = 45 * time.Second

// requireProgramsEnv, which `make test` sets, turns a missing program from a skip into a failure.
const requireProgramsEnv = "GATEWAY_REQUIRE_PROGRAMS"

// RequireProgram returns the path of an installed program. It also looks in the sbin
// directories, and for Debian's versioned names such as php-fpm8.2.
func RequireProgram(t T, name string) string {
	t.Helper()
	if path, ok := FindProgram(name); ok {
		return path
	}
	if os.Getenv(requireProgramsEnv) != "" {
		t.Fatalf("%s is not installed", name)
	}
	t.Skipf("%s is not installed; `make test` installs it", name)
	return ""
}

// FindProgram is like RequireProgram, but reports a missing program in ok.
func FindProgram(name string) (path string, ok bool) {
	if path, err := exec.LookPath(name); err == nil {
		return path, true
	}
	for _, dir := range append(filepath.SplitList(os.Getenv("PATH")), "/usr/local/sbin", "/usr/sbin") {
		for _, version := range []string{"", "[0-9].[0-9]"} {
			if found, _ := filepath.Glob(filepath.Join(dir, name+version)); len(found) > 0 {
				return found[len(found)-1], true
			}
		}
	}
	return "", false
}

// ReserveAddr returns a 127.0.0.1:PORT address that is reserved until the test ends.
func ReserveAddr(t T) string {
	t.Helper()
	return formatLoopbackAddr(ReservePort(t))
}

// ReservePort returns a TCP port that is reserved until the test ends.
//
// Ports are below the kernel's ephemeral range. Test processes exclude each other by binding a UDP port that
// corresponds to the TCP port.
func ReservePort(t T) int {
	t.Helper()
	const first, count = 20000, 10000
	for range 1000 {
		port := first + rand.IntN(count)
		reservation, err := net.ListenPacket("udp", formatLoopbackAddr(port-count))
		if err != nil {
			continue
		}
		listener, err := net.Listen("tcp", formatLoopbackAddr(port))
		if err != nil {
			reservation.Close()
			continue
		}
		listener.Close()
		t.Cleanup(func() { reservation.Close() })
		return port
	}
	t.Fatalf("no free port from %d to %d", first, first+count-1)
	return 0
}

func formatLoopbackAddr(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// WaitUntil polls condition until it returns true, and fails the test after WaitTimeout.
func WaitUntil(t T, description string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(WaitTimeout)
	for !condition() {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", WaitTimeout, description)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func requireNoError(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
