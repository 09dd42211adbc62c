package botverify

import (
	"net/netip"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
)

const googlebot = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"

func newTestVerifier(t *testing.T, records ...testenv.DNSRecord) (*Verifier, *testenv.DNSServer) {
	server, v := testenv.StartDNS(t, records...), NewVerifier()
	t.Cleanup(v.Close)
	v.SetResolver(server.Addr)
	return v, server
}

// checkAfterLookup returns the status once the lookup that the first check starts has ended.
func checkAfterLookup(v *Verifier, address, userAgent string, now time.Time) Status {
	v.CheckClient(netip.MustParseAddr(address), []byte(userAgent), now)
	v.lookups.Wait()
	return v.CheckClient(netip.MustParseAddr(address), []byte(userAgent), now)
}

func TestClaimsAreConfirmedInBothDirections(t *testing.T) {
	v, _ := newTestVerifier(t,
		testenv.DNSRecord{Address: "192.0.2.1", Host: "crawl-1.googlebot.com."},
		testenv.DNSRecord{Address: "2001:db8::1", Host: "msnbot-1.search.msn.com."},
		testenv.DNSRecord{Address: "192.0.2.2", Host: "crawl-1.googlebot.com.", IsReverseOnly: true},
		testenv.DNSRecord{Address: "192.0.2.3", Host: "3.bc.googleusercontent.com."},
		testenv.DNSRecord{Address: "192.0.2.4", Host: "notgooglebot.com."},
	)
	for _, c := range []struct {
		address, userAgent string
		expected           Status
	}{
		{"192.0.2.1", googlebot, Verified},
		{"2001:db8::1", "Mozilla/5.0 (compatible; bingbot/2.0)", Verified},
		{"2001:db8::1", googlebot, FalseClaim},
		{"192.0.2.2", googlebot, FalseClaim},
		{"192.0.2.3", googlebot, FalseClaim},
		{"192.0.2.4", googlebot, FalseClaim},
		{"192.0.2.5", googlebot, FalseClaim},
		{"192.0.2.1", "curl/8.0", NotClaimed},
	} {
		if status := checkAfterLookup(v, c.address, c.userAgent, time.Now()); status != c.expected {
			t.Errorf("%+v: got %v", c, status)
		}
	}
}

func TestADNSOutageChangesNoResult(t *testing.T) {
	v, server := newTestVerifier(t, testenv.DNSRecord{Address: "192.0.2.1", Host: "a.googlebot.com."}, testenv.DNSRecord{Address: "192.0.2.2", Host: "b.googlebot.com."})
	now := time.Now()
	checkAfterLookup(v, "192.0.2.1", googlebot, now)
	server.IsFailing.Store(true)
	now = now.Add(verifiedTTL)
	if known, unknown := checkAfterLookup(v, "192.0.2.1", googlebot, now), checkAfterLookup(v, "192.0.2.2", googlebot, now); known != Verified || unknown != Pending {
		t.Errorf("during the outage: got %v and %v", known, unknown)
	}
	server.IsFailing.Store(false)
	if status := checkAfterLookup(v, "192.0.2.2", googlebot, now.Add(retryInterval)); status != Verified {
		t.Errorf("after the outage: got %v", status)
	}
}

func TestFalseClaimsAreBoundedAndEvictNoCrawler(t *testing.T) {
	v, _ := newTestVerifier(t, testenv.DNSRecord{Address: "192.0.2.1", Host: "a.googlebot.com."})
	now, address := time.Now(), netip.MustParseAddr("10.0.0.0")
	checkAfterLookup(v, "192.0.2.1", googlebot, now)
	for range 2 * maxResults {
		address = address.Next()
		v.storeResult(claim{address, searchEngines[0]}, FalseClaim, now)
	}
	if status := v.CheckClient(netip.MustParseAddr("192.0.2.1"), []byte(googlebot), now); status != Verified || len(v.unverified) != maxResults {
		t.Errorf("got %v, with %d false claims stored", status, len(v.unverified))
	}
}

func TestIsAICrawler(t *testing.T) {
	for userAgent, expected := range map[string]bool{"Mozilla/5.0 (KHTML, like Gecko; compatible; GPTBot/1.2)": true, googlebot: false, "": false} {
		if IsAICrawler([]byte(userAgent)) != expected {
			t.Errorf("%q: expected %v", userAgent, expected)
		}
	}
}
