package main

import (
	"github.com/spf13/cobra"

	"gateway/internal/ops/admin"
)

func init() {
	cmd := &cobra.Command{
		Use:     "lookup KEY",
		Short:   "Show a client's limits and bans",
		Long:    "Show the state of each limit for a client, and its bans.\nKEY is an address, a user, a key's text or hash, or one part of a key that has several.",
		Example: "  gateway lookup 203.0.113.7\n  gateway lookup user@example.com",
		Args:    requireArgs(0, "KEY"),
	}
	selector := addGatewaySelector(cmd)
	selector.addJSONFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return printListing(selector, func(gateway admin.Client) (admin.Lookup, error) { return gateway.LookUpClient(args[0]) })
	}
	registerCommand(controlGroup, cmd)
}
