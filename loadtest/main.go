// Loadtest benchmarks the gateway against other proxies, and tests it under floods and resource exhaustion. Everything
// runs on loopback and stops by itself. See README.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
)

// suites holds every suite by its name on the command line.
var suites = map[string]func(*session, *harness.Harness){}

// registerSuite adds a suite. The suite's file calls it from init.
func registerSuite(name string, run func(*session, *harness.Harness)) {
	if suites[name] != nil {
		panic("suite " + name + " is registered twice")
	}
	suites[name] = run
}

// session is one run of a suite: the flags, and where the results go.
type session struct {
	report.Report
	scenarioFilter, peerFilter    *regexp.Regexp
	rounds                        int
	duration                      time.Duration
	scale                         float64
	gatewayBinary, baselineBinary string
	profileDir, chartPath         string
	hasRunScenario                bool
}

func main() {
	s := &session{Report: report.Report{Out: os.Stdout}}
	name := s.parseArgs(os.Args[1:])
	if runtime.GOOS != "linux" {
		fmt.Fprintln(os.Stderr, "loadtest needs Linux: it reads /proc and pins processes to cores")
		os.Exit(2)
	}
	if !s.runSuite(name) {
		os.Exit(1)
	}
}

// parseArgs reads the flags, which may precede or follow the suite's name, and returns that name.
func (s *session) parseArgs(args []string) (suite string) {
	s.scenarioFilter, s.peerFilter = regexp.MustCompile(""), regexp.MustCompile("")
	flags := flag.NewFlagSet("loadtest", flag.ExitOnError)
	flags.TextVar(s.scenarioFilter, "only", s.scenarioFilter, "run only the scenarios whose name matches `regexp`")
	flags.TextVar(s.peerFilter, "peers", s.peerFilter, "run only the peers whose name matches `regexp`")
	flags.IntVar(&s.rounds, "rounds", 5, "speed, scaling: interleaved rounds")
	flags.DurationVar(&s.duration, "duration", 0, "length of a round of speed or scaling (1s), a flood (7s) or the soak (10m)")
	flags.Float64Var(&s.scale, "scale", 1, "multiplies the numbers of requests, keys and connections of fleet, slow, abuse, features and scaling")
	flags.Func("gateway", "the `binary` to test, instead of a build of this checkout", newAbsPathSetter(&s.gatewayBinary))
	flags.Func("baseline", "speed: a second `binary` of the gateway, to run as a peer", newAbsPathSetter(&s.baselineBinary))
	flags.StringVar(&s.profileDir, "profile", "", "speed, scaling: write a CPU profile of each scenario to this `directory`")
	flags.StringVar(&s.chartPath, "chart", "", "speed: draw the ratios in this SVG `file`")
	flags.BoolVar(&s.Markdown, "markdown", false, "print Markdown tables")
	flags.BoolVar(&s.HideTargets, "hide-targets", false, "omit targets and their verdicts from the tables and the chart; the exit code still reflects them")
	flags.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: go run ./loadtest [%s] [flags]\n", strings.Join(slices.Sorted(maps.Keys(suites)), "|"))
		flags.PrintDefaults()
	}

	suite = "speed"
	_ = flags.Parse(args) // It exits on an error.
	if flags.NArg() > 0 {
		suite = flags.Arg(0)
		_ = flags.Parse(flags.Args()[1:])
	}
	if suites[suite] == nil || flags.NArg() > 0 || s.rounds < 1 || s.scale <= 0 || s.duration < 0 {
		flags.Usage()
		os.Exit(2)
	}
	return suite
}

func newAbsPathSetter(target *string) func(string) error {
	return func(path string) (err error) {
		*target, err = filepath.Abs(path)
		return err
	}
}

// runSuite reports whether the suite ran without error and met all its targets.
func (s *session) runSuite(suite string) bool {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop) // A second Ctrl-C does not wait for the clean-up.

	for _, name := range []string{"GOGC", "GOMEMLIMIT", "GOMAXPROCS"} {
		if value := os.Getenv(name); value != "" {
			s.PrintNote(fmt.Sprintf("The gateway inherits %s=%s, so these results are not those of its defaults.", name, value))
		}
	}
	root := harness.Harness{Context: ctx}
	ok := root.RunStep(suite, func(h *harness.Harness) {
		if h.Binary = s.gatewayBinary; h.Binary == "" {
			h.Binary = testenv.BuildGateway(h)
		}
		s.PrintNote(h.DescribeMachine() + ".")
		if busy := h.MeasureBusyCores(); busy > 0.2 {
			s.PrintNote(fmt.Sprintf("Other programs are using %.1f cores, so these timings are unreliable.", busy))
		}
		suites[suite](s, h)
		if !s.hasRunScenario {
			h.Errorf("no scenario matches %q", s.scenarioFilter)
		}
	})
	return ok && s.FailureCount() == 0 && ctx.Err() == nil
}

// runScenario runs step unless -only excludes name. If step fails, it prints a BROKEN row.
func (s *session) runScenario(h *harness.Harness, table *report.Table, name string, step func(*harness.Harness)) {
	if !s.scenarioFilter.MatchString(name) || h.Context.Err() != nil {
		return
	}
	s.hasRunScenario = true
	if !h.RunStep(name, step) {
		table.PrintRow(name, s.RecordVerdict(false, "", "BROKEN"))
	}
}

// scaleCount applies -scale to a count.
func (s *session) scaleCount(count int) int { return max(1, int(float64(count)*s.scale)) }
