package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func listIsolationCases() []*isolationCase {
	const fileLimit = 4096
	heavy, trustProxy := heavyAddr.String(), "trusted_proxies: "+proxyAddr.String()+"\n"
	partialHeader := []byte("GET / HTTP/1.1\r\nHost: localhost\r\nX-Partial: ")
	largePartialHeader := append(bytes.Clone(partialHeader), strings.Repeat("x", 30<<10)...)
	upgrade := traffic.FormatRequest("/socket", "", "Connection: Upgrade", "Upgrade: websocket")
	upload := formatUploadRequest(100 << 10)
	return []*isolationCase{
		{name: "readers", startLoad: func(r *isolationRun) { r.startSlowReaders(50) }},
		{name: "readers-full", expectedBound: "buffers", expectedClient: heavy, startLoad: func(r *isolationRun) { r.startSlowReaders(400) }},
		{name: "uploads", expectedBound: "buffers", expectedClient: "127.1.0.0/24", startLoad: (*isolationRun).startStalledUploads},
		{name: "downloads", expectedBound: "memory", expectedClient: heavy, startLoad: func(r *isolationRun) {
			r.holdConnections(2000, r.gateway.Addr, bytes.Repeat(traffic.FormatRequest("/large.bin", ""), 8), heavyAddr)
		}},
		{name: "h2-streams", expectedBound: "memory", expectedClient: heavy, startLoad: func(r *isolationRun) { r.openUnreadStreams(50, "/large.bin") }},
		{name: "h2-small", startLoad: func(r *isolationRun) { r.openUnreadStreams(600, "/small.bin") }},
		{name: "headers", expectedBound: "memory", expectedClient: heavy, startLoad: func(r *isolationRun) {
			r.holdConnections(15_000, r.gateway.Addr, largePartialHeader, heavyAddr)
		}},
		{name: "handshakes", expectedBound: "memory", expectedClient: heavy, startLoad: func(r *isolationRun) {
			r.holdConnections(10_000, r.tlsAddr, formatPartialClientHello(), heavyAddr)
		}},
		{
			name: "denied", settings: "deny: " + heavy, fileLimit: fileLimit, expectedBound: "descriptors", expectedClient: heavy,
			startLoad: func(r *isolationRun) { r.holdConnections(3700, r.gateway.Addr, partialHeader, heavyAddr) },
		},
		{name: "network", fileLimit: fileLimit, expectedBound: "descriptors", expectedClient: "127.1.0.0/24", startLoad: func(r *isolationRun) {
			r.holdConnections(5000, r.gateway.Addr, partialHeader, listHeavyNetwork(250)...)
		}},
		{name: "idle", fileLimit: fileLimit, expectedBound: "descriptors", expectedClient: heavy, startLoad: func(r *isolationRun) {
			r.holdConnections(5000, r.gateway.Addr, traffic.FormatRequest("/small.bin", ""), heavyAddr)
		}},
		{name: "temp-files", fileLimit: fileLimit, expectedBound: "descriptors", expectedClient: heavy, startLoad: func(r *isolationRun) {
			r.holdConnections(3000, r.gateway.Addr, upload[:len(upload)-1], heavyAddr)
		}},
		{name: "websockets", fileLimit: fileLimit, expectedBound: "descriptors", expectedClient: heavy, startLoad: func(r *isolationRun) {
			r.holdConnections(3000, r.gateway.Addr, upgrade, heavyAddr)
		}},
		{
			name: "proxy-header", settings: trustProxy + "proxy_protocol: true", fileLimit: fileLimit,
			expectedBound: "descriptors", expectedClient: heavy, formatRequest: prependProxyHeader,
			startLoad: func(r *isolationRun) {
				r.holdConnections(5000, r.gateway.Addr, prependProxyHeader(heavyAddr, partialHeader), proxyAddr)
			},
		},
		{
			name: "forwarded", settings: trustProxy, fileLimit: fileLimit,
			expectedBound: "descriptors", expectedClient: heavy, formatRequest: insertForwardedFor,
			startLoad: func(r *isolationRun) {
				r.holdConnections(3000, r.gateway.Addr, insertForwardedFor(heavyAddr, upload[:len(upload)-1]), proxyAddr)
			},
		},
		{name: "ab-1000", startLoad: func(r *isolationRun) { r.checkGenerator(traffic.RunAb, 1000, "/index.php") }},
		{name: "wrk-10000", startLoad: func(r *isolationRun) { r.checkGenerator(traffic.RunWrk, 10_000, "/small.bin") }},
	}
}

// listHeavyNetwork returns count addresses of one /24, from heavyAddr on.
func listHeavyNetwork(count int) []netip.Addr {
	addresses := []netip.Addr{heavyAddr}
	for len(addresses) < count {
		addresses = append(addresses, addresses[len(addresses)-1].Next())
	}
	return addresses
}

// holdConnections opens connections from the sources in turn, and sends data on each. Errors are
// expected, since the gateway evicts them or has been killed.
func (r *isolationRun) holdConnections(count int, addr string, data []byte, sources ...netip.Addr) {
	for i := range r.scaleCount(count) {
		if conn := r.tryDial(sources[i%len(sources)], addr); conn != nil {
			_ = conn.Send(data)
		}
	}
}

// tryDial returns nil if the connection fails.
func (r *isolationRun) tryDial(from netip.Addr, addr string) *traffic.Conn {
	conn, err := traffic.Dial(from, addr)
	if err != nil {
		return nil
	}
	_ = conn.SetLinger(0) // TIME_WAIT would occupy the ports that the next case needs
	r.h.Cleanup(func() { conn.Close() })
	return conn
}

// startSlowReaders reads one PHP response per worker, at about 1 MB/s each.
func (r *isolationRun) startSlowReaders(megabytes int) {
	for range phpWorkers {
		download := startDownload(r.h, heavyAddr, r.gateway.Addr, r.scaleCount(megabytes))
		r.h.Go(func() {
			for err := error(nil); err == nil; r.h.Sleep(100 * time.Millisecond) {
				_, err = io.CopyN(io.Discard, download.conn, int64(r.scaleCount(100<<10)))
			}
		})
	}
}

// waitForEviction waits up to 10 s for the log to report a bound.
func (r *isolationRun) waitForEviction() {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline) && !strings.Contains(r.gateway.ReadLog(), "bound="); {
		r.h.Sleep(100 * time.Millisecond)
	}
}

// startStalledUploads fills buffers.total with 16 uploads from four addresses, and adds a byte per second to each.
func (r *isolationRun) startStalledUploads() {
	const uploadCount, unsentSize = 16, 60
	request, sources := formatUploadRequest(r.scaleCount(64<<20)), listHeavyNetwork(4)
	for i := range uploadCount {
		conn := r.h.Dial(sources[i%len(sources)], r.gateway.Addr)
		_ = conn.Send(request[:len(request)-unsentSize]) // the gateway may have evicted it
		r.h.Go(func() {
			for range unsentSize - 1 {
				r.h.Sleep(time.Second)
				_ = conn.Send([]byte("x"))
			}
		})
	}
}

// openUnreadStreams requests path on 128 streams of each connection, with a flow-control window of zero.
func (r *isolationRun) openUnreadStreams(connectionCount int, path string) {
	const streamCount, zeroWindowSetting = 128, "\x00\x04\x00\x00\x00\x00"
	frames := appendFrame([]byte(http2Preface), frameSettings, 0, 0, zeroWindowSetting)
	frames = appendFrame(frames, frameSettings, flagAck, 0, "")
	headerBlock := fmt.Sprintf("\x82\x87\x04%c%s\x01\x09localhost", len(path), path) // as getRootHeaderBlock
	for i := range uint32(streamCount) {
		frames = appendFrame(frames, frameHeaders, flagEndRequest, 2*i+1, headerBlock)
	}
	tlsConfig := r.certificate.NewClientConfig("h2")
	tlsConfig.ServerName = "localhost"
	for range r.scaleCount(connectionCount) {
		if conn := r.tryDial(heavyAddr, r.tlsAddr); conn != nil && conn.Send(nil) == nil { // Send sets a deadline
			_, _ = tls.Client(conn, tlsConfig).Write(frames)
		}
	}
}

// formatPartialClientHello returns the first three records, of 16 KB each, of a 60 KB ClientHello.
func formatPartialClientHello() []byte {
	const recordHeader, messageHeader, recordSize = "\x16\x03\x01\x40\x00", "\x01\x00\xf0\x00", 16 << 10
	records := bytes.Repeat(append([]byte(recordHeader), make([]byte, recordSize)...), 3)
	copy(records[len(recordHeader):], messageHeader)
	return records
}

func prependProxyHeader(client netip.Addr, request []byte) []byte {
	return fmt.Appendf(nil, "PROXY TCP4 %s 127.0.0.1 1234 80\r\n%s", client, request)
}

func insertForwardedFor(client netip.Addr, request []byte) []byte {
	return bytes.Replace(request, []byte("\r\n"), fmt.Appendf(nil, "\r\nX-Forwarded-For: %s\r\n", client), 1)
}

// checkGenerator checks that one address may open many connections while no other client needs them.
func (r *isolationRun) checkGenerator(generator traffic.Generator, connectionCount int, path string) {
	job := traffic.Job{
		URL: r.gateway.URL(path), Connections: r.scaleCount(connectionCount),
		Duration: time.Duration(r.scaleCount(8000)) * time.Millisecond, Timeout: time.Minute, // latency is not under test
	}
	sample, err := generator(r.h.Context, job)
	r.h.RequireNoError(err)
	r.recordCheck("heavy client's requests that failed", fmt.Sprintf("%d of %s", sample.Failed+sample.Refused, report.FormatCount(sample.Requests)),
		"0", sample.Requests > 0 && sample.Failed+sample.Refused == 0)
	r.checkEqual("bounds reached", int64(strings.Count(r.gateway.ReadLog(), "bound=")), 0)
}

// startWebSocketServer accepts every upgrade and discards what follows. It returns its address.
func startWebSocketServer(h *harness.Harness) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	h.RequireNoError(err)
	h.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { // it ends when the gateway exits
				defer conn.Close()
				if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
					_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
					_, _ = io.Copy(io.Discard, conn)
				}
			}()
		}
	}()
	return listener.Addr().String()
}
