package config

import (
	"errors"
	"net/netip"
	"strings"

	"gateway/internal/config/yamldecode"
)

// Condition is one element of a route's when or unless. It holds if every field that is
// set matches, and a list matches if any element does.
type Condition struct {
	Paths, Methods           []string // as in Route
	Params, Headers, Cookies []ValueCondition
	Ranges                   []netip.Prefix
	Clients                  []ClientKind
}

// ValueCondition matches a parameter, a header or a cookie.
type ValueCondition struct {
	Name   string
	Values []string // each is exact, "*", or "~" and a valid regular expression
}

var clientKindType = newEnumType[ClientKind]("a kind of client", clientKindNames)

func (l *loader) newConditionsDecoder(target *[]*Condition) yamldecode.Decoder {
	return yamldecode.NewStructType(l.declareCondition).IntoList(target).RejectEmpty()
}

func (l *loader) declareCondition(c *Condition) yamldecode.Mapping {
	return yamldecode.Mapping{SchemaName: "condition", Finish: c.validateFields, Fields: yamldecode.Fields{
		"path": pathPatternType.IntoList(&c.Paths).RejectEmpty().
			Describe("Paths to match, as in a route's path."),
		"methods": methodType.IntoList(&c.Methods).RejectEmpty().
			Describe("HTTP methods to match."),
		"params": newValueConditionsDecoder(&c.Params, func(name string) (string, error) { return name, nil }).
			Describe(`Request parameters to match: an exact value, "*", or ~ and a regular expression.`),
		"header": newValueConditionsDecoder(&c.Headers, parseConditionHeaderName).
			Describe(`Request headers to match: an exact value, "*", or ~ and a regular expression.`),
		"cookie": newValueConditionsDecoder(&c.Cookies, parseConditionCookieName).
			Describe(`Cookies to match: an exact value, "*", or ~ and a regular expression. A name may end in *.`),
		"ip": l.newRangesDecoder(&c.Ranges).RejectEmpty().
			Describe("IP ranges of the client."),
		"client": clientKindType.IntoList(&c.Clients).RejectEmpty().
			Describe("Kinds of client: search_crawler (verified), ai_crawler (by its user agent) or cleared."),
	}}
}

func (c *Condition) validateFields(s yamldecode.Section) {
	if s.Has("ip") && c.Ranges == nil {
		c.Ranges = []netip.Prefix{} // an empty file matches no client
	}
	isEmpty := c.Ranges == nil && len(c.Paths)+len(c.Methods)+len(c.Params)+len(c.Headers)+len(c.Cookies)+len(c.Clients) == 0
	if isEmpty && !s.HasErrors() {
		s.ReportError("has no condition; add path, methods, params, header, cookie, ip or client")
	}
}

func parseConditionHeaderName(name string) (string, error) {
	if strings.EqualFold(name, "Host") {
		return "", errors.New("is matched by the route's host; move it there")
	}
	return parseHeaderName(name)
}

var parseConditionCookieName = newRegexpParser(httpTokenPattern, "is not a cookie name; write it like PHPSESSID or wordpress_logged_in_*")

var conditionValueType = yamldecode.Type[string]{
	BuildSchema: yamldecode.RawTextType.BuildSchema,
	Decode: func(v yamldecode.Value) (string, bool) {
		text, ok := yamldecode.RawTextType.Decode(v)
		expression, isRegexp := strings.CutPrefix(text, "~")
		if !ok || !isRegexp {
			return text, ok
		}
		text, err := parsePathRegexp(strings.TrimSpace(expression))
		if err != nil {
			v.ReportError("%s %s", v.QuoteRedacted(), err.Error())
		}
		return text, err == nil
	},
}

func newValueConditionsDecoder(target *[]ValueCondition, parseName yamldecode.Parser[string]) yamldecode.Decoder {
	valuesType := yamldecode.Type[[]string]{
		BuildSchema: conditionValueType.IntoList(nil).RejectEmpty().BuildSchema,
		Decode: func(v yamldecode.Value) (values []string, ok bool) {
			conditionValueType.IntoList(&values).RejectEmpty().Decode(v)
			return values, true
		},
	}
	validateName := func(entry yamldecode.Entry) {
		if _, err := parseName(entry.Name); err != nil {
			entry.ReportError(err.Error())
		}
	}
	return valuesType.IntoMapFunc(validateName, func(entry yamldecode.Entry, values []string) {
		*target = append(*target, ValueCondition{entry.Name, values})
	})
}

// ListMatchedPaths returns the route's paths or, if it has none, those of its only when condition.
func (r *Route) ListMatchedPaths() []string {
	if len(r.Paths) == 0 && len(r.When) == 1 {
		return r.When[0].Paths
	}
	return r.Paths
}
