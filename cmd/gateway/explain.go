package main

import (
	"net/netip"
	"os"

	"github.com/spf13/cobra"

	"gateway/internal/ops/explain"
)

func init() {
	cmd := &cobra.Command{
		Use:               "explain METHOD URL",
		Short:             "Show the routes, limits and script that a request matches",
		Long:              "Show the routes, limits and script that a request matches. URL is absolute, or only a path and query.",
		Example:           "  gateway explain POST /login -d email=a@example.com -H 'X-Key: abc'",
		Args:              requireArgs(0, "METHOD", "URL"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	configFile := addConfigFlag(cmd)
	var request explain.Request
	flags := cmd.Flags()
	flags.StringArrayVarP(&request.Header, "header", "H", nil, "a request header, as `'NAME: VALUE'`; repeatable")
	flags.StringVarP(&request.Body, "data", "d", "", "the request `BODY`: a form, unless a Content-Type header says otherwise")
	flags.TextVar(&request.From, "from", netip.MustParseAddr("203.0.113.1"), "the connection's source `ADDR`")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		request.Method, request.URL = args[0], args[1]
		if err := request.Validate(); err != nil {
			return usageError{err}
		}
		cfg, err := configFile.loadConfig()
		if err != nil {
			return err
		}
		return explain.Write(os.Stdout, cfg, request)
	}
	registerCommand(configGroup, cmd)
}
