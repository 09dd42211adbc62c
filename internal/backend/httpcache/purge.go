package httpcache

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"regexp"
	"strings"

	"gateway/internal/transport/httpmsg"
)

// PurgeKind says what the Value of a Purge is matched against. The names are stored in the shared purge log.
type PurgeKind string

// URLs are compared without their scheme and port, and with percent escapes decoded.
const (
	PurgeAll      PurgeKind = "all"
	PurgeURL      PurgeKind = "url"       // Value is a path and query
	PurgePrefix   PurgeKind = "prefix"    // Value is the start of a path and query
	PurgeRegex    PurgeKind = "regex"     // Value matches anywhere in the path and query
	PurgeTags     PurgeKind = "tags"      // Value is a list of tags, any of which selects a response
	PurgeTagRegex PurgeKind = "tag_regex" // Value matches anywhere in the comma-separated tags
)

// MaxPurgeLength bounds the Host and Value of a Purge together. It equals the bound on a request's header section.
const MaxPurgeLength = 32 << 10

// Purge selects cached responses.
type Purge struct {
	Kind PurgeKind
	// Host is required by PurgeURL. It narrows PurgePrefix and PurgeRegex, which otherwise cover every host.
	Host  string
	Value string
}

// NewURLPurge returns a PurgeURL or PurgePrefix for an absolute URL, whose scheme may be omitted.
func (r *Rules) NewURLPurge(kind PurgeKind, text string) (Purge, error) {
	rest, _, _ := strings.Cut(text, "#")
	if scheme, afterScheme, hasScheme := strings.Cut(rest, "://"); hasScheme && !strings.ContainsAny(scheme, "/?") {
		rest = afterScheme
	}
	hostLength := strings.IndexAny(rest+"/", "/?")
	host, target := rest[:hostLength], "/"+strings.TrimPrefix(rest[hostLength:], "/")
	if parsed, err := url.Parse("//" + host); err != nil || parsed.Hostname() == "" || parsed.User != nil {
		return Purge{}, fmt.Errorf("URL %q has no valid host; write it as https://example.com/path", text)
	}
	if kind == PurgeURL {
		target = string(r.appendTarget(nil, []byte(target)))
	}
	return Purge{Kind: kind, Host: host, Value: target}, nil
}

// Validate returns why the purge cannot be applied, or nil.
func (p Purge) Validate() error {
	_, err := p.compileRegex()
	return err
}

// compileRegex validates the purge, and returns its regular expression if its kind has one.
func (p Purge) compileRegex() (*regexp.Regexp, error) {
	if length := len(p.Host) + len(p.Value); length > MaxPurgeLength {
		return nil, fmt.Errorf("the purge is %d bytes long; the maximum is %d", length, MaxPurgeLength)
	}
	switch p.Kind {
	case PurgeAll, PurgeURL, PurgePrefix:
		return nil, nil
	case PurgeTags:
		for range splitTags([]byte(p.Value)) {
			return nil, nil
		}
		return nil, errors.New("the list of tags is empty")
	case PurgeRegex, PurgeTagRegex:
		return regexp.Compile(p.Value)
	}
	return nil, fmt.Errorf("unknown purge kind %q", p.Kind)
}

// normalizeHost returns host in lower case, without its port and final dot.
func normalizeHost(host string) string {
	return strings.TrimSuffix(strings.ToLower(host[:len(httpmsg.StripPort(httpmsg.ViewBytes(host)))]), ".")
}

func decodeTarget(target string) string {
	if !strings.Contains(target, "%") {
		return target
	}
	decoded, _ := httpmsg.AppendUnescaped(nil, httpmsg.ViewBytes(target))
	return string(decoded)
}

// IsTagField reports whether field lists a response's cache tags. Such fields are not sent to clients.
func IsTagField(field httpmsg.Field) bool {
	return field.Is("Surrogate-Key") || field.Is("xkey") || field.Is("Purge-Cache-Tags") || field.Is("Cache-Tags") ||
		field.Is("X-Cache-Tags") || field.Is("X-Drupal-Cache-Tags") || field.Is("X-Magento-Tags")
}

// splitTags yields the tags of list. Drupal's Varnish module separates them with "|".
func splitTags(list []byte) iter.Seq[[]byte] {
	return bytes.FieldsFuncSeq(list, func(c rune) bool { return c == ' ' || c == '\t' || c == ',' || c == '|' })
}
