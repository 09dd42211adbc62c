package main

import (
	"github.com/spf13/cobra"

	"gateway/internal/ops/admin"
)

func init() {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show what is using the workers",
		Long:  "Rank paths, clients, networks and user agents by the worker time that they used in the last minute.",
		Args:  requireArgs(0),
	}
	selector := addGatewaySelector(cmd)
	selector.addJSONFlag(cmd)
	maxCount := cmd.Flags().Int("max", admin.DefaultTopCount, "list at most `N` entries in each ranking")
	cmd.RunE = func(*cobra.Command, []string) error {
		return printListing(selector, func(gateway admin.Client) (admin.Top, error) { return gateway.GetTop(*maxCount) })
	}
	registerCommand(controlGroup, cmd)
}
