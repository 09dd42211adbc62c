package httpcache

import (
	"bytes"
	"slices"
	"time"

	"gateway/internal/backend/conditional"
	"gateway/internal/transport/httpmsg"
)

// Anyone can request wp-cron.php, and its response is the same whether or not it publishes a post. The
// feed's Last-Modified is the time of the latest published post of any public type, so it is read before and after.

const wordPressCronScript = "wp-cron.php"

// IsWordPressCron reports whether request runs WordPress's scheduled events.
func IsWordPressCron(request *httpmsg.Request) bool {
	path, _ := request.SplitTarget()
	return bytes.HasSuffix(path, []byte("/"+wordPressCronScript))
}

// ConvertToFeedRequest changes a copy of a request for wp-cron.php into an anonymous request for the
// same site's feed. It is conditional, so WordPress responds with 304 and renders nothing.
func ConvertToFeedRequest(request *httpmsg.Request) {
	path, _ := request.SplitTarget()
	request.Target = slices.Concat(bytes.TrimSuffix(path, []byte(wordPressCronScript)), []byte("?feed=rss2&withoutcomments=1"))
	request.Method, request.ContentLength = httpmsg.ViewBytes("GET"), 0
	request.Header = slices.DeleteFunc(request.Header, func(field httpmsg.Field) bool {
		return field.Is("Cookie") || field.Is("Authorization") || field.Is("Upgrade") || field.HasPrefix("If-") || field.HasPrefix("Content-")
	})
	request.Header = append(request.Header, httpmsg.NewField("If-Modified-Since", "Fri, 01 Jan 2100 00:00:00 GMT"))
}

// ParseFeedTime returns the Last-Modified of a feed's response header, or the zero time if it has none.
func ParseFeedTime(header httpmsg.Header) time.Time {
	if seconds, ok := conditional.ParseDate(header.Get("Last-Modified")); ok {
		return time.Unix(seconds, 0)
	}
	return time.Time{}
}

// HasFeedChanged compares two results of ParseFeedTime that were requested within elapsed. A site without
// posts reports the current time, so an advance that the clock explains is not a change.
func HasFeedChanged(before, after time.Time, elapsed time.Duration) bool {
	return !before.IsZero() && !after.IsZero() && after.Sub(before) > elapsed+time.Second
}
