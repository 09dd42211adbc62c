package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"gateway/internal/backend/upstream"
)

func init() {
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Report every error in a config file",
		Long:  "Report every error and warning in a config file. Warnings alone leave the exit code at 0.",
		Args:  requireArgs(1),
	}
	configFile := addConfigFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			if configFile.path != "" {
				return usageError{errors.New("pass the config file as FILE or with -c, not both")}
			}
			configFile.path = args[0]
		}
		cfg, err := configFile.loadConfig()
		if err != nil {
			return err
		}
		for _, warning := range slices.Concat(cfg.Warnings, cfg.ListSocketWarnings(), upstream.ListWorkerWarnings(cfg)) {
			fmt.Fprintln(os.Stderr, warning)
		}
		writeHtaccessWarnings(os.Stderr, cfg)
		_, err = fmt.Printf("%s is valid\n", configFile.resolvePath())
		return err
	}
	registerCommand(configGroup, cmd)
}
