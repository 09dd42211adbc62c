package main

import (
	"github.com/spf13/cobra"

	"gateway/internal/ops/admin"
)

func init() {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Reload the config file",
		Long:  "Reload the config file. If it is invalid, print its errors and keep the previous config.",
		Args:  requireArgs(0),
	}
	selector := addGatewaySelector(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		return selector.callEachGateway(func(gateway admin.Client) (string, error) {
			return "Reloaded.\n", gateway.Reload()
		})
	}
	registerCommand(controlGroup, cmd)
}
