package policy

import (
	"crypto/sha256"
	"time"

	"gateway/internal/admission/botverify"
	"gateway/internal/admission/challenge"
	"gateway/internal/backend/fairqueue"
	"gateway/internal/config"
)

// IsClientKind evaluates the client condition of a route.
func (rc *RequestContext) IsClientKind(kind config.ClientKind) bool {
	switch kind {
	case config.ClientSearchCrawler:
		return rc.getCrawlerStatus() == botverify.Verified
	case config.ClientAICrawler:
		return botverify.IsAICrawler(rc.Request.Header.Get("User-Agent"))
	default:
		_, isValid := rc.getClearance()
		return isValid
	}
}

func (rc *RequestContext) getClearance() (id challenge.ID, isValid bool) {
	if rc.challengeTokens.Clearance != nil && !rc.hasCheckedClearance {
		rc.clearanceID, rc.isCleared = rc.state.Challenges.VerifyClearance(rc.challengeTokens.Clearance, rc.DecidedAt)
		rc.hasCheckedClearance = true
	}
	return rc.clearanceID, rc.isCleared
}

func (rc *RequestContext) getCrawlerStatus() botverify.Status {
	if !rc.hasCrawlerStatus && rc.state.crawlers != nil {
		rc.crawlerStatus = rc.state.crawlers.CheckClient(rc.ClientAddr, rc.Request.Header.Get("User-Agent"), rc.DecidedAt)
		rc.hasCrawlerStatus = true
	}
	return rc.crawlerStatus
}

// ClassifyClient returns the class and the account with which the request waits for a worker.
func (p *Policy) ClassifyClient(rc *RequestContext, now time.Time) fairqueue.Client {
	client := p.classifyByIdentity(rc, now)
	switch rc.Settings.Priority {
	case config.PriorityHigh:
		client.Class, client.IsCapped = fairqueue.High, false
	case config.PriorityLow:
		client.Class = fairqueue.Low
	case config.PriorityNormal:
	}
	return client
}

// classifyByIdentity classifies the client, whatever the route's priority.
func (p *Policy) classifyByIdentity(rc *RequestContext, now time.Time) fairqueue.Client {
	client := fairqueue.Client{Address: rc.IPKey, Account: rc.IPKey, Class: fairqueue.High}
	if rc.IsExempt() {
		return client
	}
	if id, isValid := rc.getClearance(); isValid {
		client.Account = id
		return client
	}
	if name := p.findUserName(rc, now); name != "" {
		digest := sha256.Sum256([]byte(rc.Settings.VirtualHost + "\x00" + name))
		client.Account = [16]byte(digest[:])
		client.Account[0] = 0xff // multicast, so never a client's address
		return client
	}
	switch status := rc.getCrawlerStatus(); {
	case status == botverify.Verified:
		client.IsCapped = true
	case status == botverify.FalseClaim || rc.IsClientKind(config.ClientAICrawler):
		client.Class = fairqueue.Low
	default:
		client.Class = fairqueue.Normal
	}
	return client
}

// findUserName returns the user that the application or a JWT named, if any.
func (p *Policy) findUserName(rc *RequestContext, now time.Time) string {
	if name := p.getUser(rc, now).Name; name != "" {
		return name
	}
	return p.getToken(rc, now).GetClaim("sub")
}

// NeedsChallenge reports whether an admitted request that needs a worker is challenged instead.
func (p *Policy) NeedsChallenge(rc *RequestContext, isOverloaded bool, now time.Time) bool {
	mode := rc.Settings.Challenge
	if mode == config.ChallengeOff || mode == config.ChallengeAuto && !isOverloaded || rc.isStatic || rc.isRobotsRequest() {
		return false
	}
	if _, isCleared := rc.getClearance(); isCleared || rc.IsExempt() {
		return false
	}
	if mode == config.ChallengeAlways {
		return rc.getCrawlerStatus() != botverify.Verified
	}
	if rc.challengeTokens.SkipsChallenge || rc.Settings.Priority == config.PriorityHigh || !challenge.IsBrowserNavigation(rc.Request) {
		return false
	}
	// A search crawler that DNS has not confirmed yet waits in the queue, since a 503 would slow its crawl.
	status := rc.getCrawlerStatus()
	return status != botverify.Verified && status != botverify.Pending && p.findUserName(rc, now) == ""
}

// isRobotsRequest excludes a query and other methods, which can select any page of a front controller.
func (rc *RequestContext) isRobotsRequest() bool {
	return string(rc.Request.Target) == "/robots.txt" && (rc.Request.MethodIs("GET") || rc.Request.MethodIs("HEAD"))
}

// RefundCharges undoes the charges of a challenged request, which the client will repeat.
func (p *Policy) RefundCharges(rc *RequestContext, now time.Time) {
	for i := range rc.Charges {
		p.refundCharge(&rc.Charges[i], now)
	}
	rc.Charges = rc.Charges[:0]
}
