// Package traffic sends load: through wrk, ab and h2load, or through its own small client where
// a run needs pacing, source addresses or to inspect every response.
package traffic

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Connections is how many requests every generator keeps in flight.
const Connections = 64

// responseTimeout is how long a generator waits for one response before it counts a failure.
const responseTimeout = 30 * time.Second

// Job describes what a generator sends.
type Job struct {
	URL      string
	Headers  []string // each "Name: value"
	Script   string   // Lua for wrk, which may build the requests
	Duration time.Duration
	// Connections, if not zero, replaces the constant Connections for wrk and ab.
	Connections int
	// Timeout, if not zero, replaces the 2 s after which wrk counts a response as failed.
	Timeout time.Duration
}

// Sample is the result of one generator run.
type Sample struct {
	Requests int64 // completed
	Refused  int64 // completed with a status of 400 or more
	Failed   int64 // lost to a socket error or a timeout
	Bytes    int64 // received
	Elapsed  time.Duration
	P99      time.Duration
}

// RequestsPerSecond returns the throughput.
func (s Sample) RequestsPerSecond() float64 { return float64(s.Requests) / s.Elapsed.Seconds() }

// Generator runs one job.
type Generator func(context.Context, Job) (Sample, error)

// runTool runs wrk, ab or h2load, which all take headers and the URL in the same way.
func runTool(ctx context.Context, job Job, program string, args ...string) (*toolOutput, error) {
	for _, header := range job.Headers {
		args = append(args, "-H", header)
	}
	ctx, cancel := context.WithTimeout(ctx, job.Duration+responseTimeout)
	defer cancel()
	text, err := exec.CommandContext(ctx, program, append(args, job.URL)...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", program, err, text)
	}
	return &toolOutput{text: string(text)}, nil
}

// formatWholeSeconds rounds up, because the tools take no fractions.
func formatWholeSeconds(d time.Duration) string {
	return strconv.Itoa(int((d + time.Second - 1) / time.Second))
}

// toolOutput is a tool's report. err is set if a value is missing from it.
type toolOutput struct {
	text string
	err  error
}

// parseNumber returns the number that matches the # in pattern.
func (o *toolOutput) parseNumber(pattern string) float64 {
	value, found := o.findNumber(pattern)
	if !found {
		o.err = fmt.Errorf("no %q in the report:\n%s", pattern, o.text)
	}
	return value
}

func (o *toolOutput) parseCount(pattern string) int64 { return int64(o.parseNumber(pattern)) }

func (o *toolOutput) parseDuration(pattern string, unit time.Duration) time.Duration {
	return time.Duration(o.parseNumber(pattern) * float64(unit))
}

func (o *toolOutput) findNumber(pattern string) (value float64, found bool) {
	match := regexp.MustCompile(strings.Replace(pattern, "#", `([0-9.]+)`, 1)).FindStringSubmatch(o.text)
	if match == nil {
		return 0, false
	}
	value, err := strconv.ParseFloat(match[1], 64)
	return value, err == nil
}
