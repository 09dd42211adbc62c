package harness

import (
	"cmp"
	"embed"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"gateway/internal/testutil/testenv"
)

//go:embed templates
var templateFiles embed.FS

var templates = template.Must(template.ParseFS(templateFiles, "templates/*"))

// ProxyConfig describes a proxy's behavior. Each proxy's template translates it to that proxy's config syntax.
type ProxyConfig struct {
	Backend string // the address of the HTTP upstream; unused if PHP is set
	PHP     string // the address of PHP-FPM
	Root    string // the document root, with PHP

	Quota             int64        // requests per day and client; zero for more than any run sends
	Redis             string       // the address of the Redis that shares the counters, if SupportsRedis
	TrustForwardedFor bool         // clients are identified by X-Forwarded-For
	Workers           int          // the maximum concurrent requests to PHP-FPM, for proxies that queue; zero for no maximum
	TLS               *Certificate // nil for plain HTTP
	Compress          bool         // enables gzip in the peers; the gateway enables it by default
	Cache             bool         // enables nginx's fastcgi_cache and a front controller; the gateway needs a route in Routes

	// For the gateway only: extra YAML at the top level, in `redis` and in `routes`.
	Settings, RedisSettings, Routes string
	Htaccess                        string // the upstream's htaccess setting; empty for the default

	Wrapper []string // a command that executes the proxy, such as taskset
}

// Proxy describes how to run the gateway or one of its peers.
type Proxy struct {
	Name          string // shown in tables and matched by -peers
	Title         string // shown in the chart
	Program       string
	SupportsRedis bool   // it keeps its counters in ProxyConfig.Redis, if that is set
	Template      string // the name of its config template in templates/
	// Args precede the config's path on the command line. In them, $ADDR expands to the listen
	// address and $DIR to the working directory.
	Args       []string
	VersionArg string // the argument that prints its version
}

// The peers. Nginx is the distribution's build, which NginxLua's module requires.
var (
	Nginx        = Proxy{"nginx", "nginx, limit_req", "nginx", false, "nginx.conf", nginxArgs, "-v"}
	NginxCurrent = Proxy{"nginx-current", "current nginx, limit_req", "nginx-current", false, "nginx.conf", nginxArgs, "-v"}
	NginxLua     = Proxy{"nginx+Lua", "nginx + Lua + Redis", "nginx", true, "nginx.conf", nginxArgs, "-v"}
	HAProxy      = Proxy{"HAProxy", "HAProxy, stick table", "haproxy", false, "haproxy.cfg", []string{"-db", "-f"}, "-v"}
	Traefik      = Proxy{"Traefik", "Traefik + Redis", "traefik", true, "traefik.yaml", []string{"--configFile"}, "version"}
	Caddy        = Proxy{"Caddy", "Caddy, no limiter", "caddy", false, "Caddyfile", []string{"run", "--config"}, "version"}
	Apache       = Proxy{"Apache", "Apache, no limiter", "apache2", false, "apache.conf", []string{"-DFOREGROUND", "-f"}, "-v"}

	nginxArgs = []string{"-p", ".", "-e", "stderr", "-c"}
)

// NewGatewayProxy describes a build of the gateway as a Proxy.
func NewGatewayProxy(name, binary string) Proxy {
	return Proxy{name, name, binary, true, "gateway.yaml", []string{"serve", "-c"}, "version"}
}

// IsGateway reports whether p is a build of the gateway.
func (p Proxy) IsGateway() bool { return p.Template == "gateway.yaml" }

// IsInstalled reports whether the proxy's program is on PATH.
func (p Proxy) IsInstalled() bool {
	_, ok := testenv.FindProgram(p.Program)
	return ok
}

// GetVersion returns the program's name and version number.
func (h *Harness) GetVersion(proxy Proxy) string {
	result := testenv.RunCommand(h, testenv.Command{Program: proxy.Program, Args: []string{proxy.VersionArg}}, "")
	return proxy.Program + " " + regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(result.Stdout+result.Stderr)
}

// StartProxy runs proxy with config, and waits until it listens.
func (h *Harness) StartProxy(proxy Proxy, config ProxyConfig) *testenv.Process {
	const unreachableQuota = 500_000_000
	config.Quota = cmp.Or(config.Quota, unreachableQuota)
	dir, addr := testenv.CreateTempDir(h), testenv.ReserveAddr(h)
	values := struct {
		ProxyConfig
		Addr, UnusedAddr, ConfigPath string
	}{config, addr, testenv.ReserveAddr(h), filepath.Join(dir, proxy.Template)}
	var rendered strings.Builder
	h.RequireNoError(templates.ExecuteTemplate(&rendered, proxy.Template, values))
	testenv.WriteFile(h, values.ConfigPath, rendered.String())
	if proxy.Name == Apache.Name { // Its template has only the tuning.
		testenv.WriteApacheConfig(h, dir, addr, testenv.ApacheOptions{Root: config.Root, PHP: config.PHP, Directives: rendered.String()})
	}

	argv := slices.Concat(config.Wrapper, []string{testenv.RequireProgram(h, proxy.Program)}, proxy.Args, []string{values.ConfigPath})
	variables := strings.NewReplacer("$ADDR", addr, "$DIR", dir)
	for i, arg := range argv {
		argv[i] = variables.Replace(arg)
	}
	return testenv.StartProcess(h, testenv.Command{
		Program: argv[0],
		Args:    argv[1:],
		Env:     []string{"XDG_CONFIG_HOME=" + dir, "XDG_DATA_HOME=" + dir}, // Keeps Caddy out of the user's home.
		Dir:     dir,
		Addr:    addr,
	})
}

// StartGateway runs the gateway under test with a complete YAML config.
func (h *Harness) StartGateway(config string, wrapper ...string) *testenv.GatewayProcess {
	return testenv.StartGatewayWith(h, config, testenv.GatewayOptions{Binary: h.Binary, Wrapper: wrapper})
}

// BackendResponseBody is the response body of StartBackend's server.
const BackendResponseBody = "Hello, world!"

// StartBackend runs an HTTP upstream with minimal CPU cost. It serves the files of root under /files/, and responds to
// every other path with BackendResponseBody.
func (h *Harness) StartBackend(root string) *testenv.Process {
	return testenv.StartNginxWith(h, testenv.NginxOptions{
		HTTP:   "keepalive_requests 1000000000; sendfile on; tcp_nopush on; open_file_cache max=16;",
		Server: fmt.Sprintf(`location / { return 200 %q; } location /files/ { root %q; }`, BackendResponseBody, root),
	})
}
