package main

import (
	"github.com/spf13/cobra"

	"gateway/internal/ops/admin"
)

func init() {
	cmd := &cobra.Command{
		Use:   "bans [SEARCH]",
		Short: "List the active bans",
		Long:  "List the active bans, newest first. SEARCH is an address, a key, or a substring of one.",
		Args:  requireArgs(1),
	}
	selector := addGatewaySelector(cmd)
	selector.addJSONFlag(cmd)
	maxCount := cmd.Flags().Int("max", admin.DefaultMaxBans, "list at most `N` bans")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		search := ""
		if len(args) > 0 {
			search = args[0]
		}
		return printListing(selector, func(gateway admin.Client) (admin.Bans, error) {
			return gateway.ListBans(search, *maxCount)
		})
	}
	registerCommand(controlGroup, cmd)
}
