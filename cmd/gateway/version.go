package main

import (
	"fmt"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
)

// latestRelease is the newest version in CHANGELOG.md; a test keeps the two equal.
const latestRelease = "1.0.0"

// version is set by the linker in `make build`.
var version string

func init() {
	registerCommand(helpGroup, &cobra.Command{
		Use:               "version",
		Short:             "Print the version",
		Args:              requireArgs(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(*cobra.Command, []string) error { return printVersion() },
	})
}

func printVersion() error {
	_, err := fmt.Println("gateway", getVersion())
	return err
}

// getVersion falls back, under `go install`, on the commit that Go records, in the format of scripts/version.sh.
func getVersion() string {
	if version != "" {
		return version
	}
	settings := map[string]string{}
	if info, ok := debug.ReadBuildInfo(); ok {
		if info.Main.Version == "v"+latestRelease {
			return latestRelease
		}
		for _, setting := range info.Settings {
			settings[setting.Key] = setting.Value
		}
	}
	commitTime, err := time.Parse(time.RFC3339, settings["vcs.time"])
	if err != nil {
		return latestRelease + "+devel"
	}
	return fmt.Sprintf("%s+git%s.%.7s", latestRelease, commitTime.Format("20060102"), settings["vcs.revision"])
}
