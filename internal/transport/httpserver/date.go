package httpserver

import (
	"net/http"
	"sync/atomic"
	"time"
)

// formattedDate is the Date header of one second.
type formattedDate struct {
	unixTime int64
	line     string   // for HTTP/1
	values   []string // for HTTP/2
}

var dateCache atomic.Pointer[formattedDate]

// getDate returns the Date header, which is formatted once per second.
func getDate(now time.Time) *formattedDate {
	cached := dateCache.Load()
	if cached == nil || cached.unixTime != now.Unix() {
		now = time.Now() // a slow request must not move the cached date backward
		if cached == nil || cached.unixTime != now.Unix() {
			value := now.UTC().Format(http.TimeFormat)
			cached = &formattedDate{now.Unix(), "Date: " + value + "\r\n", []string{value}}
			dateCache.Store(cached)
		}
	}
	return cached
}
