package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gateway/internal/admission/policy"
	"gateway/internal/config"
	"gateway/internal/logutil"
	"gateway/internal/routing/docroot"
	"gateway/internal/routing/route"
)

func (r *report) addPaths() {
	for _, alias := range r.rc.Match.PathAliases() {
		r.addRow("Paths", logutil.QuoteUnprintable(string(alias)))
	}
}

func (r *report) addRewrite() {
	if rewrite := r.rc.RouteRewrite; rewrite.Template != nil {
		target := string(route.AppendEscapedPath(nil, rewrite.Path)) + selectIf(len(rewrite.Query) > 0, "?"+string(rewrite.Query))
		r.addRow("Rewrite", fmt.Sprintf("%s: to %s", rewrite.Template.Origin(), logutil.QuoteUnprintable(target)))
	}
}

func (r *report) addRoutes() {
	match := &r.rc.Match
	routes := slices.Concat(match.Restrictions, match.Exemptions, match.ListSettingRoutes())
	slices.SortFunc(routes, func(a, b *route.Route) int { return cmp.Compare(a.Index, b.Index) })
	for _, matched := range slices.Compact(routes) {
		r.addRow("Routes", fmt.Sprintf("%s: %s (%s)", matched.Origin, describeMatch(matched), strings.Join(listEffects(match, matched), ", ")))
	}
	if len(routes) == 0 {
		r.addRow("Routes", "none")
	}
}

func describeMatch(matched *route.Route) string {
	words := []string{strings.Join(matched.Methods, ","), strings.Join(matched.Hosts, ","), cmp.Or(strings.Join(matched.ListMatchedPaths(), ","), "/*")}
	for _, pair := range matched.Params {
		words = append(words, pair.Name+"="+pair.Value)
	}
	return joinWords(append(words, selectIf(len(matched.When) > 0, "when ..."), selectIf(len(matched.Unless) > 0, "unless ...")), " ")
}

// listEffects names what a route does to this request.
func listEffects(match *route.Match, matched *route.Route) []string {
	restricts, exempts := slices.Contains(match.Restrictions, matched), slices.Contains(match.Exemptions, matched)
	return slices.DeleteFunc([]string{
		selectIf(restricts && len(matched.Limits) > 0, "limits"),
		selectIf(restricts && matched.Deny, "deny"),
		selectIf(restricts && len(matched.Only) > 0, "only"),
		selectIf(restricts && matched.Internal, "internal"),
		selectIf(restricts && matched.BasicAuth != nil, "basic_auth"),
		selectIf(match.IsProtectedByAlias(matched), "protective settings"),
		selectIf(exempts && len(matched.Exempt) > 0, "exempt"),
		selectIf(exempts && len(matched.Skip) > 0, "skip"),
		selectIf(match.IsSettingRoute(matched), "settings"),
	}, isEmpty)
}

func (r *report) addLimits() {
	var shown []string
	for _, matched := range r.rc.Match.Restrictions {
		for _, l := range matched.Limits {
			if !slices.Contains(shown, l.Name) {
				shown = append(shown, l.Name)
				r.addRow("Limits", fmt.Sprintf("%s: %s", l.Name, describeLimit(l)))
				r.addRow("Limits", fmt.Sprintf("  %s", r.describeCharge(l)))
			}
		}
	}
	if len(shown) == 0 {
		r.addRow("Limits", "none")
	}
}

func describeLimit(l *config.Limit) string {
	return joinWords([]string{
		l.Summary(),
		selectIf(l.Cost > 1, fmt.Sprint("cost ", l.Cost)),
		selectIf(len(l.RefundOn) > 0, "refund_on"),
		selectIf(len(l.CountOn) > 0, "count_on"),
		selectIf(l.Ban != nil, "ban"),
		selectIf(l.Adaptive, "adaptive"),
		selectIf(l.DryRun, "dry run"),
	}, ", ")
}

func (r *report) describeCharge(l *config.Limit) string {
	rc := &r.rc
	charge := rc.FindCharge(l.Name)
	switch {
	case charge != nil:
		return describeClient(charge, rc) + describeTier(charge)
	case rc.IsExempt():
		return "not counted: the client is exempt"
	case rc.SkipsLimit(l.Name):
		return "not counted: a route skips it"
	case rc.IsStatic() && !l.Static:
		return "not counted: this is a static file"
	case r.verdict.Kind != policy.Admitted:
		return "not counted: the request is not admitted"
	case rc.AnswersPreflight:
		return "not counted: the gateway answers this preflight"
	case r.cfg.TLS != nil && r.cfg.TLS.Redirect && !rc.HTTPS:
		return "not counted: the request is redirected to HTTPS"
	default:
		return "not counted: the key is missing"
	}
}

func describeClient(charge *policy.Charge, rc *policy.RequestContext) string {
	if charge.Client == rc.IPKey && !slices.Equal(charge.Limit.Key, []config.KeyPart{{Kind: config.KeyIP}}) {
		return "the key is missing, so counted as " + charge.Client.String()
	}
	return "counted as " + cmp.Or(logutil.QuoteUnprintable(string(charge.Label)), charge.Client.String())
}

func describeTier(charge *policy.Charge) string {
	for _, tier := range charge.Limit.Tiers {
		if tier.Name == charge.Quota.Tier {
			return fmt.Sprintf("; tier %s: %s", tier.Name, charge.Limit.Kind.Format(tier.Rate))
		}
	}
	return ""
}

func (r *report) addSettings() {
	s := r.rc.Settings
	r.addRow("Settings", fmt.Sprintf("upstream: %s", cmp.Or(s.Upstream, "none")))
	for _, field := range s.Headers {
		r.addRow("Settings", fmt.Sprintf("header %s: %s", field.Name, field.Value))
	}
	for _, field := range s.RequestHeaders {
		r.addRow("Settings", fmt.Sprintf("request header %s: %s", field.Name, cmp.Or(string(field.Value), "removed")))
	}
	others := joinWords([]string{
		selectIf(len(s.RemoveHeaders) > 0, "remove_headers "+strings.Join(s.RemoveHeaders, " ")),
		selectIf(len(s.CORS) > 0, "cors "+strings.Join(s.CORS, " ")),
		selectIf(s.StripPrefix != "", "strip_prefix "+s.StripPrefix),
		selectIf(len(s.ErrorPages) > 0, "error_pages"),
		selectIf(s.Timeout > 0, "timeout "+config.FormatDuration(s.Timeout)),
		selectIf(s.MaxBody != r.cfg.MaxBody, fmt.Sprint("max_body ", s.MaxBody, " bytes")),
		selectIf(s.Bandwidth != nil, "bandwidth"),
		selectIf(s.Messages != nil, "messages"),
		selectIf(s.Refusal != nil, "refusal"),
		selectIf(s.Fallback != nil, "fallback"),
		selectIf(!s.RateHeaders, "no rate headers"),
		selectIf(!s.Compress, "no compression"),
	}, ", ")
	if others != "" {
		r.addRow("Settings", others)
	}
}

func (r *report) addResponse() {
	rc := &r.rc
	switch kind := r.verdict.Kind; {
	case kind == policy.Forbidden:
		r.addRow("Response", fmt.Sprintf("403: %s", cmp.Or(r.verdict.Reason, "denied to "+rc.ClientAddr.String())))
	case kind == policy.NotFound:
		r.addRow("Response", "404: only X-Accel-Redirect reaches an internal route")
	case kind != policy.Admitted:
		r.addRow("Response", fmt.Sprintf("%d: %s", kind.HTTPStatus(), cmp.Or(r.verdict.Reason, kind.String())))
	case rc.AnswersPreflight:
		r.addRow("Response", "204: the route's cors allows this preflight")
	case rc.Redirect != nil:
		r.addRow("Response", fmt.Sprintf("%d: redirect to %s", rc.Redirect.Status, rc.Redirect.To))
	case rc.Settings.Respond != nil:
		r.addRow("Response", fmt.Sprintf("%d: the route's respond, with %d bytes", rc.Settings.Respond.Status, len(rc.Settings.Respond.Body)))
	case rc.Htaccess.Status != 0:
		r.addRow("Response", describeHtaccessResponse(&rc.Htaccess.Result))
	case rc.Settings.Upstream == "":
		r.addRow("Response", "404: no route names an upstream")
	default:
		r.addTarget(r.cfg.Upstream(rc.Settings.Upstream))
	}
}

func (r *report) addTarget(upstream *config.Upstream) {
	target := &r.rc.Target
	err := r.rc.Root.Resolve(target)
	switch {
	case !upstream.PHP && !upstream.Static:
		r.addRow("Response", fmt.Sprintf("forwarded to %s", strings.Trim(fmt.Sprint(upstream.Servers), "[]")))
	case target.Kind == docroot.Forbidden:
		r.addRow("Response", fmt.Sprintf("403: %v", err))
	case err != nil:
		r.addRow("Response", fmt.Sprintf("404: %v", err))
	case target.Kind == docroot.Script:
		r.addRow("Response", fmt.Sprintf("the script %s%s", target.ScriptFilename, selectIf(len(target.PathInfo) > 0, ", with PATH_INFO "+logutil.QuoteUnprintable(string(target.PathInfo)))))
	case target.Kind == docroot.File:
		r.addRow("Response", fmt.Sprintf("the file %s", target.Filename))
	case target.Kind == docroot.AddSlash:
		r.addRow("Response", fmt.Sprintf("301: redirect to %s/", logutil.QuoteUnprintable(string(r.rc.Path))))
	case len(target.ScriptName) > 0:
		r.addRow("Response", fmt.Sprintf("404: there is no script %s in %s", logutil.QuoteUnprintable(string(target.ScriptName)), upstream.Root))
	case !strings.HasPrefix(string(r.rc.Path), upstream.BasePath+"/"):
		r.addRow("Response", "404: the path is not under base_path "+upstream.BasePath)
	case target.PathType == docroot.PathMissing || target.PathType == docroot.PathDirectory:
		r.addRow("Response", "404: there is no such file in "+upstream.Root)
	default:
		r.addRow("Response", "404: dotfiles and PHP source are never served")
	}
}

func selectIf(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func isEmpty(text string) bool { return text == "" }

func joinWords(words []string, separator string) string {
	return strings.Join(slices.DeleteFunc(words, isEmpty), separator)
}
