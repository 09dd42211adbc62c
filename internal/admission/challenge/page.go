package challenge

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"regexp"
	"strings"
	"time"

	"gateway/internal/transport/httpmsg"
)

//go:embed solver.js
var solverSource string

// solverScript omits indentation and comment lines, since it is sent to every challenged crawler.
var solverScript = regexp.MustCompile(`(?m)^\s*(//.*\n\s*)*`).ReplaceAllString(solverSource, "")

// ContentSecurityPolicy allows the page's own script, and replaces a route's policy, which may not.
var ContentSecurityPolicy = func() string {
	digest := sha256.Sum256([]byte(solverScript))
	return "default-src 'none'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-" +
		base64.StdEncoding.EncodeToString(digest[:]) + "'"
}()

const (
	tokenAttribute = `data-token="`
	// The icon link keeps browsers from requesting /favicon.ico, which may need a worker.
	pageHead = `<!doctype html><html lang="en"><meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">` +
		`<link rel="icon" href="data:,"><title>One moment</title>`
	bodyStart = `<body style="font:1.1rem/1.5 system-ui;max-width:34rem;margin:20vh auto;padding:0 1rem" ` + tokenAttribute
	mainStart = `"><main><h1>One moment</h1><p id="status" role="status">`
)

// Page describes the challenge for one request.
type Page struct {
	Network [16]byte // the client's /24 or /48
	Query   []byte   // of the request, as sent
	// IsOptional lets a browser without JavaScript or cookies continue to the queue.
	IsOptional bool
	// RepeatsPost makes the browser submit its form again. Otherwise it reloads the URL with GET.
	RepeatsPost bool
}

// AppendPage appends the HTML of a new challenge.
func (a *Authority) AppendPage(dst []byte, page Page, now time.Time) []byte {
	dst = append(dst, pageHead...)
	if page.IsOptional {
		dst = appendFallbackURL(append(dst, `<noscript><meta http-equiv="refresh" content="0;url=`...), page.Query)
		dst = append(dst, `"></noscript>`...)
	}
	dst = a.appendChallengeToken(append(dst, bodyStart...), page.Network, now)
	if page.RepeatsPost {
		dst = append(dst, `" data-repost="1`...)
	}
	if page.IsOptional {
		dst = appendFallbackURL(append(dst, `" data-fallback="`...), page.Query)
		dst = append(dst, mainStart+`This site is very busy, so your browser is doing a short check to get ahead of automated traffic.</p><noscript><p><a href="`...)
		dst = append(appendFallbackURL(dst, page.Query), `">Continue without the check</a></noscript>`...)
	} else {
		dst = append(dst, mainStart+`Your browser is doing a short check that protects this page from automated traffic.</p>`+
			`<noscript><p>The check needs JavaScript. Allow it for this site, then reload the page.</noscript>`...)
	}
	return append(append(append(dst, `</main><script>`...), solverScript...), `</script>`...)
}

// appendFallbackURL appends a relative URL that has only a query, so it cannot lead to another site or path.
func appendFallbackURL(dst, query []byte) []byte {
	dst = append(dst, '?')
	for _, c := range query {
		switch {
		case c == '&':
			dst = append(dst, "&amp;"...)
		case c <= ' ' || c > '~' || strings.IndexByte(`"'<>`, c) >= 0:
			dst = httpmsg.AppendPercentEscape(dst, c)
		default:
			dst = append(dst, c)
		}
	}
	if len(query) > 0 {
		dst = append(dst, "&amp;"...)
	}
	return append(dst, skipParam...)
}
