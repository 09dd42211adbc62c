// Package browser starts Chromium for tests. It is separate from testenv so that other tests do not link chromedp.
package browser

import (
	"context"
	"time"

	"github.com/chromedp/chromedp"

	"gateway/internal/testutil/testenv"
)

// browserTimeout bounds a test in which a chromedp action never completes.
const browserTimeout = 4 * time.Minute

// Start starts a headless Chromium with an empty profile and returns its tab. The browser accepts self-signed
// certificates and is closed when the test ends.
func Start(t testenv.T, extra ...chromedp.ExecAllocatorOption) Tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(findChromium(t)),
		chromedp.WindowSize(1280, 900),
		chromedp.DisableGPU,
		chromedp.IgnoreCertErrors,
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		// The sandbox starts neither as root nor under Ubuntu's AppArmor rules, and the pages are the tests' own.
		chromedp.NoSandbox,
	)
	ctx, cancel := context.WithTimeout(context.Background(), browserTimeout)
	t.Cleanup(cancel)
	allocator, closeBrowser := chromedp.NewExecAllocator(ctx, append(options, extra...)...)
	t.Cleanup(closeBrowser)
	tab, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(closeTab)
	if err := chromedp.Do(tab); err != nil {
		t.Fatalf("starting Chromium: %v", err)
	}
	return Tab{Context: tab, t: t}
}

// findChromium returns the path of Chromium or Chrome, whose program name differs between distributions.
func findChromium(t testenv.T) string {
	t.Helper()
	for _, name := range []string{"chromium", "google-chrome"} {
		if path, ok := testenv.FindProgram(name); ok {
			return path
		}
	}
	return testenv.RequireProgram(t, "chromium-browser")
}
