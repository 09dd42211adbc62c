package e2e

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"gateway/internal/testutil/testenv"
)

func TestAccessLogKeepsARequestThatSpansAReload(t *testing.T) {
	received, reloaded := make(chan struct{}), make(chan struct{})
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/in-flight" {
			close(received)
			select {
			case <-reloaded:
			case <-t.Context().Done():
			}
		}
	}))
	t.Cleanup(backend.Close)
	gateway := testenv.StartGateway(t, "access_log: old.log\nupstreams: {site: {http: '"+backend.Listener.Addr().String()+"'}}\n")

	var request sync.WaitGroup
	request.Go(func() { testenv.NewClient(t).Get(gateway.URL("/in-flight")) })
	<-received
	gateway.RewriteConfig(strings.Replace(testenv.ReadFile(t, gateway.ConfigPath), "old.log", "new.log", 1))
	if !gateway.Reload() {
		t.Error("the reload failed")
	}
	close(reloaded)
	request.Wait()

	testenv.WaitUntil(t, "the request's line in new.log", func() bool {
		return strings.Contains(testenv.ReadFile(t, filepath.Join(gateway.Dir, "new.log")), `"GET /in-flight HTTP/1.1" 200 `)
	})
}
