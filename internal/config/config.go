// Package config decodes and validates the YAML config file.
//
// A Config is fully resolved: defaults are filled in, presets expanded, limits
// named, paths absolute and the files it refers to read. Nothing changes it
// after loading, so any goroutine may read it.
//
// Each YAML mapping is declared once, by a declare function in decode_*.go.
// Decoding and GenerateSchema both use that declaration. To add a setting, add a
// struct field, an entry in the mapping's Fields, and a row in docs/configuration.md.
package config

import (
	"crypto"
	"crypto/x509"
	"net/netip"
	"net/url"
	"time"

	"gateway/limit"
)

// Config is the complete configuration of a gateway. Sizes are in bytes.
type Config struct {
	Path     string   // the file's absolute path; empty when there is no file
	Files    []string // every file that was read, Path first
	Warnings []string // each as "FILE:LINE: warning: ..."

	Listen []string // plain HTTP, as host:port; empty if only TLS is served
	TLS    *TLS     // nil when off
	Admin  *Admin   // nil when off

	Redis     *Redis     // nil if not configured
	Memcached *Memcached // nil if not configured; never set together with Redis
	MaxKeys   int

	StateDir          string // empty if off, or if it is the default and the environment names none
	IsStateDirDefault bool

	TrustedProxies []netip.Prefix // masked, and never IPv4-mapped, like every range here
	ClientIPHeader string
	ProxyProtocol  bool
	Exempt, Deny   []netip.Prefix
	IPv6Prefix     int

	Challenge Challenge
	Resolver  string // the host:port of the DNS server that verifies crawlers; empty for the system's

	Tiers []Tier // in the file's order: the first that matches wins
	JWT   *JWT   // nil if not configured

	// A route may override these four.
	Session     Session
	RateHeaders bool
	Compress    bool
	MaxBody     int64

	ClientTimeout time.Duration
	Buffers       Buffers
	Timezone      *time.Location
	AccessLog     *AccessLog // nil when off
	Cache         Cache      // in effect only if UsesCache

	Upstreams []*Upstream // in the file's order
	// DefaultUpstream serves the requests for which no route names one. It is
	// the only upstream, or empty if there are several or any route has a host.
	DefaultUpstream string
	// Routes are in the file's order. A preset's routes come just before the
	// route that names it, so that the operator's settings win a tie.
	Routes []*Route
}

// Upstream returns the upstream of that name, or nil.
func (c *Config) Upstream(name string) *Upstream {
	for _, u := range c.Upstreams {
		if u.Name == name {
			return u
		}
	}
	return nil
}

// TLS configures HTTPS. It has either Certificates or ACME.
type TLS struct {
	Listen       []string
	Certificates []Certificate
	ACME         *ACME
	ClientCA     *x509.CertPool // if not nil, clients need a certificate that it signed
	Redirect     bool           // send plain HTTP to HTTPS
}

// Certificate names a PEM chain and its key. They are paths, since renewal
// replaces the files while the gateway runs.
type Certificate struct {
	Cert, Key string
}

// ACME configures automatic certificate issuance.
type ACME struct {
	Email     string
	Domains   []string
	Directory string         // Let's Encrypt unless set
	CA        *x509.CertPool // verifies the directory; nil means the system's roots
	Secret    string         // encrypts what gateways share through the store; empty means that they share nothing
}

// Admin is the listener for the dashboard, the API and metrics.
type Admin struct {
	Listen string
	Token  string // empty means that one is generated at startup
}

// Redis is the shared store. With Cluster or Sentinel, URL may be empty; if
// not, it gives only the credentials, the database and TLS.
type Redis struct {
	URL      string // may contain a password: never log it
	Cluster  []string
	Sentinel *Sentinel
	Prefix   string // of every key; "gateway" unless set
	Timeout  time.Duration

	// Defaults that are already copied into each Limit.
	SyncAt    float64
	OnFailure limit.OnFailure
}

// Sentinel configures discovery of the Redis master.
type Sentinel struct {
	Master    string
	Addresses []string
	// The Sentinels' own credentials. Without a Password, those of Redis.URL are used.
	Username, Password string
}

// Memcached is the shared store of sites that have no Redis.
type Memcached struct {
	Addresses []string // host:port, or a unix socket's absolute path
	Prefix    string
	Timeout   time.Duration
	OnFailure limit.OnFailure // already copied into each Limit
}

// Tier is a group of clients that limits may give another rate.
type Tier struct {
	Name   string
	By     KeyPart
	Values []string       // as written, inline or in the file; empty when By is ip
	Ranges []netip.Prefix // the values, when By is ip
}

// JWT verifies tokens with exactly one of Secret, PublicKey and JWKSURL.
type JWT struct {
	Secret    []byte
	PublicKey crypto.PublicKey // *rsa.PublicKey, *ecdsa.PublicKey or ed25519.PublicKey
	JWKSURL   string
	Issuer    string // not checked when empty
	Audience  string // not checked when empty
}

// Session is the request attribute that identifies a session, for the user key.
type Session struct {
	Kind   KeyKind // KeyCookie, KeyHeader or KeyBearer
	Name   string  // without a leading or trailing *
	Prefix bool    // Name is a prefix of the cookie name
	Suffix bool    // Name is a suffix of the cookie name
}

// Buffers bounds the total size of the bodies buffered in memory and on disk.
type Buffers struct {
	Total, PerClient int64
}

// AccessLog is the destination and format of the access log.
type AccessLog struct {
	Path string // empty for standard output
	JSON bool   // otherwise the combined format
}

// Upstream is a group of servers that run one application.
type Upstream struct {
	Name    string
	PHP     bool // FastCGI; otherwise HTTP
	Static  bool // it has only files, and no Servers
	Servers []Server
	CA      *x509.CertPool // verifies HTTPS servers; nil means the system's roots

	Root          string // symlinks are not resolved; PHP has this, PHPRoot or both
	PHPRoot       string // Root as PHP-FPM sees it; empty when that is the same
	Index         string // relative to Root, with no leading slash
	PathInfo      bool
	BasePath      string // the URL prefix of Root; empty, or starts with a slash and does not end with one
	MissingScript MissingScript
	Expose        []string // path patterns of files that are served although their names look private
	Htaccess      HtaccessMode
	Env           []Pair

	Workers int // per server; 0 means no cap, unless AutoWorkers
	// AutoWorkers takes the cap from the host's PHP-FPM pools, which this package never reads.
	AutoWorkers bool

	Queue   Queue
	Timeout time.Duration
	Health  *Health // nil if there is no active health check
	Breaker Breaker
}

// Server is one address of an upstream.
type Server struct {
	Network string // "tcp" or "unix"
	Address string // host:port, or the socket's absolute path
	TLS     bool   // HTTPS, verified against the host in Address
}

// String returns the address as an operator writes it.
func (s Server) String() string {
	switch {
	case s.Network == "unix":
		return "unix:" + s.Address
	case s.TLS:
		return (&url.URL{Scheme: "https", Host: s.Address}).String()
	}
	return s.Address
}

// Queue bounds the requests that wait for a worker.
type Queue struct {
	Size    int
	Timeout time.Duration
}

// Health is an active health check, which must return 2xx or 3xx.
type Health struct {
	Path  string // starts with a slash and may have a query
	Every time.Duration
}

// Breaker configures the circuit breaker: the failures that open it, and its
// initial open duration.
type Breaker struct {
	Failures int
	OpenFor  time.Duration
}

// Pair is one entry of a YAML mapping with user-defined names.
type Pair struct {
	Name, Value string
}
