package main

import (
	"github.com/spf13/cobra"
)

// This replaces cobra's help command, which exits 0 for an unknown name.
func init() {
	cmd := &cobra.Command{
		Use:   "help [COMMAND]",
		Short: "Describe a command",
		Args:  requireArgs(1),
		ValidArgsFunction: func(*cobra.Command, []string, string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
			for _, cmd := range rootCommand.Commands() {
				if cmd.IsAvailableCommand() {
					names = append(names, cobra.CompletionWithDesc(cmd.Name(), cmd.Short))
				}
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(_ *cobra.Command, args []string) error {
			target, _, err := rootCommand.Find(args)
			if err != nil {
				return usageError{err}
			}
			target.InitDefaultHelpFlag()
			return target.Help()
		},
	}
	registerCommand(helpGroup, cmd)
	rootCommand.SetHelpCommand(cmd)
}
