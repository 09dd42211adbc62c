package browsertest

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"gateway/internal/testutil/browser"
	"gateway/internal/testutil/testsite"
)

func TestWordPressAuthorPublishesImage(t *testing.T) {
	s := testsite.StartWordPress(t, "")
	page := browser.Start(t, chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	stopWatching := watchRequests(page.Context, t, s.HTTPSOrigin)

	page.Do(
		chromedp.Navigate(s.HTTPSOrigin+"/wp-login.php"),
		chromedp.SetValue(chromedp.CSS("#user_login"), "admin"),
		chromedp.SetValue(chromedp.CSS("#user_pass"), testsite.WordPressPassword),
		chromedp.Click(chromedp.CSS("#wp-submit")),
		chromedp.WaitVisible(chromedp.CSS("#dashboard-widgets")),
		chromedp.Navigate(s.HTTPSOrigin+"/wp-admin/post-new.php"),
	)
	const editor = `wp.data.select("core/editor")`
	page.WaitUntil(`window.wp?.data?.select("core/editor")?.getCurrentPostId() > 0`)
	page.Evaluate(`wp.data.dispatch("core/editor").editPost({title: "A grey picture"})`)
	// This is what dropping a file on the editor does, in every version of it.
	page.Evaluate(fmt.Sprintf(`wp.data.dispatch("core/block-editor").insertBlocks(wp.blocks.createBlock("core/image",
		{url: wp.blob.createBlobURL(new File([Uint8Array.from(atob(%q), c => c.charCodeAt(0))], "grey.png", {type: "image/png"}))}))`, encodeGreyPNG(t)))
	page.WaitUntil(editor + `.getEditedPostContent().includes("/wp-content/uploads/")`)
	page.Evaluate(`wp.data.dispatch("core/editor").editPost({status: "publish"})`)
	page.Evaluate(`wp.data.dispatch("core/editor").savePost()`)
	page.WaitUntil(editor + `.isCurrentPostPublished() && !` + editor + `.isSavingPost()`)

	permalink := page.Evaluate(editor + `.getPermalink()`)
	if expected := s.HTTPSOrigin + "/a-grey-picture/"; permalink != expected {
		t.Fatalf("the permalink is %s, expected %s", permalink, expected)
	}
	page.Do(chromedp.Navigate(permalink))
	page.WaitForText("h1", "A grey picture")
	page.WaitUntil(`document.querySelector(".wp-block-image img").naturalWidth > 0`)

	for _, failure := range stopWatching() {
		t.Error(failure)
	}
}

// encodeGreyPNG returns a PNG in Base64.
func encodeGreyPNG(t *testing.T) string {
	t.Helper()
	var picture bytes.Buffer
	if err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 640, 480))); err != nil {
		t.Fatal(err)
	}
	return base64.StdEncoding.EncodeToString(picture.Bytes())
}

// watchRequests records each failed request, and each response from origin that is an error or is not HTTP/2. Calling
// stop ends the recording and returns the descriptions.
func watchRequests(tab context.Context, t *testing.T, origin string) (stop func() []string) {
	watching, cancel := context.WithCancel(tab)
	t.Cleanup(cancel)
	responses := chromedp.Events(watching, network.ResponseReceived)
	failures := chromedp.Events(watching, network.LoadingFailed)

	var group sync.WaitGroup
	var invalid, failed []string
	responseCount := 0
	group.Go(func() {
		for event, err := range responses {
			if err != nil || !strings.HasPrefix(event.Response.URL, origin) {
				continue
			}
			responseCount++
			if r := event.Response; r.Status >= http.StatusBadRequest || r.Protocol != "h2" {
				invalid = append(invalid, fmt.Sprint(r.URL, " got ", r.Status, " over ", r.Protocol))
			}
		}
	})
	group.Go(func() {
		for event, err := range failures {
			// Leaving a page cancels its requests, and the editor links to images on other hosts.
			if err == nil && !event.Canceled && event.ErrorText != "net::ERR_NAME_NOT_RESOLVED" {
				failed = append(failed, fmt.Sprint("a request for ", event.Type, " failed: ", event.ErrorText))
			}
		}
	})
	return func() []string {
		cancel()
		group.Wait()
		t.Logf("the browser got %d responses", responseCount)
		if responseCount == 0 {
			return []string{"the browser received no response"}
		}
		return append(invalid, failed...)
	}
}
