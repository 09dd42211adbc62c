package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func init() {
	registerCommand(helpGroup, &cobra.Command{
		Use:               "man",
		Short:             "Print the man page",
		Example:           "  gateway man | man -l -\n  gateway man > /usr/local/share/man/man1/gateway.1",
		Args:              requireArgs(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Print(renderManPage(rootCommand))
			return err
		},
	})
}

// renderManPage returns gateway(1) in roff. cobra/doc would write one page per
// command, and link a Markdown renderer and a second YAML library to do so.
func renderManPage(root *cobra.Command) string {
	var page manPage
	page.addMacro(fmt.Sprintf(`TH GATEWAY 1 "" "gateway %s" "User Commands"`, getVersion()))
	page.addSection("NAME", "gateway - "+root.Short)
	page.addSection("SYNOPSIS", "gateway COMMAND [ARGUMENT...] [flags]")
	page.addSection("DESCRIPTION", "Flags may precede or follow arguments. Every command accepts --help; gateway --version prints the version.")
	for _, group := range root.Groups() {
		page.addMacro("SH " + strings.ToUpper(strings.TrimSuffix(group.Title, ":")))
		for _, cmd := range root.Commands() {
			if cmd.GroupID == group.ID {
				page.addCommand(cmd)
			}
		}
	}
	page.addSection("EXIT STATUS", fmt.Sprintf("0 on success, %d on failure, %d for an invalid command line.", exitFailure, exitUsage))
	page.addSection("FILES", "Without -c, the config file is "+defaultConfigHelp+".")
	return page.String()
}

type manPage struct{ strings.Builder }

var roffEscaper = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "~", `\(ti`, "\n", "\n\\&")

func (p *manPage) addMacro(macro string) { p.WriteString("." + macro + "\n") }

// addText starts each line with \&, so that roff never reads one as a macro.
func (p *manPage) addText(text string) { p.WriteString(`\&` + roffEscaper.Replace(text) + "\n") }

func (p *manPage) addSection(title, text string) {
	p.addMacro("SH " + title)
	p.addText(text)
}

func (p *manPage) addCommand(cmd *cobra.Command) {
	p.addMacro("SS gateway " + cmd.Use)
	p.addText(cmp.Or(cmd.Long, cmd.Short+"."))
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		placeholder, usage := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + placeholder)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		if !slices.Contains([]string{"", "false", "[]"}, flag.DefValue) {
			usage += " (default " + flag.DefValue + ")"
		}
		p.addMacro("TP\n.B")
		p.addText(name)
		p.addText(usage)
	})
	if cmd.Example != "" {
		p.addMacro("PP\n.EX")
		p.addText(cmd.Example)
		p.addMacro("EE")
	}
}
