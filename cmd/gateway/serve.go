package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"gateway/internal/config"
	"gateway/internal/server"
	"gateway/internal/server/handover"
)

type serveOptions struct {
	configFile *configFlag
	watch      bool
	inline     config.Flags // the settings that replace a config file
}

func init() {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long: "Run the gateway. SIGHUP reloads the config; SIGTERM drains connections and exits.\n" +
			"With --http or --php it runs from flags and reads no config file.",
		Example:           "  gateway serve -c gateway.yaml --watch\n  gateway serve --http 127.0.0.1:80 --rate 100/min",
		Args:              requireArgs(0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	options := serveOptions{configFile: addConfigFlag(cmd)}
	flags := cmd.Flags()
	flags.BoolVar(&options.watch, "watch", false, "reload when the config file changes")
	flags.StringVar(&options.inline.HTTP, "http", "", "without a file: the `ADDR` of an HTTP upstream")
	flags.StringVar(&options.inline.PHP, "php", "", "without a file: the `ADDR` of PHP-FPM, as host:port or unix:PATH")
	flags.StringVar(&options.inline.Root, "root", "", "without a file: the document root `DIR`")
	flags.StringVar(&options.inline.Listen, "listen", "", "without a file: the `ADDR` to listen on (default :8080)")
	flags.StringVar(&options.inline.Rate, "rate", "", "without a file: the `RATE` limit per address, such as 100/min")
	cmd.RunE = func(*cobra.Command, []string) error { return runServe(&options) }
	registerCommand(configGroup, cmd)
}

func runServe(options *serveOptions) error {
	// Handle signals before anything else, so that an early SIGHUP does not terminate the process.
	reloadSignals := make(chan os.Signal, 1)
	signal.Notify(reloadSignals, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // the reader of a log pipe may exit
	ctx, requestStop := context.WithCancel(context.Background())
	defer requestStop()
	ctx, _ = signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	context.AfterFunc(ctx, func() { signal.Reset(syscall.SIGINT) }) // a second Ctrl-C exits without draining

	process, err := handover.OpenProcess(requestStop)
	if err != nil {
		return err
	}
	gateway, err := options.startServer(process)
	if err != nil {
		process.ReportFailure(err)
		return err
	}
	for isServing := true; isServing; {
		select {
		case <-reloadSignals:
			_ = gateway.Reload() // it logs the result
		case <-ctx.Done():
			isServing = false
		case <-gateway.Replaced():
			isServing = false
		}
	}
	return process.Shutdown(ctx, reloadSignals, gateway.Stop)
}

func (o *serveOptions) startServer(process *handover.Process) (*server.Server, error) {
	cfg, err := o.loadConfig()
	if err != nil {
		return nil, err
	}
	return server.Start(cfg, server.Options{
		Version:  getVersion(),
		Watch:    o.watch,
		Log:      slog.New(slog.NewTextHandler(os.Stderr, nil)),
		Terminal: os.Stderr,
		Process:  process,
	})
}

func (o *serveOptions) loadConfig() (*config.Config, error) {
	switch hasInlineSettings := o.inline != (config.Flags{}); {
	case hasInlineSettings && o.configFile.path != "":
		return nil, usageError{errors.New("--listen, --http, --php, --root and --rate are for serving without a file; put those settings in " + o.configFile.path)}
	case !hasInlineSettings && o.configFile.resolvePath() != "":
		return o.configFile.loadConfig()
	case o.watch:
		return nil, usageError{errors.New("--watch needs a file to watch; add -c FILE")}
	case o.inline.HTTP == "" && o.inline.PHP == "":
		return nil, usageError{errors.New("nothing to serve; pass -c FILE, or --http ADDR, or --php ADDR with --root DIR")}
	}
	cfg, err := config.FromFlags(o.inline)
	if err != nil {
		return nil, usageError{err}
	}
	return cfg, nil
}
