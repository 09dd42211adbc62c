package testenv

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// GatewayProcess is a running `gateway serve`.
type GatewayProcess struct {
	*Process
	// ConfigPath is the path of its config file, in Dir.
	ConfigPath string

	binary string
}

var (
	// IsGatewayReady is the Command.Ready of `gateway serve`.
	IsGatewayReady = regexp.MustCompile(`\bready\b`).MatchString

	listenSetting = regexp.MustCompile(`(?m)^listen:[^\d]*(127\.0\.0\.1:\d+)?`)
)

// StartGateway runs `gateway serve` with config and args. Unless config has a top-level listen, a free address is
// reserved for it. A data race in the gateway fails the test.
func StartGateway(t T, config string, args ...string) *GatewayProcess {
	t.Helper()
	return StartGatewayWith(t, config, GatewayOptions{Args: args})
}

// GatewayOptions changes how the gateway is run. The zero value changes nothing.
type GatewayOptions struct {
	Binary  string   // instead of BuildGateway's binary
	Wrapper []string // a command that executes it, such as "prlimit", "--nofile=256"
	Args    []string // further arguments for `serve`
	Env     []string // NAME=value
}

// StartGatewayWith is like StartGateway, with options.
func StartGatewayWith(t T, config string, options GatewayOptions) *GatewayProcess {
	t.Helper()
	if options.Binary == "" {
		options.Binary = BuildGateway(t)
	}
	dir, addr := CreateTempDir(t), ReserveAddr(t)
	if match := listenSetting.FindStringSubmatch(config); match != nil {
		addr = match[1]
	}
	path := filepath.Join(dir, "gateway.yaml")
	WriteFile(t, path, addListenSetting(config, addr))
	argv := slices.Concat(options.Wrapper, []string{options.Binary, "serve", "-c", path}, options.Args)
	process := StartProcess(t, Command{
		Program: argv[0],
		Args:    argv[1:],
		Env:     append([]string{noRaceExitDelay}, options.Env...),
		Dir:     dir,
		Addr:    addr,
		Ready:   IsGatewayReady,
	})
	t.Cleanup(func() { checkForRace(t, process.ReadLog()) })
	return &GatewayProcess{Process: process, ConfigPath: path, binary: options.Binary}
}

// addListenSetting appends the setting, so that the config's line numbers do not change.
func addListenSetting(config, addr string) string {
	if listenSetting.MatchString(config) {
		return config
	}
	return config + "\nlisten: " + addr + "\n"
}

// RewriteConfig replaces the config file, keeping the address. It does not reload.
func (g *GatewayProcess) RewriteConfig(config string) {
	g.t.Helper()
	WriteFile(g.t, g.ConfigPath, addListenSetting(config, g.Addr))
}

// Reload sends SIGHUP, waits for the outcome and reports whether the config was accepted.
func (g *GatewayProcess) Reload() bool {
	g.t.Helper()
	return g.WaitForReload(func() { g.Signal(syscall.SIGHUP) })
}

// WaitForReload is like Reload for another trigger, such as RewriteConfig under --watch.
func (g *GatewayProcess) WaitForReload(trigger func()) (accepted bool) {
	g.t.Helper()
	logOffset := len(g.ReadLog())
	trigger()
	WaitUntil(g.t, "the gateway to reload", func() bool {
		output := g.ReadLog()[logOffset:]
		failed := strings.Contains(output, "reload failed")
		accepted = !failed && strings.Contains(output, "reloaded")
		return accepted || failed
	})
	return accepted
}

// RunCommand runs a command such as status or ban with this gateway's config file.
func (g *GatewayProcess) RunCommand(command string, args ...string) Result {
	g.t.Helper()
	return runBinary(g.t, g.binary, append([]string{command, "-c", g.ConfigPath}, args...))
}

// RunGateway runs the real binary with args and waits for it to exit.
func RunGateway(t T, args ...string) Result {
	t.Helper()
	return runBinary(t, BuildGateway(t), args)
}

func runBinary(t T, binary string, args []string) Result {
	t.Helper()
	result := RunCommand(t, Command{Program: binary, Args: args, Env: []string{noRaceExitDelay}}, "")
	checkForRace(t, result.Stderr)
	return result
}

// noRaceExitDelay disables the one second for which a binary built with -race sleeps before it exits.
const noRaceExitDelay = "GORACE=atexit_sleep_ms=0"

func checkForRace(t T, output string) {
	t.Helper()
	if _, report, found := strings.Cut(output, "WARNING: DATA RACE"); found {
		t.Errorf("the gateway has a data race:%.8000s", report)
	}
}

var build struct {
	once       sync.Once
	removeHook *exitHook // removes the binary; kept here so that its pipe is never collected
	path       string
	err        error
}

// BuildGateway builds ./cmd/gateway, once per process, and returns its path.
// It has the race detector if this process has.
func BuildGateway(t T) string {
	t.Helper()
	moduleRoot := FindModuleRoot(t)
	build.once.Do(func() { build.path, build.err = buildGateway(moduleRoot) })
	requireNoError(t, build.err)
	return build.path
}

func buildGateway(moduleRoot string) (string, error) {
	dir, err := os.MkdirTemp("", "gateway-build-")
	if err != nil {
		return "", err
	}
	if build.removeHook, err = startExitHook("rm", "-rf", dir); err != nil {
		return "", err
	}
	if err := registerSourceDependencies(moduleRoot); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "gateway")
	profile := "auto"
	if testing.Testing() {
		profile = "off" // it would compile every package again, which only a load run gains from
	}
	cmd := exec.Command("go", "build", fmt.Sprint("-race=", hasRaceDetector()), "-pgo="+profile, "-buildvcs=false", "-o", path, "./cmd/gateway")
	cmd.Dir = moduleRoot
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return path, nil
}

// registerSourceDependencies reads every source directory. `go test` records those reads, and so invalidates its
// cached result when the gateway's code changes.
func registerSourceDependencies(moduleRoot string) error {
	return filepath.WalkDir(moduleRoot, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != moduleRoot && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return err
	})
}

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
