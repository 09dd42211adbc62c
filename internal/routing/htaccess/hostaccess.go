package htaccess

import (
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strings"
)

// hostAccess holds the Order, Allow, Deny and Satisfy directives of a section.
// As in mod_access_compat, any one of them replaces all of the parent directory's.
type hostAccess struct {
	orderDirective *Directive
	// denyByDefault has the methods under "Order Allow,Deny", and satisfyAny those under "Satisfy Any".
	denyByDefault, satisfyAny methodSet
	allowRules, denyRules     []hostRule
}

// hostRule is one argument of Allow or Deny.
type hostRule struct {
	directive *Directive
	methods   methodSet
	network   netip.Prefix
	condition condition // used if network is not valid
}

var loopbackNetworks = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32"), netip.MustParsePrefix("::1/128")}

var errHostName = errors.New("host names are not supported, because they need reverse DNS lookups; use addresses")

func (c *compiler) getHostAccess() *hostAccess {
	if c.section.hostAccess == nil {
		c.section.hostAccess = new(hostAccess)
	}
	return c.section.hostAccess
}

func (c *compiler) compileOrder(n *node) error {
	access := c.getHostAccess()
	switch strings.ToLower(strings.Join(splitWordsBeforeComment(n.arguments), "")) {
	case "allow,deny", "mutual-failure":
		access.denyByDefault |= c.methods
	case "deny,allow":
		access.denyByDefault &^= c.methods
	default:
		return errors.New(`expected "Allow,Deny" or "Deny,Allow"`)
	}
	access.orderDirective = n.Directive
	return nil
}

func (c *compiler) compileSatisfy(n *node) error {
	switch word, _ := cutWord(n.arguments); strings.ToLower(word) {
	case "any":
		c.getHostAccess().satisfyAny |= c.methods
	case "all":
		c.getHostAccess().satisfyAny &^= c.methods
	default:
		return errors.New("expected Any or All")
	}
	return nil
}

func (c *compiler) compileHostRule(n *node) error {
	words := splitWordsBeforeComment(n.arguments)
	if len(words) < 2 || !strings.EqualFold(words[0], "from") {
		return errors.New(`expected "from" and at least one address`)
	}
	rules := &c.getHostAccess().denyRules
	if n.name == "allow" {
		rules = &c.getHostAccess().allowRules
	}
	for _, word := range words[1:] {
		rule := hostRule{directive: n.Directive, methods: c.methods}
		var err error
		switch lower := strings.ToLower(word); {
		case lower == "all":
			rule.condition = func(*Evaluation) bool { return true }
		case lower == "localhost":
			rule.condition = newNetworkCondition(loopbackNetworks)
		case strings.HasPrefix(lower, "env="):
			name, isNegated := strings.CutPrefix(word[len("env="):], "!")
			rule.condition = negateIf(isNegated, newVariableCondition([]string{name}))
		default:
			rule.network, err = parseNetwork(word)
		}
		switch {
		case err == nil:
			*rules = append(*rules, rule)
		case errors.Is(err, errHostName) && n.name == "allow":
			c.addDiagnostic(n.Directive, fmt.Sprintf("%q allows no client: %v", word, err), false)
		default:
			return err
		}
	}
	return nil
}

// parseNetwork reads an address, a partial IPv4 address such as 10.1, a CIDR range, or an address with a netmask.
func parseNetwork(text string) (netip.Prefix, error) {
	addressText, maskText, hasMask := strings.Cut(text, "/")
	if !hasMask && strings.Trim(text, "0123456789.") != "" && !strings.Contains(text, ":") {
		return netip.Prefix{}, errHostName
	}
	cidr := text
	if mask, err := netip.ParseAddr(maskText); err == nil && mask.Is4() {
		octets := mask.As4()
		value := uint32(octets[0])<<24 | uint32(octets[1])<<16 | uint32(octets[2])<<8 | uint32(octets[3])
		if length := bits.OnesCount32(value); length == bits.LeadingZeros32(^value) {
			cidr = fmt.Sprintf("%s/%d", addressText, length)
		}
	} else if !hasMask && strings.Contains(text, ":") {
		cidr += "/128"
	} else if !hasMask {
		text := strings.TrimSuffix(text, ".")
		octetCount := strings.Count(text, ".") + 1
		cidr = fmt.Sprintf("%s%s/%d", text, strings.Repeat(".0", max(0, 4-octetCount)), 8*octetCount)
	}
	network, err := netip.ParsePrefix(cidr)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%q is not an address or a network", text)
	}
	return network.Masked(), nil
}

func newNetworkCondition(networks []netip.Prefix) condition {
	return func(e *Evaluation) bool {
		return slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Contains(e.request.Client) })
	}
}

// newVariableCondition is true if any of the named environment variables is set.
func newVariableCondition(names []string) condition {
	variableNames := make([][]byte, len(names))
	for i, name := range names {
		variableNames[i] = []byte(name)
	}
	return func(e *Evaluation) bool {
		return slices.ContainsFunc(variableNames, func(name []byte) bool { return e.findVariable(name) >= 0 })
	}
}

// isAllowedByHost evaluates Order, Allow and Deny.
func (e *Evaluation) isAllowedByHost(access *hostAccess, method methodSet) bool {
	allowedBy, deniedBy := e.findHostRule(access.allowRules, method), e.findHostRule(access.denyRules, method)
	deniesByDefault := access.denyByDefault&method != 0
	switch {
	case deniedBy != nil && (deniesByDefault || allowedBy == nil):
		e.recordStep(deniedBy, "denies", nil)
		return false
	case allowedBy != nil:
		e.recordStep(allowedBy, "allows", nil)
	case deniesByDefault:
		e.recordStep(access.orderDirective, "denies, since no Allow matches", nil)
		return false
	}
	return true
}

func (e *Evaluation) findHostRule(rules []hostRule, method methodSet) *Directive {
	for i := range rules {
		rule := &rules[i]
		if rule.methods&method != 0 && (rule.network.Contains(e.request.Client) || rule.condition != nil && rule.condition(e)) {
			return rule.directive
		}
	}
	return nil
}
