package main

import (
	"os"

	"github.com/spf13/cobra"

	"gateway/internal/config"
)

func init() {
	registerCommand(configGroup, &cobra.Command{
		Use:               "schema",
		Short:             "Print a JSON Schema of the config file, for editors",
		Example:           "  gateway schema > gateway.schema.json",
		Args:              requireArgs(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			_, err := os.Stdout.Write(config.GenerateSchema())
			return err
		},
	})
}
