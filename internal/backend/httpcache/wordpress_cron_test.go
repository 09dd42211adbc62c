package httpcache

import (
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
)

func TestCronRequestBecomesAnAnonymousFeedRequest(t *testing.T) {
	request := newRequest("POST /shop/wp-cron.php?doing_wp_cron=1", "Cookie: a=1", "If-None-Match: *", "Content-Type: a/b", "X-Forwarded-Proto: https")
	if !IsWordPressCron(request) || IsWordPressCron(newRequest("GET /?a=/wp-cron.php")) {
		t.Error("IsWordPressCron must depend on the path only")
	}
	ConvertToFeedRequest(request)
	const expected = "GET /shop/?feed=rss2&withoutcomments=1 X-Forwarded-Proto: https|If-Modified-Since: Fri, 01 Jan 2100 00:00:00 GMT|"
	if actual := string(request.Method) + " " + string(request.Target) + " " + formatHeader(request.Header); actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestFeedChangeIgnoresTheClockAndErrors(t *testing.T) {
	const before = "Wed, 01 Jan 2020 00:00:00 GMT"
	for _, c := range []struct {
		before, after string
		expected      bool
	}{
		{before, "Wed, 01 Jan 2020 00:01:00 GMT", true},
		{before, before, false},
		{before, "Wed, 01 Jan 2020 00:00:03 GMT", false},
		{before, "invalid", false},
		{"invalid", before, false},
	} {
		parseTime := func(date string) time.Time { return ParseFeedTime(testenv.NewHeader("Last-Modified: " + date)) }
		if actual := HasFeedChanged(parseTime(c.before), parseTime(c.after), 2100*time.Millisecond); actual != c.expected {
			t.Errorf("from %s to %s: HasFeedChanged is %v", c.before, c.after, actual)
		}
	}
}
