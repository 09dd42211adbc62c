package httpcache

// defaultIgnoredCookies are set and read by scripts in the browser or by a CDN. Consent
// cookies are absent on purpose: some applications read them to render the page.
var defaultIgnoredCookies = []string{
	"_ga", "_ga_*", "_gid", "_gat", "_gat_*", "_gac_*", "_gcl_*", "_dc_gtm_*", "__utm*", "__gads", "__gpi", "__eoi", // Google
	"_fbp", "_fbc", "_ttp", "_tt_enable_cookie", "_pin_unauth", "_rdt_uuid", "_scid", // social networks
	"_clck", "_clsk", "_uetsid", "_uetvid", // Microsoft
	"_pk_*", "_hj*", "_ym_*", "Hm_lvt_*", "Hm_lpvt_*", "HMACCOUNT", "ajs_*", "hubspotutk", "__hs*", "sbjs_*", "tk_ai", "tk_qs", // other analytics
	"__cf_bm", "__cflb", "_cfuvid", "cf_clearance", "AWSALB", "AWSALBCORS", "AWSALBTG", "AWSALBTGCORS", // CDNs and load balancers
	"wordpress_test_cookie",
}

// defaultIgnoredParams identify a campaign or a click.
var defaultIgnoredParams = []string{
	"utm_*", "gclid", "gclsrc", "gbraid", "wbraid", "gad_source", "gad_campaignid", "dclid", "srsltid", "_ga", "_gl",
	"fbclid", "igshid", "msclkid", "twclid", "ttclid", "yclid", "li_fat_id", "mc_cid", "mc_eid", "_hsenc", "_hsmi", "mtm_*",
}

// headerClass is the treatment of a request header.
type headerClass uint8

const (
	classUnknown        headerClass = iota // the request bypasses the cache
	classForwarded                         // sent upstream; part of the key only if Vary names it
	classKeyed                             // sent upstream, and always part of the key
	classRemoved                           // not sent upstream
	classConditional                       // evaluated against the entry
	classRange                             // the same, and a miss bypasses the cache
	classAccept                            // sent upstream; its first media type is part of the key
	classAcceptEncoding                    // removed if the gateway compresses, and otherwise forwarded
	classProxyElements                     // Forwarded: its host and proto are part of the key
	classCookie
	classAuthorization
	classMethodOverride
	classNeverAllowed // the request bypasses the cache, whatever allow_headers says
)

// defaultHeaders lists the lower-case names in each class. allow_headers cannot change their class.
var defaultHeaders = map[headerClass][]string{
	classForwarded: {
		// Browsers and crawlers.
		"user-agent", "accept-language", "accept-charset", "from", "dnt", "priority", "upgrade-insecure-requests",
		"sec-fetch-dest", "sec-fetch-mode", "sec-fetch-site", "sec-fetch-user", "sec-fetch-storage-access", "sec-gpc",
		"sec-ch-*", "sec-purpose", "sec-speculation-tags", "sec-browsing-topics", "purpose", "x-moz", "x-purpose", "service-worker",
		"save-data", "device-memory", "dpr", "viewport-width", "width", "downlink", "rtt", "alt-used",
		"ect", //nolint:misspell // The effective connection type.
		// Proxies and CDNs.
		"via", "cdn-loop", "x-forwarded-for", "x-real-ip", "x-client-ip", "true-client-ip", "x-original-forwarded-for",
		"cf-connecting-ip", "cf-connecting-ipv6", "cf-ray", "cf-ew-via", "fastly-client-ip", "fastly-ff", "x-timer", "x-varnish",
		"x-amz-cf-id", "x-envoy-external-address", "x-envoy-expected-rq-timeout-ms", "x-envoy-attempt-count", "x-envoy-internal",
		// Tracing.
		"traceparent", "tracestate", "baggage", "b3", "x-b3-*", "x-datadog-*", "sentry-trace", "newrelic", "x-request-id",
		"x-correlation-id", "x-request-start", "x-amzn-trace-id", "x-cloud-trace-context", "x-azure-ref",
	},
	// Applications render these into a page, or choose a page by them, and often omit Vary.
	classKeyed: {
		"origin", "x-requested-with", "x-forwarded-host", "x-forwarded-server", "x-forwarded-port", "x-forwarded-prefix",
		"x-forwarded-proto", "x-forwarded-scheme", "x-forwarded-ssl", "x-scheme", "cf-visitor", "fastly-ssl",
		"cloudfront-forwarded-proto", "cf-ipcountry", "cloudfront-viewer-country",
	},
	// Connection could otherwise remove a keyed header from the upstream request.
	classRemoved: {
		"referer", "cache-control", "pragma", "connection", "proxy-connection", "keep-alive", "te", "content-type", "a-im",
	},
	classConditional:    {"if-none-match", "if-modified-since", "if-range"},
	classRange:          {"range"},
	classAccept:         {"accept"},
	classAcceptEncoding: {"accept-encoding"},
	classProxyElements:  {"forwarded"},
	classCookie:         {"cookie"},
	classAuthorization:  {"authorization", "proxy-authorization"},
	classMethodOverride: {"x-http-method-override", "x-http-method", "x-method-override"},
	classNeverAllowed:   {"x-original-url", "x-rewrite-url", "upgrade", "if-match", "if-unmodified-since"},
}
