package htaccess

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// decision is the result of a requirement, as in mod_authz_core.
type decision uint8

const (
	decisionNeutral decision = iota
	decisionGranted
	decisionDenied
	decisionNeedsUser
)

var decisionNames = [...]string{"is neutral", "grants", "denies", "needs a user"}

// requirement is a Require directive, or a group of requirements.
type requirement struct {
	directive *Directive
	methods   methodSet
	isNegated bool

	condition condition // nil for a group
	needsUser bool

	children    []*requirement
	requiresAll bool
}

// authorization holds the Require directives of a section.
type authorization struct {
	root *requirement // nil if there are none
	// merging is the lower-case argument of AuthMerging, or "".
	merging string
}

func (c *compiler) compileAuthMerging(n *node) error {
	merging := strings.ToLower(n.arguments)
	if merging != "off" && merging != "and" && merging != "or" {
		return errors.New("expected Off, And or Or")
	}
	c.section.authorization.merging = merging
	return nil
}

// addRequirement adds r to the enclosing group. The top level of a section is an implicit <RequireAny>.
func (c *compiler) addRequirement(r *requirement) error {
	group := c.requireGroup
	if group == nil {
		if c.section.authorization.root == nil {
			c.section.authorization.root = new(requirement)
		}
		group = c.section.authorization.root
	}
	if r.isNegated && !group.requiresAll {
		return errors.New("a negated requirement is valid only inside <RequireAll>")
	}
	group.children = append(group.children, r)
	group.methods |= r.methods
	return nil
}

func (c *compiler) compileRequireGroup(n *node) error {
	c.markAccessDirective()
	group := &requirement{requiresAll: n.name == "requireall", isNegated: n.name == "requirenone"}
	outerGroup := c.requireGroup
	c.requireGroup = group
	c.compileNodes(n.children)
	c.requireGroup = outerGroup
	if len(group.children) == 0 {
		return errors.New("the container has no valid Require directive")
	}
	return c.addRequirement(group)
}

func (c *compiler) compileRequire(n *node) (err error) {
	r := &requirement{directive: n.Directive, methods: c.methods}
	provider, arguments := cutWord(n.arguments)
	if strings.EqualFold(provider, "not") {
		r.isNegated = true
		provider, arguments = cutWord(arguments)
	}
	provider = strings.ToLower(provider)
	r.needsUser = provider == "valid-user" || provider == "user" || provider == "group" ||
		provider == "expr" && strings.Contains(strings.ToUpper(arguments), "%{REMOTE_USER}")
	if r.condition, err = c.compileProvider(provider, arguments); err != nil {
		return err
	}
	return c.addRequirement(r)
}

func (c *compiler) compileProvider(provider, arguments string) (condition, error) {
	words := splitWordsBeforeComment(arguments)
	switch provider {
	case "valid-user":
		return func(*Evaluation) bool { return true }, nil
	case "local":
		return func(e *Evaluation) bool {
			return e.request.Client.IsLoopback() || e.request.Client == e.request.HTTP.Local.Addr()
		}, nil
	case "all", "ip", "host", "env", "method", "user", "group", "expr":
		if len(words) == 0 {
			return nil, fmt.Errorf("the provider %q needs an argument", provider)
		}
		return c.compileProviderArguments(provider, arguments, words)
	case "ssl":
		return func(e *Evaluation) bool { return e.request.HTTPS }, nil
	}
	return nil, fmt.Errorf("the provider %q is not supported", provider)
}

func (c *compiler) compileProviderArguments(provider, arguments string, words []string) (condition, error) {
	switch provider {
	case "all":
		isGranted := strings.EqualFold(words[0], "granted")
		if len(words) > 1 || !isGranted && !strings.EqualFold(words[0], "denied") {
			return nil, errors.New(`expected "all granted" or "all denied"`)
		}
		return func(*Evaluation) bool { return isGranted }, nil
	case "ip":
		networks := make([]netip.Prefix, len(words))
		for i, word := range words {
			var err error
			if networks[i], err = parseNetwork(word); err != nil {
				return nil, err
			}
		}
		return newNetworkCondition(networks), nil
	case "host":
		if len(words) > 1 || !strings.EqualFold(words[0], "localhost") {
			return nil, errHostName
		}
		return newNetworkCondition(loopbackNetworks), nil
	case "env":
		return newVariableCondition(words), nil
	case "method":
		methods, err := parseMethods(words)
		return func(e *Evaluation) bool { return methods&getMethodBit(e.getMethod()) != 0 }, err
	case "user":
		return func(e *Evaluation) bool { return slices.Contains(words, string(e.User)) }, nil
	case "group":
		return func(e *Evaluation) bool { return e.isInAnyGroup(words) }, nil
	}
	if len(arguments) > 1 && arguments[0] == '"' && arguments[len(arguments)-1] == '"' {
		arguments = arguments[1 : len(arguments)-1]
	}
	return c.compileCondition(arguments)
}

// authorizeSections evaluates the requirements that are in effect after sections.
// Without any, it grants access.
func (e *Evaluation) authorizeSections(sections []activeSection, method methodSet, hasUser bool) decision {
	for i, active := range slices.Backward(sections) {
		root, merging := active.authorization.root, active.authorization.merging
		switch {
		case root == nil && merging == "off":
			return decisionGranted
		case root == nil:
			continue
		case merging == "" || merging == "off" || findSetting(sections[:i], func(s *section) *requirement { return s.authorization.root }) == nil:
			return e.evaluateRequirement(root, method, true, hasUser)
		}
		requiresAll := merging == "and"
		inherited := e.authorizeSections(sections[:i], method, hasUser)
		return combineDecisions(inherited, e.evaluateRequirement(root, method, requiresAll, hasUser), requiresAll)
	}
	return decisionGranted
}

func (e *Evaluation) evaluateRequirement(r *requirement, method methodSet, parentRequiresAll, hasUser bool) (result decision) {
	switch {
	case r.methods&method == 0 && parentRequiresAll:
		return decisionGranted
	case r.methods&method == 0:
		return decisionNeutral
	case r.condition == nil:
		for _, child := range r.children {
			result = combineDecisions(result, e.evaluateRequirement(child, method, r.requiresAll, hasUser), r.requiresAll)
			if r.requiresAll && result == decisionDenied || !r.requiresAll && result == decisionGranted {
				break
			}
		}
	case r.needsUser && !hasUser:
		result = decisionNeedsUser
	case r.condition(e):
		result = decisionGranted
	default:
		result = decisionDenied
	}
	if r.isNegated && result == decisionGranted {
		result = decisionDenied
	} else if r.isNegated {
		result = decisionNeutral
	}
	if r.directive != nil {
		e.recordStep(r.directive, decisionNames[result], nil)
	}
	return result
}

func combineDecisions(a, b decision, requiresAll bool) decision {
	precedence := [...]decision{decisionGranted, decisionNeedsUser, decisionDenied}
	if requiresAll {
		precedence[0], precedence[2] = decisionDenied, decisionGranted
	}
	for _, candidate := range precedence {
		if a == candidate || b == candidate {
			return candidate
		}
	}
	return decisionNeutral
}
