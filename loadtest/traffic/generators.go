package traffic

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// wrkReport prints exact values; wrk's own report rounds them.
const wrkReport = `
function done(summary, latency)
  local e = summary.errors
  io.write(string.format("requests=%d refused=%d failed=%d bytes=%.0f elapsed=%d p99=%d\n",
    summary.requests, e.status, e.connect + e.read + e.write + e.timeout,
    summary.bytes, summary.duration, latency:percentile(99)))
end
`

// RunWrk sends HTTP/1.1 over kept-alive connections.
func RunWrk(ctx context.Context, job Job) (Sample, error) {
	return runWithTempFile(func(script string) (Sample, error) {
		if err := os.WriteFile(script, []byte(job.Script+wrkReport), 0o600); err != nil {
			return Sample{}, err
		}
		out, err := runTool(ctx, job, "wrk", "-t1", "-c", strconv.Itoa(cmp.Or(job.Connections, Connections)),
			"-d", formatWholeSeconds(job.Duration), "--timeout", formatWholeSeconds(cmp.Or(job.Timeout, 2*time.Second)), "-s", script)
		if err != nil {
			return Sample{}, err
		}
		return parseWrkOutput(out)
	})
}

func parseWrkOutput(out *toolOutput) (Sample, error) {
	sample := Sample{
		Requests: out.parseCount("requests=#"),
		Refused:  out.parseCount("refused=#"),
		Failed:   out.parseCount("failed=#"),
		Bytes:    out.parseCount("bytes=#"),
		Elapsed:  out.parseDuration("elapsed=#", time.Microsecond),
		P99:      out.parseDuration("p99=#", time.Microsecond),
	}
	return sample, out.err
}

// RunAb sends HTTP/1.0, with a new connection for every request.
func RunAb(ctx context.Context, job Job) (Sample, error) {
	return runWithTempFile(func(percentiles string) (Sample, error) {
		// A time limit implies 50,000 requests, unless a count follows it.
		maxRequests := strconv.Itoa(200_000 * (int(job.Duration.Seconds()) + 1))
		out, err := runTool(ctx, job, "ab", "-q", "-r", "-c", strconv.Itoa(cmp.Or(job.Connections, Connections)),
			"-t", formatWholeSeconds(job.Duration), "-n", maxRequests, "-e", percentiles)
		if err != nil {
			return Sample{}, err
		}
		table, err := os.ReadFile(percentiles)
		if err != nil {
			return Sample{}, err
		}
		out.text += string(table)
		return parseAbOutput(out)
	})
}

func parseAbOutput(out *toolOutput) (Sample, error) {
	refused, _ := out.findNumber(`Non-2xx responses: +#`) // ab omits the line when there are none
	sample := Sample{
		Requests: out.parseCount(`Complete requests: +#`),
		Refused:  int64(refused),
		Failed:   out.parseCount(`Failed requests: +#`),
		Bytes:    out.parseCount(`Total transferred: +#`),
		Elapsed:  out.parseDuration(`Time taken for tests: +#`, time.Second),
		P99:      out.parseDuration(`\n99,#`, time.Millisecond),
	}
	return sample, out.err
}

// RunH2load sends HTTP/2 over 8 connections, each with several streams, as browsers do.
func RunH2load(ctx context.Context, job Job) (Sample, error) {
	const connections = 8
	return runWithTempFile(func(log string) (Sample, error) {
		out, err := runTool(ctx, job, "h2load", "-c", strconv.Itoa(connections), "-m", strconv.Itoa(Connections/connections),
			"-D", formatWholeSeconds(job.Duration), "--log-file", log)
		if err != nil {
			return Sample{}, err
		}
		lines, err := os.ReadFile(log)
		if err != nil {
			return Sample{}, err
		}
		return parseH2loadOutput(out, string(lines))
	})
}

// parseH2loadOutput takes the latencies from the log, which has a line per request: start, status, microseconds.
func parseH2loadOutput(out *toolOutput, log string) (Sample, error) {
	var latencies Latencies
	for line := range strings.Lines(log) {
		micros, err := strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, '\t')+1:]))
		if err != nil {
			return Sample{}, err
		}
		latencies = append(latencies, time.Duration(micros)*time.Microsecond)
	}
	out.parseNumber(`Application protocol: h#\n`) // "h2"; without it h2load has fallen back to HTTP/1.1
	sample := Sample{
		Requests: out.parseCount(`# done`),
		Refused:  out.parseCount(`# 4xx`) + out.parseCount(`# 5xx`),
		Failed:   out.parseCount(`# errored`),
		Bytes:    out.parseCount(`\(#\) total`),
		Elapsed:  out.parseDuration(`finished in #s`, time.Second),
		P99:      latencies.Percentile(99),
	}
	return sample, out.err
}

func runWithTempFile(run func(path string) (Sample, error)) (Sample, error) {
	dir, err := os.MkdirTemp("", "loadtest-")
	if err != nil {
		return Sample{}, err
	}
	defer os.RemoveAll(dir)
	return run(filepath.Join(dir, "output"))
}
