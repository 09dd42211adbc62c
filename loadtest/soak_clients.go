package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valyala/fasthttp"

	"gateway/internal/admission/challenge"
	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/traffic"
)

// versionScript prints a file that purgePages replaces before each purge.
const versionScript = `<?php readfile(__DIR__ . "/version.txt");`

// sendOnce sends request on a new connection to a gateway, whose index is taken modulo clusterSize.
func (soak *soakTest) sendOnce(h *harness.Harness, gatewayIndex int, request []byte) *fasthttp.Response {
	response, err := traffic.SendOnce(traffic.AnySource, soak.gateways[gatewayIndex%clusterSize].Addr, request)
	h.RequireNoError(err)
	return response
}

// purgePages changes a cached page, purges it on one gateway after another, and checks that all serve the new version.
func (soak *soakTest) purgePages(h *harness.Harness, root string) {
	for version := 0; ; version++ {
		h.Sleep(200 * time.Millisecond)
		outage := soak.outageEpoch.Load()
		testenv.WriteFile(h, filepath.Join(root, "version.txt"), strconv.Itoa(version))
		status := soak.sendOnce(h, version, formatPurgeRequest([...]string{"/cached.php", "/cached*"}[version%2])).StatusCode()
		isCorrect := soak.recordResult(status == http.StatusOK, fmt.Sprint("PURGE got ", status))
		for gatewayIndex := range clusterSize {
			isCorrect = soak.checkPageVersion(h, gatewayIndex, version, outage) && isCorrect
		}
		if isCorrect {
			soak.purgeCount.Add(1)
		}
	}
}

// checkPageVersion polls a gateway until it serves version, and checks that the next response has that version too.
// The timeout is extended during a Redis outage; outage is the value of outageEpoch before the purge.
func (soak *soakTest) checkPageVersion(h *harness.Harness, gatewayIndex, version int, outage int64) bool {
	const propagationTimeout = time.Second
	request, expected := traffic.FormatRequest("/cached.php", ""), strconv.Itoa(version)
	for deadline := time.Now().Add(propagationTimeout); time.Now().Before(deadline); h.Sleep(10 * time.Millisecond) {
		response := soak.sendOnce(h, gatewayIndex, request)
		body := string(response.Body())
		isPrevious := body == strconv.Itoa(version-1)
		soak.recordResult(response.StatusCode() == http.StatusOK && (isPrevious || body == expected),
			fmt.Sprintf("/cached.php got %d %.100q after the purge for version %d", response.StatusCode(), body, version))
		if !isPrevious {
			break
		}
		if epoch := soak.outageEpoch.Load(); epoch%2 == 1 || epoch != outage {
			deadline, outage = time.Now().Add(propagationTimeout), epoch
		}
	}
	response := soak.sendOnce(h, gatewayIndex, request)
	if strings.Contains(string(response.Header.Peek("Cache-Status")), "hit") {
		soak.cacheHitCount.Add(1)
	}
	return soak.recordResult(string(response.Body()) == expected, fmt.Sprintf("gateway %d serves version %.100q, expected %d", gatewayIndex, response.Body(), version))
}

// solveChallenges gets a challenge from one gateway, redeems its solution on the next, and uses the clearance on all.
// The first clearance must remain valid through every restart, and a modified one must be challenged.
func (soak *soakTest) solveChallenges(h *harness.Harness) {
	requestPage := func(gatewayIndex int, cookies ...string) *fasthttp.Response {
		return soak.sendOnce(h, gatewayIndex, traffic.FormatRequest("/protected", "", slices.Concat(browserHeaders, cookies)...))
	}
	checkStatus := func(description string, response *fasthttp.Response, expected int) bool {
		return soak.recordResult(response.StatusCode() == expected, fmt.Sprintf("%s got %d, expected %d", description, response.StatusCode(), expected))
	}
	var firstCookie string
	for i := 0; ; i++ {
		h.Sleep(time.Second)
		page := requestPage(i)
		solution, isChallenge := challenge.SolvePage(page.Body())
		if !soak.recordResult(isChallenge, fmt.Sprintf("a request without a clearance got %d and no challenge", page.StatusCode())) {
			continue
		}
		response := soak.sendOnce(h, i+1, traffic.FormatRequest(challenge.SolutionPath, "-", challenge.SolutionHeader+": "+solution))
		if !checkStatus("a solution", response, http.StatusNoContent) {
			continue
		}
		cookie, _, _ := strings.Cut("Cookie: "+string(response.Header.Peek("Set-Cookie")), ";")
		if firstCookie == "" {
			firstCookie = cookie
		}
		isAccepted := true
		for gatewayIndex := range clusterSize {
			isAccepted = checkStatus("a new clearance", requestPage(gatewayIndex, cookie), http.StatusOK) && isAccepted
			checkStatus("the first clearance", requestPage(gatewayIndex, firstCookie), http.StatusOK)
		}
		if isAccepted {
			soak.clearanceCount.Add(1)
		}
		const zeroedSuffix = "0000000000000000"
		checkStatus("a modified clearance", requestPage(i, cookie[:len(cookie)-len(zeroedSuffix)]+zeroedSuffix), http.StatusServiceUnavailable)
	}
}
