package browser

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/chromedp/chromedp"

	"gateway/internal/testutil/testenv"
)

// Tab is a page in Chromium. Its methods fail the test on an error.
type Tab struct {
	// Context identifies the tab to chromedp's own functions.
	Context context.Context

	t testenv.T
}

// Do runs actions in order.
func (b Tab) Do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.Context, actions...); err != nil {
		b.t.Fatalf("running browser actions: %v", err)
	}
}

// Evaluate returns the value of a JavaScript expression, converted to a string.
func (b Tab) Evaluate(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.Context, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil {
		b.t.Fatalf("evaluating %.200s: %v", expression, err)
	}
	return value
}

// WaitUntil polls a JavaScript expression until it is true, for at most testenv.WaitTimeout.
func (b Tab) WaitUntil(condition string) {
	b.t.Helper()
	poll := chromedp.Poll[bool](condition, chromedp.WithPollingInterval(50*time.Millisecond), chromedp.WithPollingTimeout(testenv.WaitTimeout))
	if _, err := chromedp.Run(b.Context, poll); err != nil {
		b.t.Fatalf("waiting for %s: %v\nPage text:\n%s", condition, err, b.Evaluate("document.body.innerText"))
	}
}

// WaitForPage waits until the document contains text. Unlike WaitUntil, it continues across reloads and redirects.
func (b Tab) WaitForPage(text string) {
	b.t.Helper()
	testenv.WaitUntil(b.t, "a page with "+text, func() bool {
		content, _ := chromedp.Run(b.Context, chromedp.Evaluate[string]("document.body.innerText")) // fails during a navigation
		return strings.Contains(content, text)
	})
}

// WaitForText waits until the first element that matches selector contains text.
func (b Tab) WaitForText(selector, text string) {
	b.t.Helper()
	b.WaitUntil(fmt.Sprintf("document.querySelector(%q).innerText.includes(%q)", selector, text))
}
