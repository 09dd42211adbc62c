// Package e2e tests the gateway binary from outside, against real PHP-FPM, Redis and applications.
// Each file covers one subject. Tests that need Chromium are in browsertest.
package e2e
