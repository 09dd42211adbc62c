package main

import (
	"github.com/spf13/cobra"

	"gateway/internal/ops/admin"
)

func init() {
	cmd := &cobra.Command{
		Use:   "unban KEY",
		Short: "Remove a key's bans",
		Long:  "Remove a key's bans. KEY is an address, a range, or a key as bans prints it; quote one that starts with #.",
		Args:  requireArgs(0, "KEY"),
	}
	selector := addGatewaySelector(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return selector.callEachGateway(func(gateway admin.Client) (string, error) {
			response, err := gateway.Unban(args[0])
			if response.BannedRange != "" {
				return response.Key + " is still refused by the ban of " + response.BannedRange + ". Unban that range to admit it.\n", err
			}
			if response.Lifted == 0 {
				return response.Key + " was not banned. If it is over a limit, reset clears its counters.\n", err
			}
			return "Unbanned " + response.Key + ".\n" + response.FormatPendingNote(), err
		})
	}
	registerCommand(controlGroup, cmd)
}
