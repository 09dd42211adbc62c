package main

import (
	"github.com/spf13/cobra"

	"gateway/internal/ops/admin"
)

func init() {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show traffic, limits, upstreams, the store and warnings",
		Args:  requireArgs(0),
	}
	selector := addGatewaySelector(cmd)
	selector.addJSONFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error { return printListing(selector, admin.Client.GetStatus) }
	registerCommand(controlGroup, cmd)
}
