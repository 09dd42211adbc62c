package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

// This replaces cobra's completion command, which exits 0 for an unknown shell.
func init() {
	shells := []string{"bash", "zsh", "fish", "powershell"}
	registerCommand(helpGroup, &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print a shell completion script",
		Long:  "Print the completion script for SHELL: " + strings.Join(shells, ", ") + ".",
		Example: `  gateway completion bash > /etc/bash_completion.d/gateway
  gateway completion zsh > "${fpath[1]}/_gateway"
  gateway completion fish > ~/.config/fish/completions/gateway.fish`,
		Args:      requireArgs(0, "SHELL"),
		ValidArgs: shells,
		RunE: func(_ *cobra.Command, args []string) error {
			switch args[0] {
			case "bash":
				return rootCommand.GenBashCompletionV2(os.Stdout, true)
			case "zsh":
				return rootCommand.GenZshCompletion(os.Stdout)
			case "fish":
				return rootCommand.GenFishCompletion(os.Stdout, true)
			case "powershell":
				return rootCommand.GenPowerShellCompletionWithDesc(os.Stdout)
			}
			return usageError{fmt.Errorf("unknown shell %q; expected one of %s", args[0], strings.Join(shells, ", "))}
		},
	})
}
