package main

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func init() { registerSuite("slow", (*session).runSlowSuite) }

// Scripts that read and write large bodies.
const (
	uploadScript   = `<?php echo strlen(file_get_contents("php://input"));`
	downloadScript = `<?php for ($i = 0; $i < $_GET["mb"]; $i++) echo str_repeat("x", 1 << 20);`
)

// largeBodySite is a PHP site for runs with large bodies.
var largeBodySite = map[string]string{"index.php": slowPageScript, "upload.php": uploadScript, "download.php": downloadScript}

// runSlowSuite checks that slow uploaders and readers occupy no worker, and use no more than `buffers`.
func (s *session) runSlowSuite(h *harness.Harness) {
	s.startChecklist().runChecks(h, "slow", checkSlowClients)
}

func checkSlowClients(c *checklist, h *harness.Harness) {
	const buffers = 512 << 20
	clientCount, duration := c.scaleCount(250), cmp.Or(c.duration, 7*time.Second)
	config := startPHPSite(h, largeBodySite)
	config.Settings = "buffers: {total: 512MB}"
	gateway := h.StartProxy(harness.NewGatewayProxy("gateway", h.Binary), config)
	simulateClients(h, gateway.Addr, "/index.php", time.Second) // A warm-up.
	baselineP95 := simulateClients(h, gateway.Addr, "/index.php", 2*time.Second).p95()
	memory := h.ReadMemoryUsage(gateway)

	var clients []slowTransfer
	for i := range clientCount {
		clients = append(clients,
			startUpload(h, h.Dial(makeLoopbackAddr(1, i), gateway.Addr), 512<<10),
			startDownload(h, makeLoopbackAddr(100, i), gateway.Addr, 1))
	}
	var loaded clientResults
	h.RunSubstep("slow transfers", func(substep *harness.Harness) {
		substep.Go(func() { advanceTransfers(substep, clients) })
		substep.Sleep(3 * time.Second) // Until PHP has written the downloads.
		loaded = simulateClients(substep, gateway.Addr, "/index.php", duration)
	})
	memory, disk := h.ReadMemoryUsage(gateway)-memory, h.ReadSpooledBytes(gateway)

	c.printValue("slow uploaders and slow readers", fmt.Sprintf("%d and %d", clientCount, clientCount))
	c.printValue("clients' p95 without them", report.FormatDuration(baselineP95))
	c.recordCheck("clients' p95 with them", report.FormatDuration(loaded.p95()), "≤ "+report.FormatDuration(baselineP95*11/10), loaded.p95() <= baselineP95*11/10)
	c.checkEqual("clients' errors", loaded.errorCount, 0)
	c.printValue("memory growth", report.FormatSize(memory))
	c.printValue("disk usage", report.FormatSize(disk))
	c.checkBytesAtMost("both, against buffers", memory+disk, buffers)
	if memory+disk < int64(clientCount)<<20 {
		h.Errorf("the gateway buffered too few bytes for the readers to have been slow")
	}
	var complete int64
	for _, client := range clients {
		if client.finishTransfer() {
			complete++
		}
	}
	c.checkEqual("slow transfers that complete", complete, int64(len(clients)))
}

// slowTransfer is an upload or a download in progress.
type slowTransfer interface {
	transferChunk() error // sends or receives a small part
	finishTransfer() bool // transfers the rest, and reports whether the result is correct
}

func advanceTransfers(h *harness.Harness, clients []slowTransfer) {
	for {
		h.Sleep(time.Second)
		for _, client := range clients {
			h.RequireNoError(client.transferChunk())
		}
	}
}

// slowUpload is a POST whose last bytes are delayed.
type slowUpload struct {
	conn   *traffic.Conn
	size   int
	unsent []byte
}

func startUpload(h *harness.Harness, conn *traffic.Conn, size int) *slowUpload {
	const unsentSize = 16 << 10
	request := formatUploadRequest(size)
	h.RequireNoError(conn.Send(request[:len(request)-unsentSize]))
	return &slowUpload{conn: conn, size: size, unsent: bytes.Clone(request[len(request)-unsentSize:])}
}

func formatUploadRequest(size int) []byte {
	return traffic.FormatRequest("/upload.php", strings.Repeat("x", size), "Content-Type: application/octet-stream")
}

func (u *slowUpload) transferChunk() error {
	substep := u.unsent[:1]
	u.unsent = u.unsent[1:]
	return u.conn.Send(substep)
}

func (u *slowUpload) finishTransfer() bool {
	response, err := u.conn.DoExpectStatus(http.StatusOK, u.unsent)
	return err == nil && string(response.Body()) == strconv.Itoa(u.size)
}

// slowDownload is a response that is read a kilobyte at a time.
type slowDownload struct {
	conn     *traffic.Conn
	size     int64
	received bytes.Buffer
}

func startDownload(h *harness.Harness, from netip.Addr, addr string, megabytes int) *slowDownload {
	conn, err := traffic.DialSmallWindow(from, addr)
	h.RequireNoError(err)
	h.Cleanup(func() { conn.Close() })
	h.RequireNoError(conn.Send(traffic.FormatRequest(fmt.Sprint("/download.php?mb=", megabytes), "")))
	return &slowDownload{conn: conn, size: int64(megabytes) << 20}
}

func (d *slowDownload) transferChunk() error {
	_, err := io.CopyN(&d.received, d.conn, 1<<10)
	return err
}

func (d *slowDownload) finishTransfer() bool {
	if d.conn.Send(nil) != nil { // It renews the deadline.
		return false
	}
	response, err := http.ReadResponse(bufio.NewReader(io.MultiReader(&d.received, d.conn)), nil)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	size, err := io.Copy(io.Discard, response.Body)
	return err == nil && response.StatusCode == http.StatusOK && size == d.size
}
