package main

import (
	"github.com/spf13/cobra"

	"gateway/internal/ops/admin"
)

func init() {
	cmd := &cobra.Command{
		Use:   "reset KEY",
		Short: "Clear a key's counters",
		Long:  "Clear a key's counters under every limit.\nKEY is an address, a key's text, or its hash as status prints it; quote one that starts with #.",
		Args:  requireArgs(0, "KEY"),
	}
	selector := addGatewaySelector(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return selector.callEachGateway(func(gateway admin.Client) (string, error) {
			response, err := gateway.Reset(args[0])
			return "Cleared the counters of " + response.Key + ".\n" + response.FormatPendingNote(), err
		})
	}
	registerCommand(controlGroup, cmd)
}
