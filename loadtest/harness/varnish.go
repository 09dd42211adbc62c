package harness

// Varnish caches the responses of ProxyConfig.Backend for an hour. It has no limiter.
var Varnish = Proxy{
	Name: "Varnish", Title: "Varnish, no limiter", Program: "varnishd", Template: "varnish.vcl", VersionArg: "-V",
	Args: []string{"-F", "-j", "none", "-a", "$ADDR", "-T", "none", "-n", "$DIR/work", "-s", "malloc,256m", "-f"},
}
