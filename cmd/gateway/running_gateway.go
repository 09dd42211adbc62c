package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"gateway/internal/ops/admin"
	"gateway/internal/ops/control"
)

// gatewaySelector holds the flags shared by the commands that call a running gateway.
type gatewaySelector struct {
	config *configFlag
	asJSON bool
}

func addGatewaySelector(cmd *cobra.Command) *gatewaySelector {
	selector := &gatewaySelector{config: addConfigFlag(cmd)}
	cmd.Flags().Lookup("config").Usage = "the config `FILE` that the gateway runs (default: a gateway that runs from flags, then " + defaultConfigHelp + ")"
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	return selector
}

// addJSONFlag adds --json, which printListing reads.
func (s *gatewaySelector) addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&s.asJSON, "json", false, "print one line of JSON for each gateway")
}

// printListing prints what fetch returns for each selected gateway, as text or as JSON.
func printListing[T interface{ FormatText() string }](s *gatewaySelector, fetch func(admin.Client) (T, error)) error {
	return s.callEachGateway(func(gateway admin.Client) (string, error) {
		listing, err := fetch(gateway)
		if err != nil {
			return "", err
		}
		if !s.asJSON {
			return listing.FormatText(), nil
		}
		encoded, err := json.Marshal(listing)
		return string(encoded) + "\n", err
	})
}

// callEachGateway runs call on each selected gateway, usually one, and prints the output of the calls that succeed.
func (s *gatewaySelector) callEachGateway(call func(admin.Client) (output string, err error)) error {
	gateways, err := s.findGateways()
	if err != nil {
		return err
	}
	var errs []error
	for i, gateway := range gateways {
		if len(gateways) > 1 && !s.asJSON {
			fmt.Printf("== Gateway %d of %d ==\n", i+1, len(gateways))
		}
		output, err := call(gateway)
		if err == nil {
			_, err = fmt.Print(output)
		} else if errors.As(err, new(admin.BadRequestError)) {
			err = usageError{err}
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// findGateways prefers, when -c is absent, a gateway that runs from flags: it has no path to be selected by.
func (s *gatewaySelector) findGateways() ([]admin.Client, error) {
	path := s.config.resolvePath()
	gateways, err := admin.Connect(s.config.path)
	if err != nil && path != s.config.path {
		// An ownership error from the first attempt says more than "not running" from the second.
		if fallback, fallbackErr := admin.Connect(path); !errors.Is(fallbackErr, control.ErrNotRunning) {
			gateways, err = fallback, fallbackErr
		}
	}
	if !errors.Is(err, control.ErrNotRunning) {
		return gateways, err
	}
	if path == "" {
		return nil, errors.New("no gateway is running from flags; pass the config file of a running one with -c FILE")
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no gateway is running %s, and there is no such file", path)
	}
	return nil, fmt.Errorf("no gateway is running %s; if it runs as a service, use sudo", path)
}
