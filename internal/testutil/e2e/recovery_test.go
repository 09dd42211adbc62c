package e2e

import (
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
)

func TestConcurrentLimitCountsTimedOutScripts(t *testing.T) {
	s := startWorkerSite(t, 8, "upstreams: {site: {php: FPM, root: ROOT}}\nroutes: [{path: /hold.php, timeout: 100ms, limits: {concurrent: 2}}]")
	if actual := s.client.CountGetStatuses(8, s.URL("/hold.php")); actual[504] != 2 || actual[429] != 6 {
		t.Fatalf("actual %v, expected two of 504 and six of 429", actual)
	}
	s.waitForLoad(2, 0)
	s.releaseWorkers()
	testenv.WaitUntil(t, "a free slot", func() bool { return s.client.Get(s.URL("/hold.php")).Status == 200 })
}

func TestConcurrentLimitCountsAbandonedStreams(t *testing.T) {
	s := startWorkerSite(t, 2, "upstreams: {site: {php: FPM, root: ROOT}}\nroutes: [{path: /silent.php, limits: {concurrent: 1}}]")
	testenv.WriteFile(t, s.root+"/silent.php", holdingPrelude+`header('Content-Type: text/event-stream'); echo 'early'; flush(); hold();`)
	stream := s.openResponse("/silent.php").Body
	testenv.RequireNextBytes(t, stream, "early")
	stream.Close()
	time.Sleep(time.Second) // the disconnect is detected within 500 ms
	s.expectStatus("/silent.php", 429)
	s.releaseWorkers()
	testenv.WaitUntil(t, "a free slot", func() bool { return s.client.Get(s.URL("/silent.php")).Status == 200 })
}

func TestRequestsWaitForAPHPRestart(t *testing.T) {
	s := startWorkerSite(t, 2, "upstreams: {site: {php: FPM, root: ROOT}}")
	s.fpm.Stop()
	var responses []<-chan testenv.Response
	for range 20 {
		responses = append(responses, s.getAsyncFrom("127.0.1.1", "/"))
	}
	s.WaitForLog("cannot connect")
	s.fpm.Restart()
	expectServed(t, responses...)
}
