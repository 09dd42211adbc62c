package testsite

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"

	"gateway/internal/testutil/testenv"
)

// overloadScript prints what the application received. The user parameter names a user.
const overloadScript = `<?php
usleep(1000 * (int) ($_GET['ms'] ?? 0));
if (isset($_GET['user'])) header('X-Gateway-User: ' . $_GET['user']);
echo 'uri=', htmlspecialchars($_SERVER['REQUEST_URI']), ' cookies=', htmlspecialchars($_SERVER['HTTP_COOKIE'] ?? '');`

// OverloadSite is a PHP site with two workers.
type OverloadSite struct {
	// Config is the upstreams section for it.
	Config string

	t testenv.T
}

// StartOverloadSite runs the site until the test ends.
func StartOverloadSite(t testenv.T) OverloadSite {
	t.Helper()
	root := testenv.CreateSite(t, map[string]string{"index.php": overloadScript, "static.html": "static"})
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: 2})
	return OverloadSite{t: t, Config: fmt.Sprintf("upstreams: {site: {php: %q, root: %q, workers: 2}}\n", php.Addr, root)}
}

// StartOverload keeps requests waiting at gateway until the test ends, and returns once the overload is detected.
func (s OverloadSite) StartOverload(gateway *testenv.GatewayProcess) {
	s.t.Helper()
	const connectionCount = 12
	ctx, cancel := context.WithCancel(context.Background())
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: connectionCount}}
	var connections sync.WaitGroup
	for range connectionCount {
		connections.Go(func() {
			request, _ := http.NewRequestWithContext(ctx, http.MethodGet, gateway.URL("/?ms=50"), nil)
			for {
				response, err := client.Do(request)
				if err != nil {
					return
				}
				_, _ = io.Copy(io.Discard, response.Body)
				_ = response.Body.Close()
			}
		})
	}
	s.t.Cleanup(func() {
		cancel()
		connections.Wait()
		client.CloseIdleConnections()
	})
	gateway.WaitForLog("upstream overloaded")
}
