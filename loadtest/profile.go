package main

import (
	"fmt"
	"sync"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
)

// profileDuration is how long each CPU profile runs.
const profileDuration = 5 * time.Second

// writeCPUProfile writes a gateway's CPU profile to path. sendLoad must run for profileDuration.
func writeCPUProfile(h *harness.Harness, admin *harness.Admin, path string, sendLoad func()) {
	var profile string
	var download sync.WaitGroup
	defer download.Wait()
	download.Go(func() {
		profile = admin.Get(fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", profileDuration.Seconds()))
	})
	sendLoad()
	download.Wait()
	testenv.WriteFile(h, path, profile)
}
