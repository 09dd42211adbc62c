package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gateway/internal/ops/admin"
	"gateway/internal/testutil/testenv"
)

const minimalCLIConfig = "upstreams: {site: {http: '127.0.0.1:1'}}\n"

func runCLI(t *testing.T, directory string, args ...string) testenv.Result {
	t.Helper()
	command := testenv.Command{Program: testenv.BuildGateway(t), Args: args, Dir: directory, Env: []string{"GORACE=atexit_sleep_ms=0"}}
	return testenv.RunCommand(t, command, "")
}

// assertCLIOutput requires exit code 0 and no error output, and returns the standard output.
func assertCLIOutput(t *testing.T, result testenv.Result, substrings ...string) string {
	t.Helper()
	if result.ExitCode != 0 || result.Stderr != "" {
		t.Fatalf("the command failed: %+v", result)
	}
	for _, expected := range substrings {
		if !strings.Contains(result.Stdout, expected) {
			t.Errorf("expected %q in:\n%s", expected, result.Stdout)
		}
	}
	return result.Stdout
}

func skipIfSystemConfigExists(t *testing.T) {
	if _, err := os.Lstat("/etc/gateway"); err == nil {
		t.Skip("/etc/gateway exists, so commands without -c would use it")
	}
}

func TestCLIHelpAndManPageCoverEveryCommandAndFlag(t *testing.T) {
	overview := assertCLIOutput(t, runCLI(t, ""), "--version")
	assertCLIOutput(t, runCLI(t, "", "--help"), overview)
	assertCLIOutput(t, runCLI(t, "", "help"), overview)

	manPath := filepath.Join(t.TempDir(), "gateway.1")
	testenv.WriteFile(t, manPath, assertCLIOutput(t, runCLI(t, "", "man")))
	groff := testenv.Command{Program: "groff", Args: []string{"-man", "-ww", "-Tascii", "-P-cbou", "-rHY=0", manPath}}
	manPage := testenv.RunCommand(t, groff, "")
	assertCLIOutput(t, manPage, "GATEWAY(1)", "EXIT STATUS", "-c, --config FILE", "(default 1000)", "-H 'X-Key: abc'")

	commands := regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`).FindAllStringSubmatch(overview, -1)
	if len(commands) < 15 {
		t.Errorf("help lists %d commands, expected at least 15:\n%s", len(commands), overview)
	}
	for _, match := range commands {
		name := match[1]
		help := assertCLIOutput(t, runCLI(t, "", "help", name), "gateway "+name)
		assertCLIOutput(t, runCLI(t, "", name, "--help"), help)
		assertCLIOutput(t, manPage, append(regexp.MustCompile(`--[a-z]+`).FindAllString(help, -1), "gateway "+name)...)
	}
}

func TestCLIUsageErrorsExitWithCode2(t *testing.T) {
	for commandLine, expected := range map[string]string{
		"stauts":                          "status",
		"--verbose":                       "unknown flag: --verbose",
		"help nothing":                    `unknown command "nothing"`,
		"status extra":                    `unexpected argument "extra"`,
		"status -c":                       "needs an argument",
		"ban":                             "missing argument: ADDR",
		"bans --max many":                 `"many"`,
		"check a.yaml -c b.yaml":          "not both",
		"completion tcsh":                 "bash, zsh, fish",
		"explain GET":                     "missing argument: URL",
		"explain GET / --from nowhere":    `"nowhere"`,
		"replay --top -1":                 "--top is -1",
		"serve --rate 1/s":                "nothing to serve",
		"serve --http :1 --rate nonsense": "nonsense",
	} {
		result := runCLI(t, "", strings.Fields(commandLine)...)
		if result.ExitCode != 2 || result.Stdout != "" || !strings.Contains(result.Stderr, expected) || !strings.Contains(result.Stderr, "--help") {
			t.Errorf("gateway %s: %+v, expected exit code 2 and %q", commandLine, result, expected)
		}
	}
	if result := runCLI(t, "", "check", "absent.yaml"); result.ExitCode != 1 || strings.Contains(result.Stderr, "--help") {
		t.Errorf("a missing file is not a usage error: %+v", result)
	}
}

func TestCLIAcceptsTheConfigPathInEveryForm(t *testing.T) {
	directory := testenv.CreateSite(t, map[string]string{"gateway.yaml": minimalCLIConfig, "other.yaml": minimalCLIConfig})
	assertCLIOutput(t, runCLI(t, directory, "check"), "gateway.yaml is valid")
	for _, args := range []string{"other.yaml", "-c other.yaml", "-cother.yaml", "--config other.yaml", "--config=other.yaml"} {
		assertCLIOutput(t, runCLI(t, directory, strings.Fields("check "+args)...), "other.yaml is valid")
	}
	assertCLIOutput(t, runCLI(t, directory, "explain", "GET", "/", "--from", "192.0.2.9", "-H", "Accept: a, b"), "192.0.2.9")
}

func TestCLINamesTheDefaultConfigPathsIfNoneExists(t *testing.T) {
	skipIfSystemConfigExists(t)
	if result := runCLI(t, "", "check"); result.ExitCode != 2 || !strings.Contains(result.Stderr, "gateway.yaml, then /etc/gateway/gateway.yaml") {
		t.Errorf("check: %+v", result)
	}
}

func TestCLIServesAndControlsTheDefaultConfig(t *testing.T) {
	if _, err := admin.Connect(""); err == nil {
		t.Skip("a gateway is running from flags, so commands without -c would select it")
	}
	address := testenv.ReserveAddr(t)
	directory := testenv.CreateSite(t, map[string]string{"gateway.yaml": minimalCLIConfig + "listen: " + address})
	testenv.StartProcess(t, testenv.Command{
		Program: testenv.BuildGateway(t), Args: []string{"serve", "--watch"}, Dir: directory, Addr: address, Ready: testenv.IsGatewayReady,
	})
	assertCLIOutput(t, runCLI(t, directory, "ban", "192.0.2.1", "-c", filepath.Join(directory, "gateway.yaml")))
	assertCLIOutput(t, runCLI(t, directory, "bans"), "192.0.2.1")
}

func TestCLIPrintsListingsAsJSON(t *testing.T) {
	gateway := testenv.StartGateway(t, minimalCLIConfig)
	assertCLIOutput(t, gateway.RunCommand("bans", "--json"), `{"total":0,"bans":[]}`)
	assertCLIOutput(t, gateway.RunCommand("ban", "192.0.2.1", "--for", "2h"))
	var bans admin.Bans
	err := json.Unmarshal([]byte(assertCLIOutput(t, gateway.RunCommand("bans", "192.0.2", "--json"))), &bans)
	if err != nil || len(bans.Bans) != 1 || bans.Bans[0].Key != "192.0.2.1" || bans.Bans[0].SecondsLeft <= 3600 {
		t.Errorf("bans --json: %+v, %v", bans, err)
	}
	assertCLIOutput(t, gateway.RunCommand("status", "--json"), `"bans":1`)
	if result := gateway.RunCommand("ban", "192.0.2.1", "--for", "soon"); result.ExitCode != 2 || !strings.Contains(result.Stderr, `"soon"`) {
		t.Errorf("an argument that the gateway rejects is a usage error: %+v", result)
	}
}

func TestCLIPrintsTheConfigSchema(t *testing.T) {
	if schema := assertCLIOutput(t, runCLI(t, "", "schema"), `"$schema"`, `"upstreams"`); !json.Valid([]byte(schema)) {
		t.Errorf("invalid JSON: %.200s", schema)
	}
}

func TestCLICompletesCommandsFlagsAndArguments(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		script := assertCLIOutput(t, runCLI(t, "", "completion", shell), "__complete")
		if shell == "bash" {
			assertCLIOutput(t, testenv.RunCommand(t, testenv.Command{Program: "bash"}, script+"\ncomplete -p gateway\n"), "__start_gateway")
		}
	}
	// The scripts obtain their candidates from __complete.
	for commandLine, expected := range map[string]string{"unb": "unban\t", "bans --j": "--json\t", "completion z": "zsh\n", "help rep": "replay\t"} {
		if result := runCLI(t, "", strings.Fields("__complete "+commandLine)...); !strings.Contains(result.Stdout, expected) {
			t.Errorf("completing %q: %+v, expected %q", commandLine, result, expected)
		}
	}
}

func TestCLIVersionIsTheChangelogsNewestRelease(t *testing.T) {
	changelog := testenv.ReadFile(t, filepath.Join(testenv.FindModuleRoot(t), "CHANGELOG.md"))
	release := regexp.MustCompile(`(?m)^## ([\d.]+)`).FindStringSubmatch(changelog)[1]
	for _, argument := range []string{"version", "--version"} {
		assertCLIOutput(t, runCLI(t, "", argument), "gateway "+release+"+devel\n")
	}
}

func TestCLIInstalledFromACloneReportsItsCommit(t *testing.T) {
	clone, binDirectory := cloneRepository(t), testenv.CreateTempDir(t)
	testenv.MustRunCommand(t, testenv.Command{
		Program: "go", Args: []string{"install", "-buildvcs=auto", "-trimpath", "-pgo=off", "./cmd/gateway"}, Env: []string{"GOBIN=" + binDirectory}, Dir: clone,
	})
	expected := testenv.MustRunCommand(t, testenv.Command{Program: filepath.Join(clone, "scripts/version.sh")})
	actual := testenv.MustRunCommand(t, testenv.Command{Program: filepath.Join(binDirectory, "gateway"), Args: []string{"--version"}})
	// Go records the commit's date in UTC and git in the committer's zone; git may also abbreviate to more digits.
	date := regexp.MustCompile(`git\d{8}`)
	if prefix := date.ReplaceAllString(strings.TrimSpace(actual), ""); !strings.HasPrefix("gateway "+date.ReplaceAllString(expected, ""), prefix) || strings.Contains(expected, "+") != strings.Contains(actual, "+git") {
		t.Errorf("--version printed %q, expected %q", actual, expected)
	}
}

// One reachable reflective method lookup, as in text/template, makes the linker keep every exported method.
func TestCLILinksWithDeadMethodElimination(t *testing.T) {
	result := testenv.RunCommand(t, testenv.Command{
		Program: "go",
		Args:    []string{"build", "-pgo=off", "-buildvcs=false", "-ldflags=-w -dumpdep", "-o", filepath.Join(t.TempDir(), "gateway"), "./cmd/gateway"},
		Dir:     testenv.FindModuleRoot(t),
	}, "")
	dependencies := result.Stdout + result.Stderr
	if result.ExitCode != 0 || !strings.Contains(dependencies, "main.main") {
		t.Fatalf("go build printed no dependency graph: %.2000s", dependencies)
	}
	for line := range strings.Lines(dependencies) {
		if strings.Contains(line, "<ReflectMethod>") {
			t.Fatalf("dead-method elimination is disabled by %s", line)
		}
	}
}
