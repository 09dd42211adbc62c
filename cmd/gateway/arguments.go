package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"gateway/internal/config"
)

// usageError is an invalid command line. It makes the process exit with exitUsage.
type usageError struct{ error }

// requireArgs accepts one argument for each of the required names, then up to optionalCount more.
func requireArgs(optionalCount int, required ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < len(required) {
			return fmt.Errorf("missing argument: %s", strings.Join(required[len(args):], " "))
		}
		if maxCount := len(required) + optionalCount; len(args) > maxCount {
			return fmt.Errorf("unexpected argument %q", args[maxCount])
		}
		return nil
	}
}

// defaultConfigPaths are tried in order when -c is absent.
var defaultConfigPaths = []string{"gateway.yaml", "/etc/gateway/gateway.yaml"}

var defaultConfigHelp = strings.Join(defaultConfigPaths, ", then ")

// configFlag is the value of -c, which is empty if the flag is absent.
type configFlag struct{ path string }

func addConfigFlag(cmd *cobra.Command) *configFlag {
	flag := new(configFlag)
	cmd.Flags().StringVarP(&flag.path, "config", "c", "", "the config `FILE` (default "+defaultConfigHelp+")")
	cobra.CheckErr(cmd.MarkFlagFilename("config", "yaml", "yml"))
	return flag
}

// resolvePath returns the flag's value, else the first default path that exists, else "".
// A path that cannot be examined is returned too, so that its error is reported.
func (f *configFlag) resolvePath() string {
	if f.path != "" {
		return f.path
	}
	for _, path := range defaultConfigPaths {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return path
		}
	}
	return ""
}

func (f *configFlag) loadConfig() (*config.Config, error) {
	path := f.resolvePath()
	if path == "" {
		return nil, usageError{fmt.Errorf(`no config file: tried %s; pass -c FILE, or create one with "gateway init DIR"`, defaultConfigHelp)}
	}
	return config.Load(path)
}
