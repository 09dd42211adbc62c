package browsertest

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"

	"gateway/internal/testutil/browser"
	"gateway/internal/testutil/testenv"
)

func TestChromiumKeepsAFormThatIsChallenged(t *testing.T) {
	root := testenv.CreateSite(t, map[string]string{
		"form.html":  `<form method=post action=/submit.php><input name=message value=hello></form>`,
		"submit.php": `<?php echo 'received ', $_SERVER['REQUEST_METHOD'], ' ', htmlspecialchars($_POST['message'] ?? '');`,
	})
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: 2})
	gateway := testenv.StartGateway(t, fmt.Sprintf("upstreams: {site: {php: %q, root: %q}}\nchallenge: always", php.Addr, root))
	tab := browser.Start(t)
	tab.Do(chromedp.Navigate(gateway.URL("/form.html")))
	tab.Evaluate("document.forms[0].submit()")
	tab.WaitForPage("received")
	if text := tab.Evaluate("document.body.innerText"); text != "received POST hello" {
		t.Errorf("the script printed %q", text)
	}
}
