package main

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"

	"gateway/loadtest/harness"
	"gateway/loadtest/traffic"
)

// getSiteFiles returns the files of the speed suite's site, by path. It is the same on every run.
var getSiteFiles = sync.OnceValue(func() map[string]string {
	return map[string]string{
		"/hello.php":        fmt.Sprintf("<?php echo %q;", harness.BackendResponseBody),
		"/page.php":         generateHTML(30 << 10),
		"/files/style.css":  generateHTML(2 << 10),
		"/files/report.bin": generateRandomBytes(100 << 10),
		"/files/photo.jpg":  generateRandomBytes(1 << 20),
	}
})

// generateHTML returns HTML that shrinks to about a quarter in gzip, as real pages do.
func generateHTML(size int) string {
	random := rand.New(rand.NewPCG(1, 1))
	words := make([]string, 600)
	for i := range words {
		const letters = "eeeetttaaooiinnssrhldcumfpgwybv"
		for range 2 + random.IntN(7) {
			words[i] += string(letters[random.IntN(len(letters))])
		}
	}
	common := rand.NewZipf(random, 1.1, 2, uint64(len(words)-1))
	var page strings.Builder
	page.WriteString("<!doctype html>\n")
	for page.Len() < size {
		fmt.Fprintf(&page, `<li class="post post-%d"><a class="post-link" href="/blog/%s/">`, random.IntN(1000), words[common.Uint64()])
		for range 5 + random.IntN(20) {
			page.WriteString(words[common.Uint64()] + " ")
		}
		page.WriteString("</a></li>\n")
	}
	return page.String()[:size]
}

// generateRandomBytes returns bytes that do not compress.
func generateRandomBytes(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It cannot fail.
	return string(data)
}

// generateRoutes returns entries for `routes`, in four common patterns.
func generateRoutes(count int) string {
	patterns := []string{
		"{path: /shop/%d/*, max_body: 1MB}",
		"{path: /shop/%d/cart, limits: [{rate: 60/min}]}",
		"{path: /api/%d/*/edit, methods: POST, limits: [{rate: 30/min}]}",
		"{path: /page-%d, limits: [{rate: 300/min}]}",
	}
	var routes strings.Builder
	for i := range count {
		fmt.Fprintf(&routes, "  - "+patterns[i%len(patterns)]+"\n", i)
	}
	return routes.String()
}

// generateDenyList returns a `deny` of the first quarter of each /24 from 10.0.0.0 on.
func generateDenyList(count int) string {
	var list strings.Builder
	list.WriteString("deny:\n")
	for i := range count {
		fmt.Fprintf(&list, "  - %v/26\n", makeAddr(10, i<<8))
	}
	return list.String()
}

// makeAddr returns the nth address of a /8.
func makeAddr(network byte, n int) netip.Addr {
	return netip.AddrFrom4([4]byte{network, byte(n >> 16), byte(n >> 8), byte(n)})
}

// makeLoopbackAddr returns an address in the nth /24 of a /16 of the loopback range.
func makeLoopbackAddr(block byte, n int) netip.Addr { return makeAddr(127, int(block)<<16+n<<8+1) }

// formatForwardedRequest returns a GET that a trusted proxy forwards for a client.
func formatForwardedRequest(client netip.Addr, path string) []byte {
	return traffic.FormatRequest(path, "", "X-Forwarded-For: "+client.String())
}
