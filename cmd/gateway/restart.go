package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"gateway/internal/ops/admin"
	"gateway/internal/server/handover"
)

func init() {
	cmd := &cobra.Command{
		Use:   "restart",
		Short: "Replace the running process without refusing a connection",
		Long: "Start the binary that is now at the gateway's path, and hand it the listeners, counters and bans.\n" +
			"The old process finishes its requests. If the new one fails to start, the old one keeps serving.\n" +
			"The arguments and the environment stay the same. In a container, this cannot change the image.",
		Args: requireArgs(0),
	}
	selector := addGatewaySelector(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		return selector.callEachGateway(func(gateway admin.Client) (string, error) {
			result, err := handover.RequestRestart(gateway.SocketPath)
			return fmt.Sprintf("Restarted: gateway %s is serving as process %d.\n", result.Version, result.PID), err
		})
	}
	registerCommand(controlGroup, cmd)
}
