package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/golang-jwt/jwt/v5"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/traffic"
)

func listBasicFeatures() []feature {
	return []feature{
		newLinearFeature("form-key", "fields", 50, 3000, newBodyKeySetup("application/x-www-form-urlencoded", "", "%s=%s", "&", "")),
		newLinearFeature("json-key", "fields", 50, 3000, newBodyKeySetup("application/json", "{", "%q:%q", ",", "}")),
		newLinearFeature("multipart-key", "fields", 50, 3000, newBodyKeySetup("multipart/form-data; boundary=B", "",
			"--B\r\nContent-Disposition: form-data; name=%q\r\n\r\n%s\r\n", "", "--B--\r\n")),
		newLinearFeature("jwt-new", "bytes of claims", 300, 3000, newJWTSetup(true)),
		newLinearFeature("jwt-known", "bytes of claims", 300, 3000, newJWTSetup(false)),
		newLinearFeature("upload", "MB", 5, 50, setUpUpload),
		newLinearFeature("websocket", "bytes a message", 1000, 3000, setUpWebSocketEcho),
		newLinearFeature("reload", "routes", 100, 30, setUpReload),
		newLinearFeature("start-up", "routes", 100, 30, setUpStartUp),
		newLinearFeature("replay", "lines", 100_000, 5, setUpReplay),
	}
}

// setupFunc returns an operation, which takes the iteration index, and the gateway process to charge CPU time to, or
// nil.
type setupFunc func(h *harness.Harness, size, iterations int) (operation func(index int), gateway *testenv.Process)

// newLinearFeature returns a feature with one operation, whose cost may grow in proportion to the size.
func newLinearFeature(name, unit string, baseSize, iterations int, setUp setupFunc) feature {
	return feature{name, unit, baseSize, func(r *featureRun) {
		operation, gateway := setUp(r.Harness, r.size, r.scaleIterations(iterations)+1)
		r.measureOperation("", linearGrowth, iterations, gateway, operation)
	}}
}

// formatKeyedConfig refuses any request whose key the gateway did not find.
func formatKeyedConfig(h *harness.Harness, key string) string {
	return fmt.Sprintf("upstreams: {site: {http: %q}}\nroutes: [{path: /*, limits: [{rate: 1000000/s, key: %q, missing: refuse}]}]\n",
		h.StartBackend(testenv.CreateTempDir(h)).Addr, key)
}

// newSendOperation returns an operation that sends the requests round-robin, each of which must be admitted.
func newSendOperation(h *harness.Harness, gateway *testenv.Process, requests ...[]byte) (func(int), *testenv.Process) {
	conn := h.Dial(traffic.AnySource, gateway.Addr)
	return func(index int) {
		_, err := conn.DoExpectStatus(http.StatusOK, requests[index%len(requests)])
		h.RequireNoError(err)
	}, gateway
}

// newBodyKeySetup posts a body in which the key is the last field.
func newBodyKeySetup(contentType, opening, field, separator, closing string) setupFunc {
	return func(h *harness.Harness, size, _ int) (func(int), *testenv.Process) {
		var fields []string
		for i := range size - 1 {
			fields = append(fields, fmt.Sprintf(field, fmt.Sprint("field", i), strings.Repeat("v", 30)))
		}
		body := opening + strings.Join(append(fields, fmt.Sprintf(field, "user", "somebody")), separator) + closing
		return newSendOperation(h, h.StartGateway(formatKeyedConfig(h, "param:user")).Process, traffic.FormatRequest("/", body, "Content-Type: "+contentType))
	}
}

// newJWTSetup sends signed tokens: a new one every time, or always the same.
func newJWTSetup(isUnique bool) setupFunc {
	const secret = "a-secret-for-load-runs-and-nothing-else"
	return func(h *harness.Harness, size, iterations int) (func(int), *testenv.Process) {
		if !isUnique {
			iterations = 1
		}
		var requests [][]byte
		for i := range iterations {
			token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.RegisteredClaims{
				Subject: fmt.Sprint("user", i), ID: strings.Repeat("x", size), ExpiresAt: jwt.NewNumericDate(time.Now().Add(time.Hour)),
			}).SignedString([]byte(secret))
			h.RequireNoError(err)
			requests = append(requests, traffic.FormatRequest("/", "", "Authorization: Bearer "+token))
		}
		return newSendOperation(h, h.StartGateway("jwt: {secret: "+secret+"}\n"+formatKeyedConfig(h, "jwt:sub")).Process, requests...)
	}
}

func setUpUpload(h *harness.Harness, megabytes, _ int) (func(int), *testenv.Process) {
	sink := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if size, _ := io.Copy(io.Discard, request.Body); size != int64(megabytes)<<20 {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	h.Cleanup(sink.Close)
	return newSendOperation(h, startGatewayFor(h, sink), formatUploadRequest(megabytes<<20))
}

func startGatewayFor(h *harness.Harness, server *httptest.Server) *testenv.Process {
	return h.StartProxy(harness.NewGatewayProxy("gateway", h.Binary), harness.ProxyConfig{Backend: server.Listener.Addr().String()})
}

func setUpWebSocketEcho(h *harness.Harness, size, _ int) (func(int), *testenv.Process) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		conn, err := websocket.Accept(w, request, nil)
		for err == nil {
			var message []byte
			if _, message, err = conn.Read(h.Context); err == nil {
				err = conn.Write(h.Context, websocket.MessageBinary, message)
			}
		}
	}))
	h.Cleanup(echo.Close)
	gateway, message := startGatewayFor(h, echo), generateRandomBytes(size)
	ctx, cancel := context.WithTimeout(h.Context, testenv.WaitTimeout)
	h.Cleanup(cancel)
	conn, _, err := websocket.Dial(ctx, gateway.URL("/"), nil)
	h.RequireNoError(err)
	h.Cleanup(func() { _ = conn.CloseNow() })
	return func(int) {
		h.RequireNoError(conn.Write(ctx, websocket.MessageBinary, []byte(message)))
		_, response, err := conn.Read(ctx)
		h.RequireNoError(err)
		if string(response) != message {
			h.Fatalf("the echoed message differs from the sent one")
		}
	}, gateway
}

// formatRoutesConfig has ten denied ranges for every route.
func formatRoutesConfig(h *harness.Harness, routes int) string {
	return fmt.Sprintf("upstreams: {site: {http: %q}}\n%sroutes:\n%s", testenv.ReserveAddr(h), generateDenyList(10*routes), generateRoutes(routes))
}

func setUpReload(h *harness.Harness, routes, _ int) (func(int), *testenv.Process) {
	gateway := h.StartGateway(formatRoutesConfig(h, routes))
	return func(int) { runControlCommand(h, gateway, "reload") }, gateway.Process
}

// setUpStartUp has a resolution of 10 ms, the interval at which the gateway's output is polled.
func setUpStartUp(h *harness.Harness, routes, _ int) (func(int), *testenv.Process) {
	gateway := h.StartGateway(formatRoutesConfig(h, routes))
	return func(int) { gateway.Restart() }, nil
}

// setUpReplay reads a combined log of 100 requests a second from 10,000 clients.
func setUpReplay(h *harness.Harness, lines, _ int) (func(int), *testenv.Process) {
	var log strings.Builder
	start := time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	for i := range lines {
		fmt.Fprintf(&log, "%v - - [%s] \"GET /shop/%d/cart?item=%d HTTP/1.1\" 200 5120 \"https://example.com/\" \"Mozilla/5.0 (X11; Linux x86_64)\"\n",
			makeAddr(11, i*7919%10_000), start.Add(time.Duration(i)*10*time.Millisecond).Format("02/Jan/2006:15:04:05 -0700"), i%20, i)
	}
	dir := testenv.CreateSite(h, map[string]string{
		"access.log":   log.String(),
		"gateway.yaml": formatRoutesConfig(h, 20) + "  - {path: /*, limits: [{rate: 300/min}]}\n",
	})
	return func(int) {
		var counts struct{ Requests int }
		output := testenv.MustRunCommand(h, testenv.Command{Program: h.Binary, Args: []string{"replay", "-c", "gateway.yaml", "access.log", "--json"}, Dir: dir})
		h.RequireNoError(json.Unmarshal([]byte(output), &counts))
		if counts.Requests != lines {
			h.Fatalf("replay read %d of %d lines", counts.Requests, lines)
		}
	}, nil
}
