package scaffold

import (
	"fmt"
	"io"
	"strings"
)

// The config is rendered without text/template, whose reflective method calls
// would disable the linker's dead-method elimination for the whole binary.
const configFormat = `# A gateway for %s. Save this as gateway.yaml, then:
#   gateway check -c gateway.yaml
#   gateway serve -c gateway.yaml

listen: %s

# For HTTPS, listen on ":80" above and fill this in:
# tls:
#   listen: ":443"
#   acme: {email: you@example.com, domains: example.com}
#   redirect: true

# Behind a CDN or a load balancer, list it here, or all clients count as one:
# trusted_proxies: [private, cloudflare]

upstreams:
  site:
%s
routes:
  - path: /*
%s    # Serve anonymous clients from memory, also while PHP is down:
    # cache: %s
    limits:
      # Per client address; static files are not counted. A dry run only reports
      # what it would refuse. Remove dry_run once the rate suits the site.
      - name: %s
        rate: 600/min
        dry_run: true
%s`

// renderConfig uses pools[0], and lists the other pools in comments.
func renderConfig(w io.Writer, listen string, s site, pools []pool) error {
	preset, limitName := "", "all"
	if s.Preset != "" {
		preset = "    # Limits logins and denies scripts in upload directories.\n    preset: " + s.Preset + "\n"
		limitName = s.Preset + "-all"
	}
	cache := "true" // follows the application's headers
	if s.Preset == "wordpress" {
		cache = "1min" // WordPress states no lifetime
	}
	_, err := fmt.Fprintf(w, configFormat, s.Title, formatYAMLValue(listen), renderUpstream(s, pools), preset, cache, limitName, s.Routes)
	return err
}

func renderUpstream(s site, pools []pool) string {
	var text strings.Builder
	addLine := func(line string) { text.WriteString("    " + line + "\n") }
	if len(pools) == 0 {
		addLine(`# No PHP-FPM pool was found. Put your pool's "listen" value here,`)
		addLine(`# and add its pm.max_children as "workers".`)
		addLine("php: 127.0.0.1:9000")
	} else {
		selected := pools[0]
		addLine("# The pool [" + selected.Name + "] in " + formatYAMLValue(selected.File))
		if selected.Group != "" {
			addLine("# To use its socket, the gateway must run in the group " + selected.Group + ".")
		}
		addLine("php: " + formatYAMLValue(selected.FormatDialAddress()))
		for _, other := range pools[1:] {
			addLine("# php: " + formatYAMLValue(other.FormatDialAddress()) + " # another pool, [" + other.Name + "]")
		}
	}
	addLine("root: " + formatYAMLValue(s.Root))
	if s.Index != "index.php" {
		addLine("index: " + formatYAMLValue(s.Index))
	}
	if s.BasePath != "" {
		addLine("base_path: " + formatYAMLValue(s.BasePath))
	}
	if s.HandlesMissingScript {
		addLine("missing_script: index # a page title may end in .php")
	}
	if pathExists(s.Root + "/.htaccess") {
		addLine("htaccess: all # also its rewrites, redirects and headers")
	}
	if len(pools) > 0 {
		addLine(pools[0].renderWorkers())
	}
	return text.String()
}
