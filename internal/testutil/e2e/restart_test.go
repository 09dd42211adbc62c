package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gateway/internal/testutil/restartload"
	"gateway/internal/testutil/testenv"
)

func TestRestartsUnderLoadBreakNothingAndKeepEveryCount(t *testing.T) {
	for name, formatConfig := range map[string]func(*testing.T) string{
		"standalone": func(*testing.T) string { return "state_dir: off" },
		"redis": func(t *testing.T) string {
			return "redis: {url: redis://" + testenv.StartRedis(t).Addr + ", timeout: 5s}" // a busy machine must not look like an outage
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, check := range restartload.Run(t, restartload.Options{ExtraConfig: formatConfig(t), ClientCount: 2, RequestsPerRestart: 100}).Checks {
				if check.Measured != check.Expected {
					t.Errorf("%s: %d, expected %d", check.Description, check.Measured, check.Expected)
				}
			}
		})
	}
}

// requireRestart returns the PID of the new process.
func requireRestart(t *testing.T, gateway *testenv.GatewayProcess) (pid int) {
	t.Helper()
	result := testenv.RunGateway(t, "restart", "-c", gateway.ConfigPath)
	match := regexp.MustCompile(`as process (\d+)`).FindStringSubmatch(result.Stdout)
	if result.ExitCode != 0 || match == nil {
		t.Fatalf("restart: %+v", result)
	}
	pid, _ = strconv.Atoi(match[1])
	return pid
}

func TestFailedRestartLeavesTheOldProcessServing(t *testing.T) {
	binary, adminAddr := filepath.Join(testenv.CreateTempDir(t), "gateway"), testenv.ReserveAddr(t)
	retargetBinary := func(target string) {
		_ = os.Remove(binary)
		if err := os.Symlink(target, binary); err != nil {
			t.Fatal(err)
		}
	}
	retargetBinary(testenv.BuildGateway(t))
	site := formatLimitedSiteConfig(t, "10/hour")
	config := site + "admin: " + adminAddr
	gateway := testenv.StartGatewayWith(t, config, testenv.GatewayOptions{Binary: binary})
	token := regexp.MustCompile(`token=(\w+)`).FindStringSubmatch(gateway.ReadLog())[1]
	requireAdminAPI := func() {
		t.Helper()
		status := testenv.NewClient(t).Get("http://"+adminAddr+"/api/status", "Authorization: Bearer "+token).Status
		if result := testenv.RunGateway(t, "status", "-c", gateway.ConfigPath); status != 200 || result.ExitCode != 0 {
			t.Fatalf("the admin listener returned %d, and the status command %+v", status, result)
		}
	}

	for _, test := range []struct{ target, config, expectedError string }{
		{testenv.RequireProgram(t, "false"), config, "exited before it was ready"},
		{binary + ".missing", config, "no such file"},
		{testenv.BuildGateway(t), config + "\nmax_key: 5", "max_key"},
		// The admin listener is opened after the counters are handed over.
		{testenv.BuildGateway(t), site + "admin: " + testenv.StartRedis(t).Addr, "address already in use"},
	} {
		retargetBinary(test.target)
		gateway.RewriteConfig(test.config)
		result := testenv.RunGateway(t, "restart", "-c", gateway.ConfigPath)
		if result.ExitCode != 1 || !strings.Contains(result.Stderr, test.expectedError) || !strings.Contains(result.Stderr, "keeps serving") {
			t.Errorf("expected exit code 1 and %q: %+v", test.expectedError, result)
		}
		requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 1})
		requireAdminAPI()
	}

	gateway.RewriteConfig(config + "\nmax_keys: 5000") // which a reload rejects
	requireRestart(t, gateway)
	requireAdminAPI()
	requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 2})
	gateway.Stop()
	gateway.Restart()
	requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 4, 429: 1})
	if strings.Contains(gateway.ReadLog(), "cannot use state_dir") {
		t.Error("the lock on state_dir was not handed over")
	}
}

func TestRestartKeepsChallengeClearances(t *testing.T) {
	oldDirectory, newDirectory := testenv.CreateTempDir(t), testenv.CreateTempDir(t)
	config := formatLimitedSiteConfig(t, "10/hour") + "state_dir: "
	gateway := testenv.StartGateway(t, config+oldDirectory)
	gateway.RewriteConfig(config + newDirectory)
	requireRestart(t, gateway)
	if !strings.HasPrefix(testenv.ReadFile(t, newDirectory+"/challenge-keys"), testenv.ReadFile(t, oldDirectory+"/challenge-keys")) {
		t.Error("the new process signs clearances with another key")
	}
}

func TestFirstProcessRepresentsItsSuccessors(t *testing.T) {
	startAndRestartTwice := func(t *testing.T, wrapper ...string) (gateway *testenv.GatewayProcess, servingPID int) {
		gateway = testenv.StartGatewayWith(t, formatLimitedSiteConfig(t, "10/hour"), testenv.GatewayOptions{Wrapper: wrapper})
		requireRestart(t, gateway)
		return gateway, requireRestart(t, gateway)
	}
	t.Run("relays SIGHUP and SIGTERM", func(t *testing.T) {
		gateway, _ := startAndRestartTwice(t)
		gateway.RewriteConfig(formatLimitedSiteConfig(t, "1/hour"))
		if !gateway.Reload() {
			t.Fatal("the reload failed")
		}
		requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 1, 429: 1})
		if exitCode := gateway.Stop(); exitCode != 0 || testenv.AcceptsConnections(gateway.Addr) || gateway.RunCommand("status").ExitCode != 1 {
			t.Errorf("exit code %d, or a successor is still running", exitCode)
		}
	})
	t.Run("fails when the serving process is killed", func(t *testing.T) {
		gateway, servingPID := startAndRestartTwice(t)
		if err := syscall.Kill(servingPID, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		if exitCode := gateway.Wait(); exitCode != 1 {
			t.Errorf("exit code %d, expected 1", exitCode)
		}
	})
	t.Run("leaves no orphan when it is killed", func(t *testing.T) {
		gateway, _ := startAndRestartTwice(t)
		gateway.Signal(syscall.SIGKILL)
		testenv.WaitUntil(t, "the successor to stop listening", func() bool { return !testenv.AcceptsConnections(gateway.Addr) })
	})
	t.Run("as PID 1", func(t *testing.T) {
		wrapper := []string{"unshare", "--pid", "--fork"}
		if testenv.RunCommand(t, testenv.Command{Program: wrapper[0], Args: append(wrapper[1:], "true")}, "").ExitCode != 0 {
			t.Skip("this user cannot create a PID namespace")
		}
		gateway, _ := startAndRestartTwice(t, wrapper...)
		gateway.WaitForLog("msg=stopped pid=1\n")
		requireRestart(t, gateway)
		requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 10, 429: 1})
	})
}

func TestSystemdNotificationsAndSocketActivation(t *testing.T) {
	directory, addr := testenv.CreateTempDir(t), testenv.ReserveAddr(t)
	notifications, err := net.ListenPacket("unixgram", directory+"/notify")
	if err != nil {
		t.Fatal(err)
	}
	defer notifications.Close()
	requireNotification := func(expected string) {
		t.Helper()
		message := make([]byte, 256)
		deadlineErr := notifications.SetReadDeadline(time.Now().Add(testenv.WaitTimeout))
		if n, _, err := notifications.ReadFrom(message); errors.Join(deadlineErr, err) != nil || string(message[:n]) != expected {
			t.Fatalf("received %q (%v), expected %q", message[:n], err, expected)
		}
	}
	startActivated := func(listen string) *testenv.GatewayProcess {
		configPath := directory + "/gateway.yaml"
		testenv.WriteFile(t, configPath, formatLimitedSiteConfig(t, "3/hour")+"listen: "+listen)
		return &testenv.GatewayProcess{ConfigPath: configPath, Process: testenv.StartProcess(t, testenv.Command{
			Program: "systemd-socket-activate", Addr: addr,
			Args: []string{
				"--listen", addr, "--setenv", "NOTIFY_SOCKET=" + directory + "/notify", "--setenv", "STATE_DIRECTORY=" + directory,
				"sh", "-c", `SYSTEMD_EXEC_PID=$$ exec "$0" serve -c "$1"`, testenv.BuildGateway(t), configPath,
			},
			Ready: regexp.MustCompile("Listening on").MatchString,
		})}
	}

	mismatched := startActivated(testenv.ReserveAddr(t))
	testenv.AcceptsConnections(addr)
	if exitCode := mismatched.Wait(); exitCode != 1 || !strings.Contains(mismatched.ReadLog(), addr+" matches no address in listen") {
		t.Errorf("exit code %d:\n%s", exitCode, mismatched.ReadLog())
	}

	gateway := startActivated(addr)
	requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 2})
	requireNotification("READY=1")
	requireNotification(fmt.Sprint("MAINPID=", requireRestart(t, gateway)))
	if exitCode := gateway.Wait(); exitCode != 0 {
		t.Errorf("the replaced process exited with %d", exitCode)
	}
	servingPID := requireRestart(t, gateway)
	requireNotification(fmt.Sprint("MAINPID=", servingPID))
	requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 1, 429: 1})
	if err := syscall.Kill(servingPID, syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	requireNotification("STOPPING=1")
}
