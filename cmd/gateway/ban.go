package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"gateway/internal/ops/admin"
)

func init() {
	cmd := &cobra.Command{
		Use:     "ban ADDR",
		Short:   "Refuse an address or a range on every route",
		Example: "  gateway ban 203.0.113.7 --for 7d\n  gateway ban 203.0.113.0/24",
		Args:    requireArgs(0, "ADDR"),
	}
	selector := addGatewaySelector(cmd)
	duration := cmd.Flags().String("for", admin.DefaultBanDuration, "the ban's `DURATION`, such as 15min or 7d")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return selector.callEachGateway(func(gateway admin.Client) (string, error) {
			ban, err := gateway.Ban(args[0], *duration)
			return fmt.Sprintf("Banned %s until %s.\n", ban.Key, ban.Until.Local().Format(time.DateTime+" MST")) + ban.FormatPendingNote(), err
		})
	}
	registerCommand(controlGroup, cmd)
}
