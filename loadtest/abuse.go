package main

import (
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func init() { registerSuite("abuse", (*session).runAbuseSuite) }

// runAbuseSuite tries to exhaust each resource of the gateway.
func (s *session) runAbuseSuite(h *harness.Harness) {
	list := s.startChecklist()
	list.runChecks(h, "keys", checkDistinctKeys)
	list.runChecks(h, "idle", checkIdleConnections)
	list.runChecks(h, "slow-heads", checkSlowHeaders)
	list.runChecks(h, "descriptors", checkDescriptorExhaustion)
	list.runChecks(h, "disk", checkDiskExhaustion)
	list.runChecks(h, "buffers", checkBufferExhaustion)
	list.runChecks(h, "h2-resets", checkRapidReset)
}

// A redirect replaces the upstream, which would only lengthen the run.
const keysConfig = `trusted_proxies: 127.0.0.1
max_keys: %d
routes: [{path: /*, redirect: {to: /next, status: 302}, limits: [{rate: 100/day}]}]
`

// checkDistinctKeys sends requests from ten times max_keys clients.
func checkDistinctKeys(c *checklist, h *harness.Harness) {
	maxKeys := c.scaleCount(1_000_000)
	baseMemory := h.ReadMemoryUsage(h.StartGateway(fmt.Sprintf(keysConfig, 1000)).Process)
	gateway := h.StartGateway(fmt.Sprintf(keysConfig, maxKeys))
	limited := formatForwardedRequest(makeAddr(11, 1), "/")
	for range 101 {
		fetchStatus(traffic.AnySource, gateway.Addr, limited)
	}

	admitted := sendFromNewClients(h, gateway.Addr, 0, 2*maxKeys)
	fullTableMemory := h.ReadMemoryUsage(gateway.Process)
	admitted += sendFromNewClients(h, gateway.Addr, 2*maxKeys, 10*maxKeys)
	c.checkEqual("new clients admitted", admitted, int64(10*maxKeys))
	c.checkEqual("status for a client limited before them", int64(fetchStatus(traffic.AnySource, gateway.Addr, limited)), http.StatusTooManyRequests)
	c.printValue("memory after a fifth of them", report.FormatSize(fullTableMemory))
	c.checkBytesAtMost("memory after all", h.ReadMemoryUsage(gateway.Process), fullTableMemory*11/10+4<<20)
	c.checkBytesAtMost("resident memory per counter", (h.ReadMemoryUsage(gateway.Process)-baseMemory)/int64(maxKeys), 128)
}

// sendFromNewClients pipelines one request from each of a range of addresses, and returns how many were admitted.
func sendFromNewClients(h *harness.Harness, addr string, first, end int) int64 {
	const connections, batch = 4, 100
	var admitted atomic.Int64
	h.RunConcurrently(connections, func(i int) {
		conn := h.Dial(traffic.AnySource, addr)
		var requests []byte
		for from := first + i*batch; from < end; from += connections * batch {
			count := min(batch, end-from)
			requests = requests[:0]
			for n := range count {
				requests = append(requests, formatForwardedRequest(makeAddr(10, from+n), "/")...)
			}
			h.RequireNoError(conn.Send(requests))
			for range count {
				response, err := conn.Receive()
				h.RequireNoError(err)
				if response.StatusCode() == http.StatusFound {
					admitted.Add(1)
				}
			}
		}
	})
	return admitted.Load()
}

// startForwardingGateway starts the gateway in front of an HTTP server.
func startForwardingGateway(h *harness.Harness, config harness.ProxyConfig) *testenv.Process {
	config.Backend = h.StartBackend(testenv.CreateTempDir(h)).Addr
	return h.StartProxy(harness.NewGatewayProxy("gateway", h.Binary), config)
}

// openConnections opens connections from many addresses.
func openConnections(h *harness.Harness, addr string, count int, initConn func(*traffic.Conn)) []*traffic.Conn {
	conns := make([]*traffic.Conn, count)
	for i := range conns {
		conns[i] = h.Dial(makeLoopbackAddr(1, i%250), addr)
		initConn(conns[i])
	}
	return conns
}

// checkClientsServed checks that legitimate clients get no errors and a low p95 latency.
func (c *checklist) checkClientsServed(h *harness.Harness, phase, addr, path string) {
	const maxLatency = 500 * time.Millisecond
	results := simulateClients(h, addr, path, 2*time.Second)
	c.recordCheck("clients' errors and p95, "+phase, fmt.Sprintf("%d, %s", results.errorCount, report.FormatDuration(results.p95())),
		"0, ≤ "+report.FormatDuration(maxLatency), results.errorCount == 0 && results.p95() <= maxLatency)
}

// checkGaugeDropsTo checks that readValue returns at most upperBound within 15 seconds.
func (c *checklist) checkGaugeDropsTo(h *harness.Harness, description string, upperBound int64, readValue func() int64) {
	deadline := time.Now().Add(15 * time.Second)
	for readValue() > upperBound && time.Now().Before(deadline) {
		h.Sleep(100 * time.Millisecond)
	}
	last := readValue()
	c.recordCheck(description, report.FormatCount(last), "≤ "+report.FormatCount(upperBound), last <= upperBound)
}

func newDescriptorGauge(h *harness.Harness, p *testenv.Process) func() int64 {
	return func() int64 { return int64(len(h.ListDescriptors(p))) }
}

// descriptorTolerance allows for connections that the gateway keeps to its upstream.
const descriptorTolerance = 20

func checkIdleConnections(c *checklist, h *harness.Harness) {
	gateway, request := startForwardingGateway(h, harness.ProxyConfig{}), traffic.FormatRequest("/", "")
	simulateClients(h, gateway.Addr, "/", time.Second)
	memory, baseDescriptors := h.ReadMemoryUsage(gateway), newDescriptorGauge(h, gateway)()

	conns := openConnections(h, gateway.Addr, c.scaleCount(10_000), func(conn *traffic.Conn) {
		_, err := conn.DoExpectStatus(http.StatusOK, request)
		h.RequireNoError(err)
	})
	c.checkClientsServed(h, "meanwhile", gateway.Addr, "/")
	h.Sleep(3 * time.Second)
	c.checkBytesAtMost("memory per connection, idle for 5 s", (h.ReadMemoryUsage(gateway)-memory)/int64(len(conns)), 20<<10)
	var usable int64
	for _, conn := range conns {
		if _, err := conn.DoExpectStatus(http.StatusOK, request); err == nil {
			usable++
		}
		conn.Close()
	}
	c.checkEqual("connections that still work", usable, int64(len(conns)))
	c.checkGaugeDropsTo(h, "descriptors afterwards", baseDescriptors+descriptorTolerance, newDescriptorGauge(h, gateway))
}

// checkSlowHeaders sends header sections that grow by one byte per second and never end.
func checkSlowHeaders(c *checklist, h *harness.Harness) {
	gateway := startForwardingGateway(h, harness.ProxyConfig{Settings: "client_timeout: 6s"})
	memory, baseDescriptors := h.ReadMemoryUsage(gateway), newDescriptorGauge(h, gateway)()
	conns := openConnections(h, gateway.Addr, c.scaleCount(10_000), func(conn *traffic.Conn) {
		h.RequireNoError(conn.Send([]byte("GET / HTTP/1.1\r\nHost: localhost\r\nX-Slow: ")))
	})
	h.Go(func() {
		for {
			h.Sleep(time.Second)
			for _, conn := range conns {
				_ = conn.Send([]byte("x")) // It fails once the gateway has closed the connection.
			}
		}
	})
	c.checkClientsServed(h, "meanwhile", gateway.Addr, "/")
	c.printValue("memory per connection, of "+report.FormatCount(len(conns)), report.FormatSize((h.ReadMemoryUsage(gateway)-memory)/int64(len(conns))))
	c.checkGaugeDropsTo(h, "descriptors after client_timeout", baseDescriptors+descriptorTolerance, newDescriptorGauge(h, gateway))
}

func checkDescriptorExhaustion(c *checklist, h *harness.Harness) {
	const maxDescriptors = 256
	gateway := startForwardingGateway(h, harness.ProxyConfig{Wrapper: []string{"prlimit", "--nofile=" + strconv.Itoa(maxDescriptors)}})
	conns := openConnections(h, gateway.Addr, 4*maxDescriptors, func(conn *traffic.Conn) { h.RequireNoError(conn.Send(traffic.FormatRequest("/", ""))) })
	h.Sleep(time.Second)
	cpu := h.ReadCPUTime(gateway)
	h.Sleep(time.Second)
	cpu = h.ReadCPUTime(gateway) - cpu
	c.printValue(fmt.Sprintf("descriptors in use, for %d connections", len(conns)), fmt.Sprintf("%d of %d", newDescriptorGauge(h, gateway)(), maxDescriptors))
	c.recordCheck("CPU in one second with no free descriptor", report.FormatDuration(cpu), "≤ 100 ms", cpu <= 100*time.Millisecond)
	for _, conn := range conns {
		conn.Close()
	}
	c.checkGaugeDropsTo(h, "descriptors afterwards", maxDescriptors/2, newDescriptorGauge(h, gateway))
	c.checkClientsServed(h, "afterwards", gateway.Addr, "/")
}

// checkDiskExhaustion limits the file size to 1 MB, and puts the access log on a full device.
func checkDiskExhaustion(c *checklist, h *harness.Harness) {
	config := startPHPSite(h, largeBodySite)
	config.Wrapper, config.Settings = []string{"prlimit", "--fsize=" + strconv.Itoa(1<<20)}, "access_log: /dev/full"
	gateway := h.StartProxy(harness.NewGatewayProxy("gateway", h.Binary), config)

	c.checkEqual("status for an upload with the disk full", int64(fetchStatus(traffic.AnySource, gateway.Addr, formatUploadRequest(6<<20))), http.StatusServiceUnavailable)
	c.checkSlowDownload(h, gateway.Addr)
	c.checkClientsServed(h, "log failing", gateway.Addr, "/index.php")
	c.checkGaugeDropsTo(h, "bytes on disk afterwards", 0, func() int64 { return h.ReadSpooledBytes(gateway) })
}

// checkSlowDownload checks that a large response reaches a slow reader though it cannot be buffered.
func (c *checklist) checkSlowDownload(h *harness.Harness, addr string) {
	download := startDownload(h, traffic.AnySource, addr, 16)
	h.Sleep(time.Second)
	complete := download.finishTransfer()
	c.recordCheck("a slow 16 MB download completes", strconv.FormatBool(complete), "true", complete)
}

func checkBufferExhaustion(c *checklist, h *harness.Harness) {
	const total, uploads = 8 << 20, 32
	config := startPHPSite(h, largeBodySite)
	config.Settings = "buffers: {total: 8MB, per_client: 4MB}"
	gateway := h.StartProxy(harness.NewGatewayProxy("gateway", h.Binary), config)
	newClient := makeLoopbackAddr(2, 0)

	request := formatUploadRequest(1 << 20)
	conns := openConnections(h, gateway.Addr, uploads, func(conn *traffic.Conn) {
		_ = conn.Send(request[:len(request)-1]) // The gateway closes the uploads that exceed the budget.
	})
	h.Sleep(time.Second)
	c.checkBytesAtMost(fmt.Sprintf("disk, with %d stalled uploads of 1 MB", uploads), h.ReadSpooledBytes(gateway), total)
	c.checkEqual("status for one more", int64(fetchStatus(newClient, gateway.Addr, formatUploadRequest(2<<20))), http.StatusServiceUnavailable)
	c.checkSlowDownload(h, gateway.Addr)
	c.checkClientsServed(h, "meanwhile", gateway.Addr, "/index.php")
	for _, conn := range conns {
		conn.Close()
	}
	c.checkGaugeDropsTo(h, "bytes on disk afterwards", 0, func() int64 { return h.ReadSpooledBytes(gateway) })
	c.checkEqual("status for an upload afterwards", int64(fetchStatus(newClient, gateway.Addr, formatUploadRequest(2<<20))), http.StatusOK)
}
