package testsite

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"

	"gateway/internal/ops/admin"
	"gateway/internal/testutil/testenv"
)

// AdminSite is a gateway with its admin listener enabled, in front of an HTTP server. After changing a field, call
// ApplyConfig.
type AdminSite struct {
	*testenv.GatewayProcess
	t             testenv.T
	Client        *testenv.Client
	Backend       *httptest.Server
	AdminAddr     string
	Token, Routes string
}

// StartAdminSite appends routes, which may hold any top-level settings, to the config. If token is empty, the gateway
// generates one.
func StartAdminSite(t testenv.T, token, routes string) *AdminSite {
	site := &AdminSite{t: t, Client: testenv.NewClient(t), AdminAddr: testenv.ReserveAddr(t), Token: token, Routes: routes}
	site.Backend = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	t.Cleanup(site.Backend.Close)
	site.GatewayProcess = testenv.StartGateway(t, site.FormatConfig())
	site.WaitForLog("dashboard: ")
	return site
}

// FormatConfig returns the config for the current field values.
func (s *AdminSite) FormatConfig() string {
	settings := s.AdminAddr
	if s.Token != "" {
		settings = fmt.Sprintf("{listen: %q, token: %s}", s.AdminAddr, s.Token)
	}
	return fmt.Sprintf("admin: %s\nupstreams:\n  site: {http: %q, workers: 4}\n%s", settings, s.Backend.URL, s.Routes)
}

// ApplyConfig writes FormatConfig to the config file and reloads the gateway.
func (s *AdminSite) ApplyConfig() {
	s.t.Helper()
	s.RewriteConfig(s.FormatConfig())
	s.MustRunCommand("reload")
}

// MustRunCommand runs a gateway subcommand that must succeed, and returns its standard output.
func (s *AdminSite) MustRunCommand(name string, args ...string) string {
	s.t.Helper()
	result := s.RunCommand(name, args...)
	if result.ExitCode != 0 {
		s.t.Fatalf("gateway %s %q: %+v", name, args, result)
	}
	return result.Stdout
}

// GetDashboardURL returns the sign-in URL that the gateway logged.
func (s *AdminSite) GetDashboardURL() string {
	return regexp.MustCompile(`dashboard: (\S+)`).FindStringSubmatch(s.ReadLog())[1]
}

// AdminURL returns the URL of path on the admin listener.
func (s *AdminSite) AdminURL(path string) string { return "http://" + s.AdminAddr + path }

// SendAdminRequest sends a request to the admin listener with Token.
func (s *AdminSite) SendAdminRequest(method, path, body string) testenv.Response {
	return s.Client.Do(method, s.AdminURL(path), body, "Authorization: Bearer "+s.Token)
}

// WaitForRequestCount returns the status once it counts at least requests. A request is recorded just after its
// response is sent.
func (s *AdminSite) WaitForRequestCount(requests uint64) (status admin.Status) {
	s.t.Helper()
	testenv.WaitUntil(s.t, "the requests to be recorded", func() bool {
		status = admin.Status{}
		if err := json.Unmarshal([]byte(s.MustRunCommand("status", "--json")), &status); err != nil {
			s.t.Fatalf("parsing the output of status --json: %v", err)
		}
		return status.Requests.Admitted+status.Requests.Refused+status.Requests.Rejected >= requests
	})
	return status
}

// ExpectStatus checks the status of a response.
func (s *AdminSite) ExpectStatus(description string, got testenv.Response, expected int) {
	s.t.Helper()
	if got.Status != expected {
		s.t.Errorf("%s: status %d, expected %d: %.200s", description, got.Status, expected, got.Body)
	}
}

// ExpectText checks that text matches each regular expression, in which a space matches one or more spaces.
func (s *AdminSite) ExpectText(text string, patterns ...string) {
	s.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + strings.ReplaceAll(pattern, " ", " +")).MatchString(text) {
			s.t.Errorf("no %q in:\n%s", pattern, text)
		}
	}
}

// GetMetric returns the value of the series name, which includes any labels.
func (s *AdminSite) GetMetric(name string) float64 {
	s.t.Helper()
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (\S+)$`).FindStringSubmatch(s.SendAdminRequest("GET", "/metrics", "").Body)
	if match == nil {
		s.t.Fatalf("/metrics has no %s", name)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	if err != nil {
		s.t.Fatalf("parsing metric %s: %v", name, err)
	}
	return value
}

// ExpectMetrics checks the value of each series.
func (s *AdminSite) ExpectMetrics(expected map[string]float64) {
	s.t.Helper()
	for name, value := range expected {
		if got := s.GetMetric(name); got != value {
			s.t.Errorf("%s = %v, expected %v", name, got, value)
		}
	}
}

// CredentialRoutes has a limit keyed by each kind of credential. Every credential that SendCredentials sends contains
// "s3cret".
const CredentialRoutes = `
routes:
  - path: /*
    limits:
      - {name: by-bearer, rate: 1/hour, key: [ip, bearer], ban: {for: 1h, after: 1}}
      - {name: by-header, rate: 5/hour, key: "header:X-Api-Key"}
      - {name: by-cookie, rate: 5/hour, key: "cookie:session"}
      - {name: by-param, rate: 5/hour, key: "param:api_key"}
`

// SendCredentials sends three requests with every credential that CredentialRoutes uses as a key.
func (s *AdminSite) SendCredentials() {
	s.t.Helper()
	for range 3 {
		s.Client.PostForm(s.URL("/"), "api_key=s3cret-param", "Authorization: Bearer s3cret-bearer", "X-Api-Key: s3cret-header", "Cookie: session=s3cret-cookie")
	}
	s.WaitForRequestCount(3)
}
