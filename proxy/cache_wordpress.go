package proxy

import (
	"bytes"
	"io"
	"time"

	"gateway/internal/backend/httpcache"
	"gateway/internal/backend/upstream"
	"gateway/internal/transport/httpmsg"
)

// maxXMLRPCResponseBytes bounds the prefix of a streamed XML-RPC response that is inspected.
const maxXMLRPCResponseBytes = 64 << 10

func (x *exchange) isCachedWordPress() bool {
	return x.rc.Settings.IsWordPress && x.snapshot.CacheRules != nil
}

func (x *exchange) buildWordPressExchange(call *upstream.Call) httpcache.WordPressExchange {
	exchange := httpcache.WordPressExchange{
		Request: x.request, HTTPS: x.rc.HTTPS, Path: x.rc.Path, Status: call.Status, ResponseHeader: call.Header,
	}
	if x.bodyBuffered {
		exchange.Body, exchange.BodySize = &x.body, x.body.Size()
	}
	return exchange
}

func (h *Handler) purgeHost(host []byte) {
	_ = h.Cache.Purge(httpcache.Purge{Kind: httpcache.PurgePrefix, Host: string(host), Value: "/"}) // it is always valid
}

// purgeAfterXMLRPCWrite purges the site if r reports a successful write, before the end of r is sent.
func (x *exchange) purgeAfterXMLRPCWrite(call *upstream.Call, r *response) {
	if !x.bodyBuffered || !x.isCachedWordPress() {
		return
	}
	switch exchange := x.buildWordPressExchange(call); {
	case !exchange.IsXMLRPCResponse():
	case r.reader != nil:
		r.reader = &xmlRPCBody{exchange: x, source: r.reader}
	case exchange.IsXMLRPCWrite(r.body):
		x.purgeSite()
	}
}

// xmlRPCBody does the work of purgeAfterXMLRPCWrite for a response that is still arriving.
type xmlRPCBody struct {
	exchange    *exchange
	source      io.Reader
	prefix      []byte
	isInspected bool
}

func (b *xmlRPCBody) Read(buffer []byte) (int, error) {
	const endTag = "</methodResponse>"
	n, err := b.source.Read(buffer)
	if b.isInspected {
		return n, err
	}
	searchOffset := max(len(b.prefix)-len(endTag), 0)
	b.prefix = append(b.prefix, buffer[:n]...)
	if b.isInspected = len(b.prefix) >= maxXMLRPCResponseBytes || bytes.Contains(b.prefix[searchOffset:], []byte(endTag)); b.isInspected {
		x := b.exchange
		if exchange := x.buildWordPressExchange(&x.call); exchange.IsXMLRPCWrite(b.prefix) {
			x.purgeSite()
		}
	}
	return n, err
}

// cronCheck detects that a request for wp-cron.php has published a post.
type cronCheck struct {
	feedRequest    *httpmsg.Request
	startedAt      time.Time
	feedTimeBefore time.Time
}

// startCronCheck returns nil unless the request is for wp-cron.php and the site's feed has a Last-Modified.
// The upstream's queue bounds the checks, and accounts their requests to this client.
func (x *exchange) startCronCheck(backend *upstream.Upstream) *cronCheck {
	if !x.isCachedWordPress() || !httpcache.IsWordPressCron(x.request) || backend.IsOverloaded() {
		return nil
	}
	check := &cronCheck{feedRequest: x.request.Clone(), startedAt: time.Now()}
	httpcache.ConvertToFeedRequest(check.feedRequest)
	check.feedTimeBefore = x.fetchFeedTime(check.feedRequest)
	if x.now = time.Now(); check.feedTimeBefore.IsZero() {
		return nil
	}
	return check
}

// finishCronCheck ends the call, and continues in the background: wp-cron.php responds before it runs the events.
func (x *exchange) finishCronCheck(check *cronCheck) {
	x.closeCall()
	go x.purgeIfFeedChanged(check, x.waitForWorker)
	x.waitForWorker = nil // the events are not charged to the client's limits
}

// purgeIfFeedChanged first waits for wp-cron.php to exit. waitForWorker is nil if it has.
func (h *Handler) purgeIfFeedChanged(check *cronCheck, waitForWorker func()) {
	if waitForWorker != nil {
		waitForWorker()
	}
	if feedTime := h.fetchFeedTime(check.feedRequest); httpcache.HasFeedChanged(check.feedTimeBefore, feedTime, time.Since(check.startedAt)) {
		h.purgeHost(check.feedRequest.Host)
	}
}

// fetchFeedTime bypasses the cache. It returns the zero time after an error, which the upstream logs.
func (h *Handler) fetchFeedTime(request *httpmsg.Request) (feedTime time.Time) {
	h.runBackgroundRequest(request.Clone(), func(x *exchange, backend *upstream.Upstream) {
		if backend.Do(x.prepareCall(), x.now) == nil {
			feedTime = httpcache.ParseFeedTime(x.call.Header)
		}
	})
	return feedTime
}
