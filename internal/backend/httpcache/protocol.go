package httpcache

import (
	"errors"
	"strings"

	"gateway/internal/transport/httpmsg"
)

// IsPurgeRequest reports whether the method of request is PURGE, BAN or PURGEKEYS.
func IsPurgeRequest(request *httpmsg.Request) bool {
	return request.MethodIs("PURGE") || request.MethodIs("BAN") || request.MethodIs("PURGEKEYS")
}

// ParsePurgeRequest returns the purges that request asks for, in the conventions of the Varnish
// and nginx plugins for PHP applications. Where a convention is ambiguous it purges more.
func (r *Rules) ParsePurgeRequest(request *httpmsg.Request) ([]Purge, error) {
	var purges []Purge
	for _, field := range request.Header {
		value := string(field.Value)
		switch {
		case field.Is("X-Magento-Tags-Pattern"):
			purges = append(purges, Purge{Kind: PurgeTagRegex, Value: value})
		case field.Is("X-Cache-Tags") && strings.ContainsAny(value, `(\^$`): // FOSHttpCache
			purges = append(purges, Purge{Kind: PurgeTagRegex, Value: value})
		case IsTagField(field) || field.Is("xkey-purge") || field.Is("xkey-softpurge"):
			purges = append(purges, Purge{Kind: PurgeTags, Value: value})
		}
	}
	host, target := string(request.Host), string(request.Target)
	switch urlRegex := request.Header.Get("X-Url"); {
	case purges != nil:
	case request.MethodIs("PURGEKEYS"):
		return nil, errors.New("PURGEKEYS requires an xkey-purge or xkey-softpurge header")
	case urlRegex != nil && request.MethodIs("BAN"): // FOSHttpCache; its X-Host is a regex too, and is not applied
		purges = []Purge{{Kind: PurgeRegex, Value: string(urlRegex)}}
	case request.MethodIs("BAN") || httpmsg.EqualFold(request.Header.Get("X-Purge-Method"), "regex"):
		// Proxy Cache Purge appends ".*" to a path that it does not escape, which is therefore a literal prefix.
		purges = []Purge{{Kind: PurgeRegex, Host: host, Value: target}}
		if prefix, isPrefix := strings.CutSuffix(target, ".*"); isPrefix && !strings.ContainsAny(prefix, `*\[(|`) {
			purges = []Purge{{Kind: PurgePrefix, Host: host, Value: prefix}}
		}
	case strings.HasSuffix(target, "*"):
		purges = []Purge{{Kind: PurgePrefix, Host: host, Value: strings.TrimSuffix(target, "*")}}
	default:
		purges = []Purge{r.newTargetPurge(request, target)}
	}
	for _, purge := range purges {
		if err := purge.Validate(); err != nil {
			return nil, err
		}
	}
	return purges, nil
}

func (r *Rules) newTargetPurge(request *httpmsg.Request, target string) Purge {
	return Purge{Kind: PurgeURL, Host: string(request.Host), Value: string(r.appendTarget(nil, []byte(target)))}
}

// IsUnsafeMethod reports whether request may change state on the upstream (RFC 9110, section 9.2.1).
func IsUnsafeMethod(request *httpmsg.Request) bool {
	return !request.MethodIs("GET") && !request.MethodIs("HEAD") && !request.MethodIs("OPTIONS") && !request.MethodIs("TRACE")
}

// Invalidate removes the entries that a successful unsafe request outdates: those of its URL, and of
// Location and Content-Location on the same site (RFC 9111, section 4.4). It offers that to the other
// gateways, except for a POST that names no such URL, which is usually an API call.
func (c *Cache) Invalidate(rules *Rules, request *httpmsg.Request, status int, header httpmsg.Header) {
	if status >= 400 || !IsUnsafeMethod(request) {
		return
	}
	isShared := !request.MethodIs("POST")
	invalidateTarget := func(target string) {
		purge := rules.newTargetPurge(request, target)
		if replicator := c.replicator.Load(); c.applyAndForward(purge) == nil && isShared && replicator != nil {
			replicator.TryPublish(encodePurge(purge))
		}
	}
	for _, field := range header {
		if field.Is("Location") || field.Is("Content-Location") {
			if target, isSameSite := resolveTarget(request, field.Value); isSameSite {
				isShared = true
				invalidateTarget(target)
			}
		}
	}
	invalidateTarget(string(request.Target))
}
