// Command gateway is a rate-limiting reverse proxy for PHP sites.
//
// Each subcommand is one file whose init function calls registerCommand. Help,
// shell completion and the man page are generated from what it registers.
package main

import (
	"errors"
	"fmt"
	"os"
	_ "time/tzdata" // for the timezone setting, on hosts and images without zone files

	"github.com/spf13/cobra"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// The groups under which help and the man page list commands.
var (
	configGroup  = &cobra.Group{ID: "config", Title: "Commands:"}
	controlGroup = &cobra.Group{ID: "control", Title: "Commands for a running gateway:"}
	helpGroup    = &cobra.Group{ID: "help", Title: "Help commands:"}
)

var rootCommand = newRootCommand()

// commandStarted distinguishes a command's errors from the parser's, which are all usage errors.
var commandStarted bool

func newRootCommand() *cobra.Command {
	var showVersion bool
	root := &cobra.Command{
		Use:              "gateway",
		Short:            "A rate-limiting reverse proxy for PHP sites",
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { commandStarted = true },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if showVersion {
				return printVersion()
			}
			return cmd.Help()
		},
	}
	root.Flags().BoolVar(&showVersion, "version", false, "print the version")
	root.AddGroup(configGroup, controlGroup, helpGroup)
	return root
}

// registerCommand adds cmd to the program. Its arguments complete as file names
// unless it sets ValidArgs or ValidArgsFunction.
func registerCommand(group *cobra.Group, cmd *cobra.Command) {
	cmd.GroupID = group.ID
	cmd.Flags().SortFlags = false
	rootCommand.AddCommand(cmd)
}

func main() {
	cmd, err := rootCommand.ExecuteC()
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, err)
	if commandStarted && !errors.As(err, new(usageError)) {
		os.Exit(exitFailure)
	}
	fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	os.Exit(exitUsage)
}
