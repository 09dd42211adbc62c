// Package policy decides whether a request is admitted. It is the one
// implementation of the request phases that serve, explain and replay share.
//
// A request passes through IdentifyClient, Evaluate, ObserveResponse if it was
// admitted and has a response, and always FinishRequest. Time is a parameter,
// so that a log can be replayed.
package policy

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/gaissmai/bart"

	"gateway/internal/admission/challenge"
	"gateway/internal/admission/clientip"
	"gateway/internal/admission/identity"
	"gateway/internal/config"
	"gateway/internal/routing/docroot"
	"gateway/internal/routing/phpparam"
	"gateway/internal/routing/route"
	"gateway/limit"
)

// Policy is a compiled config. After Commit it is safe for concurrent use.
// A request must use one Policy from IdentifyClient to FinishRequest.
type Policy struct {
	// RedirectsToHTTPS redirects plain HTTP to HTTPSPort. Both come from
	// the config, and may be overridden before the first request.
	RedirectsToHTTPS bool
	HTTPSPort        uint16

	config         *config.Config
	state          *State
	clientResolver *clientip.Resolver
	addressActions bart.Table[addressAction]
	routes         *route.Table
	upstreamRoots  map[string]upstreamRoot
	isReplaying    bool

	limits        []*Limit
	limitsByRoute [][]*Limit // by route.Route.Index
	tiers         []tier

	// Set by Commit.
	refusalRatios map[*config.Fallback]*refusalRatio
	tokenVerifier *identity.Verifier // nil without jwt
}

// Prepare compiles cfg without changing state. Call Commit before the first request.
func Prepare(cfg *config.Config, state *State) (*Policy, error) {
	paramNames := new(phpparam.Names)
	routes, err := route.New(cfg, paramNames)
	if err != nil {
		return nil, err
	}
	p := &Policy{
		config:         cfg,
		state:          state,
		clientResolver: clientip.NewResolver(cfg.TrustedProxies, cfg.ClientIPHeader),
		routes:         routes,
		upstreamRoots:  make(map[string]upstreamRoot),
		tiers:          newTiers(cfg.Tiers, paramNames),
	}
	if cfg.TLS != nil && cfg.TLS.Redirect {
		p.RedirectsToHTTPS, p.HTTPSPort = true, parsePort(cfg.TLS.Listen[0])
	}
	for _, prefix := range cfg.Exempt {
		p.addressActions.Insert(prefix, actionExempt)
	}
	for _, prefix := range cfg.Deny {
		p.addressActions.Insert(prefix, actionDeny)
	}
	for i, upstream := range cfg.Upstreams {
		root := docroot.New(upstream)
		p.upstreamRoots[upstream.Name] = upstreamRoot{
			isHTTP: !upstream.PHP && !upstream.Static,
			root:   root, frontController: upstream.Index, mask: newUpstreamMask(i), htaccessSite: newHtaccessSite(upstream, root, state.htaccessCache),
		}
	}
	p.addLimits(paramNames)
	return p, nil
}

// Commit attaches the policy to its State and installs its rules in the limiter. It cannot fail.
func (p *Policy) Commit(now time.Time) {
	p.state.attachPolicy(p)
	p.state.limiter.SetRules(now, p.listRules())
}

func parsePort(address string) uint16 {
	_, service, _ := net.SplitHostPort(address) // validated by config
	port, _ := net.LookupPort("tcp", service)
	return uint16(port)
}

func (p *Policy) addLimits(paramNames *phpparam.Names) {
	limitsByName := make(map[string]*Limit)
	p.limitsByRoute = make([][]*Limit, len(p.config.Routes))
	for i, r := range p.config.Routes {
		for _, settings := range r.Limits {
			l := limitsByName[settings.Name]
			if l == nil {
				l = newLimit(settings, p.config, paramNames)
				l.Index = len(p.limits)
				limitsByName[l.Name], p.limits = l, append(p.limits, l)
			}
			p.limitsByRoute[i] = append(p.limitsByRoute[i], l)
		}
	}
}

func (p *Policy) listRules() []*limit.Rule {
	var rules []*limit.Rule
	for _, l := range p.limits {
		for _, quota := range l.Quotas {
			if quota.rule != nil {
				rules = append(rules, quota.rule)
			}
		}
	}
	return rules
}

// Limits returns every limit once, in the config's order.
func (p *Policy) Limits() []*Limit { return slices.Clip(p.limits) }

// Challenges returns the issuer of challenges and clearances.
func (p *Policy) Challenges() *challenge.Authority { return p.state.Challenges }

// ParseKey parses the KEY of ban, unban and reset: an address, a range within
// one client, a displayed hash, or a key's text.
func (p *Policy) ParseKey(text string) limit.Client {
	if addr, err := netip.ParseAddr(text); err == nil {
		return p.maskAddress(addr.WithZone("").Unmap())
	}
	if network, err := netip.ParsePrefix(text); err == nil && (network.IsSingleIP() || network.Addr().Is6() && !network.Addr().Is4In6() && network.Bits() >= p.config.IPv6Prefix) {
		return p.maskAddress(network.Addr().Unmap())
	}
	return limit.ParseClient(text)
}

// maskAddress returns the ip key of addr: an IPv6 address is reduced to ipv6_prefix.
func (p *Policy) maskAddress(addr netip.Addr) limit.Client {
	if addr.Is6() {
		network, _ := addr.Prefix(p.config.IPv6Prefix) // validated by config
		addr = network.Addr()
	}
	return limit.NewAddrClient(addr)
}
