package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"gateway/internal/admission/htpasswd"
	"gateway/internal/config"
	"gateway/internal/logutil"
	"gateway/internal/routing/htaccess"
)

// writeHtaccessWarnings reports the .htaccess directives that close a directory, those that
// "htaccess: all" ignores, and the password files that are unreadable or have unusable entries.
func writeHtaccessWarnings(w io.Writer, cfg *config.Config) {
	var passwordFiles []string
	for _, r := range cfg.Routes {
		if r.BasicAuth != nil {
			passwordFiles = append(passwordFiles, r.BasicAuth.File)
		}
	}
	for _, upstream := range cfg.Upstreams {
		if !upstream.ReadsHtaccess() {
			continue
		}
		report := htaccess.Inspect(upstream.Root)
		for _, diagnostic := range report.Diagnostics {
			if diagnostic.ClosesDirectory || upstream.Htaccess == config.HtaccessAll {
				fmt.Fprintln(w, logutil.QuoteUnprintable(diagnostic.String()))
			}
		}
		if report.IsTruncated {
			fmt.Fprintf(w, "%s: warning: the tree is too large to check all of its .htaccess files\n", upstream.Root)
		}
		passwordFiles = append(passwordFiles, report.UserFiles...)
	}
	slices.Sort(passwordFiles)
	for _, filename := range slices.Compact(passwordFiles) {
		if err := htpasswd.CheckFile(filename); err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				fmt.Fprintln(w, "warning: password file:", logutil.QuoteUnprintable(line))
			}
		}
	}
}
