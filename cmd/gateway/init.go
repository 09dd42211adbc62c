package main

import (
	"os"

	"github.com/spf13/cobra"

	"gateway/internal/ops/scaffold"
)

func init() {
	cmd := &cobra.Command{
		Use:               "init DIR",
		Short:             "Print a config for the PHP site in a directory",
		Long:              "Print a config for the PHP site in DIR, which is the application's directory or its document root.",
		Example:           "  gateway init /var/www/site > gateway.yaml",
		Args:              requireArgs(0, "DIR"),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	var options scaffold.Options
	cmd.Flags().StringVar(&options.PoolFile, "pool", "", "the site's PHP-FPM pool `FILE` or directory, if it is not found on this host")
	cmd.Flags().StringVar(&options.Listen, "listen", ":8080", "the `ADDR` to listen on")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		options.Dir = args[0]
		return scaffold.Write(os.Stdout, options)
	}
	registerCommand(configGroup, cmd)
}
