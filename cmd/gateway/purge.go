package main

import (
	"errors"

	"github.com/spf13/cobra"

	"gateway/internal/ops/admin"
)

func init() {
	var request admin.PurgeRequest
	cmd := &cobra.Command{
		Use:   "purge [URL...]",
		Short: "Remove cached responses",
		Long:  "Remove cached responses on every gateway.\nThe scheme and port of a URL are ignored. The flags may be repeated.",
	}
	selector := addGatewaySelector(cmd)
	cmd.Flags().StringArrayVar(&request.Prefixes, "prefix", nil, "purge every URL that starts with `URL`")
	cmd.Flags().StringArrayVar(&request.Tags, "tag", nil, "purge the responses that have `TAG`")
	cmd.Flags().BoolVar(&request.All, "all", false, "purge everything")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if request.URLs = args; len(args)+len(request.Prefixes)+len(request.Tags) == 0 && !request.All {
			return usageError{errors.New("missing argument: give a URL, --prefix, --tag or --all")}
		}
		return selector.callEachGateway(func(gateway admin.Client) (string, error) {
			response, err := gateway.Purge(request)
			if response.Shared {
				return "Purged, and published to the other gateways.\n", err
			}
			return "Purged.\n", err
		})
	}
	registerCommand(controlGroup, cmd)
}
