package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"gateway/internal/ops/replay"
)

type replayOptions struct {
	replay.Options
	configFile *configFlag
	asJSON     bool
}

func init() {
	cmd := &cobra.Command{
		Use:     "replay [LOG...]",
		Short:   "Report which requests in access logs the limits would refuse",
		Long:    "Report which requests in access logs the limits would refuse.\nA LOG may be gzipped. With no LOG, or with -, read standard input.",
		Example: "  gateway replay /var/log/nginx/access.log*",
	}
	options := replayOptions{configFile: addConfigFlag(cmd)}
	flags := cmd.Flags()
	flags.BoolVar(&options.asJSON, "json", false, "print the report as JSON")
	flags.StringVar(&options.Host, "host", "", "the host `NAME` of log lines that have none")
	flags.IntVar(&options.Top, "top", 10, "list the `N` most refused clients of each limit")
	cmd.RunE = func(_ *cobra.Command, args []string) error { return runReplay(&options, args) }
	registerCommand(configGroup, cmd)
}

func runReplay(options *replayOptions, paths []string) error {
	if options.Top < 0 || options.Top > replay.MaxTop {
		return usageError{fmt.Errorf("--top is %d; expected 0 to %d", options.Top, replay.MaxTop)}
	}
	if len(paths) == 0 {
		if isTerminal(os.Stdin) {
			return usageError{errors.New("missing argument: LOG; or pipe an access log to standard input")}
		}
		paths = []string{"-"}
	}
	report, err := replayLogs(options, paths)
	if err != nil {
		return err
	}
	if err := printReplayReport(report, options.asJSON); err != nil {
		return err
	}
	if report.Requests == 0 && report.Skipped > 0 {
		return errors.New("no line could be read: replay takes the common and combined formats and the JSON of the gateway, nginx, Caddy, Traefik and Cloudflare, plain or gzipped")
	}
	return nil
}

func replayLogs(options *replayOptions, paths []string) (*replay.Report, error) {
	cfg, err := options.configFile.loadConfig()
	if err != nil {
		return nil, err
	}
	logs := make([]replay.Log, len(paths))
	for i, path := range paths {
		if path == "-" {
			logs[i] = replay.Log{Name: "standard input", Reader: os.Stdin}
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		logs[i] = replay.Log{Name: path, Reader: file}
	}
	if isTerminal(os.Stderr) {
		bar := progressbar.NewOptions64(sumFileSizes(paths), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowBytes(true),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
		defer func() { _ = bar.Finish() }()
		for i := range logs {
			logs[i].Reader = io.TeeReader(logs[i].Reader, progressWriter{bar})
		}
	}
	return replay.Run(cfg, logs, options.Options)
}

func printReplayReport(report *replay.Report, asJSON bool) error {
	if !asJSON {
		return report.WriteText(os.Stdout)
	}
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// sumFileSizes returns -1, which makes the bar a spinner, unless all paths are regular files.
func sumFileSizes(paths []string) int64 {
	var total int64
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			return -1
		}
		total += info.Size()
	}
	return max(total, 1)
}

// progressWriter discards the progress bar's error for a log that grows past its initial size.
type progressWriter struct{ bar io.Writer }

func (w progressWriter) Write(p []byte) (int, error) {
	_, _ = w.bar.Write(p)
	return len(p), nil
}
