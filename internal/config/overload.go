package config

import (
	"errors"
	"net"
	"net/netip"

	"gateway/internal/config/yamldecode"
)

// ChallengeMode says when a client without a clearance is challenged.
type ChallengeMode uint8

// The challenge modes.
const (
	ChallengeAuto ChallengeMode = iota // browsers only, while the upstream is overloaded
	ChallengeAlways
	ChallengeOff
)

var challengeModeNames = []string{"auto", "always", "off"}

func (m ChallengeMode) String() string { return challengeModeNames[m] }

// Challenge is the top-level challenge setting.
type Challenge struct {
	Mode   ChallengeMode // the default for routes
	Secret string        // empty if a key is generated
}

// Priority overrides the queue class of a route's requests.
type Priority uint8

// The priorities.
const (
	PriorityNormal Priority = iota // the class depends on the client
	PriorityHigh
	PriorityLow
)

var priorityNames = []string{"normal", "high", "low"}

func (p Priority) String() string { return priorityNames[p] }

// ClientKind is a value of the client condition.
type ClientKind uint8

// The kinds of client.
const (
	ClientSearchCrawler ClientKind = iota // verified by DNS
	ClientAICrawler                       // by its user agent
	ClientCleared                         // has a valid clearance
)

var clientKindNames = []string{"search_crawler", "ai_crawler", "cleared"}

func (k ClientKind) String() string { return clientKindNames[k] }

var (
	challengeModeType = newEnumType[ChallengeMode]("a challenge mode", challengeModeNames)
	priorityType      = newEnumType[Priority]("a priority", priorityNames)

	parseSecret = newRegexpParser(`(?s).{16,}`, "is too short; use at least 16 random characters")
)

func declareChallenge(c *Challenge) yamldecode.Mapping {
	return yamldecode.Mapping{Shorthand: "mode", Fields: yamldecode.Fields{
		"mode": challengeModeType.Into(&c.Mode).
			Describe("When clients without a clearance are challenged: auto (browsers, under overload), always or off."),
		"secret": yamldecode.NewTextType(parseSecret).Into(&c.Secret).MarkSecret().
			Describe("Signs clearances. If absent, a key is generated and shared through the store and state_dir."),
	}}
}

// parseResolver returns the host:port of a DNS server.
func parseResolver(text string) (string, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return net.JoinHostPort(address.String(), "53"), nil
	}
	if _, err := netip.ParseAddrPort(text); err != nil {
		return "", errors.New("is not the IP address of a DNS server; write it like 192.0.2.53 or 192.0.2.53:5353")
	}
	return text, nil
}
