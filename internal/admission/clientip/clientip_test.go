package clientip

import (
	"net/netip"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
)

var trusted = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::/8")}

func identifyTestClient(name, peer string, lines ...string) ClientInfo {
	req := &httpmsg.Request{Peer: netip.AddrPortFrom(netip.MustParseAddr(peer), 1), Header: testenv.NewHeader(lines...)}
	return NewResolver(trusted, name).IdentifyClient(req)
}

func TestClientBehindTrustedProxies(t *testing.T) {
	for forwarded, expected := range map[string]string{
		"203.0.113.7":                         "203.0.113.7",
		"203.0.113.7:1001":                    "203.0.113.7",
		"198.51.100.1, 203.0.113.7":           "203.0.113.7",
		"junk, 203.0.113.7, 10.1.1.1,fd00::1": "203.0.113.7",
		"203.0.113.7, ,":                      "203.0.113.7",
		"198.51.100.1\n203.0.113.7\n10.1.1.1": "203.0.113.7",
		"::ffff:203.0.113.7":                  "203.0.113.7",
		"[2001:db8::1]:443":                   "2001:db8::1",
		"2001:db8::1%eth0":                    "2001:db8::1",
		"10.2.2.2, 10.1.1.1":                  "10.2.2.2",
		"198.51.100.1, unknown, 10.1.1.1":     "10.1.1.1",
		"":                                    "10.0.0.1",
	} {
		var lines []string
		for line := range strings.SplitSeq(forwarded, "\n") {
			lines = append(lines, "x-forwarded-for: "+line)
		}
		if actual := identifyTestClient("X-Forwarded-For", "10.0.0.1", lines...); actual.Client.String() != expected || !actual.TrustedPeer {
			t.Errorf("%q: got %+v, expected %s", forwarded, actual, expected)
		}
	}
}

func TestOnlyTrustedProxiesAreAccepted(t *testing.T) {
	lines := []string{"X-Forwarded-For: 203.0.113.7", "X-Forwarded-Proto: HTTPS, http"}
	expected := ClientInfo{Client: netip.MustParseAddr("192.0.2.1"), UntrustedForwarding: true}
	if actual := identifyTestClient("X-Forwarded-For", "192.0.2.1", lines...); actual != expected {
		t.Errorf("untrusted peer: got %+v", actual)
	}
	if actual := identifyTestClient("X-Forwarded-For", "10.0.0.1", lines...); !actual.HTTPS || actual.UntrustedForwarding {
		t.Errorf("trusted peer: got %+v", actual)
	}
	if actual := identifyTestClient("CF-Connecting-IP", "10.0.0.1", lines...); actual.Client.String() != "10.0.0.1" {
		t.Errorf("another client_ip_header: got %+v", actual)
	}
}

func TestForwardedHeader(t *testing.T) {
	actual := identifyTestClient("Forwarded", "10.0.0.1", `Forwarded: proto=https;For="[2001:db8::7]:99", for=10.1.1.1;proto=http`)
	if actual.Client.String() != "2001:db8::7" || !actual.HTTPS {
		t.Errorf("got %+v", actual)
	}
}

func FuzzForwardedFor(f *testing.F) {
	f.Add("198.51.100.1, [::1]:80")
	f.Add(`for="[`)
	f.Fuzz(func(t *testing.T, forged string) {
		if actual := identifyTestClient("X-Forwarded-For", "10.0.0.1", "X-Forwarded-For: "+forged+", 203.0.113.7"); actual.Client.String() != "203.0.113.7" {
			t.Errorf("the client chose its address: %v", actual.Client)
		}
		for _, name := range []string{"X-Forwarded-For", "Forwarded"} {
			if actual := identifyTestClient(name, "10.0.0.1", name+": "+forged).Client; !actual.IsValid() || actual.Is4In6() || actual.Zone() != "" {
				t.Errorf("%s gave %v", name, actual)
			}
		}
	})
}
