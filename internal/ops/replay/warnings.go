package replay

import (
	"fmt"
	"slices"

	"gateway/internal/config"
)

// minLinesForSingleClient is the number of requests from which a single internal address is probably a proxy.
const minLinesForSingleClient = 20

// addWarnings lists the signs that the log was misread, so that such a report never looks reliable.
func (r *Report) addWarnings(cfg *config.Config, e *engine) {
	addWarningIf := func(condition bool, text string) {
		if condition {
			r.Warnings = append(r.Warnings, text)
		}
	}
	isMajority := func(count int64) bool { return 2*count > r.Requests }
	addWarningIf(4*r.Skipped > r.Requests, fmt.Sprintf("%d of %d lines could not be read.", r.Skipped, r.Skipped+r.Requests))
	addWarningIf(isMajority(e.proxyAsClientCount), "Most lines come from a trusted proxy and name no client, so the proxy was counted as the client.")
	addWarningIf(isMajority(e.untrustedForwardingCount), "Most lines come from a proxy that is not in trusted_proxies, so all its clients were counted as one.")
	addWarningIf(isMajority(e.ambiguousHostCount),
		"Most lines start with two addresses, which were read as the host and the client. If the second is a proxy, list it in trusted_proxies.")
	addWarningIf(len(r.Warnings) == 0 && r.Requests >= minLinesForSingleClient && isMajority(e.internalClientCount),
		"Most clients have a private or loopback address. If those are proxies, the log does not name the real clients.")
	usesHosts := slices.ContainsFunc(cfg.Routes, func(route *config.Route) bool { return len(route.Hosts) > 0 })
	addWarningIf(usesHosts && isMajority(e.noHostRouteCount), "Most lines have no host that a route names, so the limits of those routes were not applied.")
}
