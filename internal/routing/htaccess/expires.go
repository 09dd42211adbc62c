package htaccess

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"gateway/internal/transport/httpmsg"
)

// expiresConfig holds the mod_expires directives of a section.
type expiresConfig struct {
	isActive    toggle
	defaultRule *expiresRule
	byType      map[string]*expiresRule
}

type expiresRule struct {
	directive          *Directive
	isFromModification bool
	seconds            int64
}

// secondsByUnit is keyed by the prefix that mod_expires compares.
var secondsByUnit = map[string]int64{"y": 365 * 86400, "mo": 30 * 86400, "w": 7 * 86400, "d": 86400, "h": 3600, "mi": 60, "s": 1}

func (c *compiler) compileExpires(n *node) (err error) {
	config, words := &c.section.expires, splitWords(strings.ToLower(n.arguments))
	switch {
	case n.name == "expiresactive":
		config.isActive, err = parseSwitch(n.arguments)
	case n.name == "expiresdefault" && len(words) == 1:
		config.defaultRule, err = parseExpiresRule(n.Directive, words[0])
	case n.name == "expiresbytype" && len(words) == 2:
		var rule *expiresRule
		if rule, err = parseExpiresRule(n.Directive, words[1]); err == nil {
			setMapEntry(&config.byType, words[0], rule)
		}
	default:
		err = errors.New(`expected a quoted interval such as "access plus 1 month"`)
	}
	return err
}

// parseExpiresRule reads "a3600", "m3600" or "access plus 1 month 2 days".
func parseExpiresRule(directive *Directive, text string) (*expiresRule, error) {
	invalidError := fmt.Errorf("invalid interval %q", text)
	words := strings.Fields(text)
	if len(words) == 0 || !strings.ContainsAny(words[0][:1], "anm") {
		return nil, invalidError
	}
	rule := &expiresRule{directive: directive, isFromModification: words[0][0] == 'm'}
	if seconds, err := strconv.ParseInt(words[0][1:], 10, 32); err == nil {
		rule.seconds = seconds
		return rule, nil
	}
	if words = words[1:]; len(words) > 0 && words[0][0] == 'p' {
		words = words[1:]
	}
	for ; len(words) >= 2; words = words[2:] {
		count, err := strconv.ParseInt(words[0], 10, 32)
		unit := max(secondsByUnit[words[1][:1]], secondsByUnit[words[1][:min(2, len(words[1]))]])
		if err != nil || unit == 0 {
			return nil, invalidError
		}
		rule.seconds += count * unit
	}
	if len(words) > 0 {
		return nil, invalidError
	}
	return rule, nil
}

// applyExpires adds Expires and max-age, unless the response is an error or has an Expires field.
func (e *Evaluation) applyExpires(header httpmsg.Header, response *Response) httpmsg.Header {
	if findSetting(e.sections, func(s *section) toggle { return s.expires.isActive }) != toggleOn ||
		response.Status >= http.StatusBadRequest || header.Has("Expires") {
		return header
	}
	rule := e.findExpiresRule(e.mapCase(httpmsg.GetMediaType(header.Get("Content-Type")), 'A', 'a'))
	if rule == nil || rule.isFromModification && response.Source != SourceFile {
		return header
	}
	now := e.request.Time.Unix()
	expiry := now + rule.seconds
	if rule.isFromModification {
		expiry = max(now, response.Modified.Unix()+rule.seconds)
	}
	e.recordStep(rule.directive, "applies", nil)
	header = e.appendToField(header, "Cache-Control", e.concatenate([]byte("max-age="), e.formatInteger(expiry-now)))
	start := len(e.arena)
	e.arena = time.Unix(expiry, 0).UTC().AppendFormat(e.arena, http.TimeFormat)
	return e.setField(header, "Expires", e.finishValue(start))
}

func (e *Evaluation) findExpiresRule(mediaType []byte) *expiresRule {
	// Most files name JavaScript by its former type, which Apache's table had when they were written.
	alias := mediaType
	if string(mediaType) == "text/javascript" {
		alias = httpmsg.ViewBytes("application/javascript")
	}
	wildcard := e.concatenate(mediaType[:bytes.IndexByte(mediaType, '/')+1], []byte{'*'})
	for _, key := range [...][]byte{mediaType, alias, wildcard} {
		if rule := findSetting(e.sections, func(s *section) *expiresRule { return s.expires.byType[string(key)] }); rule != nil {
			return rule
		}
	}
	return findSetting(e.sections, func(s *section) *expiresRule { return s.expires.defaultRule })
}
