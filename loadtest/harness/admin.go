package harness

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"gateway/internal/testutil/testenv"
)

// adminToken protects admin listeners that exist for seconds, on loopback.
const adminToken = "token-for-load-runs-only"

// Admin is a gateway's admin listener.
type Admin struct {
	harness *Harness
	addr    string
	client  *testenv.Client
}

// NewAdmin reserves an address for an admin listener.
func (h *Harness) NewAdmin() *Admin {
	return &Admin{harness: h, addr: testenv.ReserveAddr(h), client: testenv.NewClient(h)}
}

// FormatConfig returns the line that enables the listener in a gateway's config.
func (a *Admin) FormatConfig() string {
	return fmt.Sprintf("admin: {listen: %q, token: %s}\n", a.addr, adminToken)
}

// Get returns the body of path, which must respond with 200.
func (a *Admin) Get(path string) string {
	response := a.client.Get("http://"+a.addr+path, "Authorization: Bearer "+adminToken)
	if response.Status != http.StatusOK {
		a.harness.Fatalf("GET %s on the admin listener returned status %d", path, response.Status)
	}
	return response.Body
}

// GetMetric returns the value of a metric that has no labels.
func (a *Admin) GetMetric(name string) int64 {
	for line := range strings.Lines(a.Get("/metrics")) {
		if text, ok := strings.CutPrefix(line, name+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			a.harness.RequireNoError(err)
			return int64(value)
		}
	}
	a.harness.Fatalf("/metrics has no %s", name)
	return 0
}
