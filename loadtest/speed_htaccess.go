package main

import (
	"maps"
	"net/http"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
)

func init() { registerBenchmarks(listHtaccessBenchmarks) }

// listHtaccessBenchmarks compares "htaccess: all" with "htaccess: off", and with Apache on the same tree.
func listHtaccessBenchmarks(b backends) []*benchmark {
	apache := newPeer(harness.Apache, 2)
	return []*benchmark{
		b.newPHPBenchmark("htaccess-php", "WordPress's .htaccess, a permalink", b.plainGateway, apache).apply(withWordPressHtaccess),
		b.newPHPBenchmark("htaccess-static", "WordPress's .htaccess, a 2 KB file", b.plainGateway, apache).
			apply(withWordPressHtaccess, withFile("/files/style.css")),
	}
}

func withWordPressHtaccess(bench *benchmark) {
	bench.path, bench.config.Htaccess = "/2026/01/hello-world/", "all"
	bench.setUp = func(h *harness.Harness, bench *benchmark) {
		files := maps.Clone(getSiteFiles())
		files["/index.php"], files["/.htaccess"] = files["/hello.php"], testenv.WordPressHtaccess
		bench.config.Root = testenv.CreateSite(h, files)
		bench.config.PHP = testenv.StartPHPFPM(h, testenv.PHPOptions{Pool: "listen.mode = 0666"}).Addr // for Apache's user
	}
	bench.verifyGateway = func(h *harness.Harness, p *proxyUnderTest) {
		// Only the rewrite rule sends a missing script to the front controller.
		if status := p.client.Get(p.formatURL("/missing.php")).Status; status != http.StatusOK {
			h.Fatalf("the .htaccess file is not applied: /missing.php got %d", status)
		}
	}
}
