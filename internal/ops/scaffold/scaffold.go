// Package scaffold writes an initial config for a PHP site on this machine.
package scaffold

import (
	"io"
	"strconv"
	"strings"
)

// Options select which site to describe.
type Options struct {
	Dir      string // the application, or its document root
	PoolFile string // the file or directory of its PHP-FPM pool; empty to search this host
	Listen   string
}

// Write prints a commented config for the site.
func Write(w io.Writer, o Options) error {
	site, err := detectSite(o.Dir)
	if err != nil {
		return err
	}
	pools, err := findPools(o.PoolFile)
	if err != nil {
		return err
	}
	return renderConfig(w, o.Listen, site, rankPools(pools, site.Root))
}

// formatYAMLValue writes text so that the config loader reads it back unchanged.
func formatYAMLValue(text string) string {
	quoted := strconv.Quote(strings.ReplaceAll(text, "${", "$${"))
	if quoted[1:len(quoted)-1] != text || strings.ContainsAny(text, " #[]*") || strings.Trim(text, ":") != text {
		return quoted
	}
	return text
}
