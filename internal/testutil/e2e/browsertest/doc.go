// Package browsertest holds the end-to-end tests that drive Chromium. It is separate from e2e so
// that the other tests do not link chromedp.
package browsertest
