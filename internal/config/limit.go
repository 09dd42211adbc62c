package config

import (
	"strconv"
	"strings"
	"time"

	"gateway/limit"
	"gateway/limit/meter"
)

// Limit is one limit of a route. Limits of equal Name share a counter and are
// equal in everything.
type Limit struct {
	Name string // printable ASCII with no space, quote or backslash
	Kind LimitKind

	// Rate is requests per period for LimitRate, and milliseconds per period for
	// LimitUpstreamTime. For LimitConcurrent, Count is the number in flight and
	// Period is zero.
	Rate      Rate
	Algorithm limit.Algorithm
	// Burst is a token bucket's size, or a leaky bucket's queue length,
	// which may be zero. For the other algorithms it equals Rate.Count.
	Burst   int64
	MaxWait time.Duration // leaky bucket only

	Key     []KeyPart // at least one
	Missing Missing
	Cost    int64
	Tiers   []TierRate

	RefundOn, CountOn []Outcome // RefundOn wins where both match
	Ban               *Ban

	Adaptive, DryRun, Static bool

	SyncAt    float64 // 0 for a leaky bucket and with memcached
	OnFailure limit.OnFailure
}

// Summary describes the limit in a line, such as "5/15min, sliding log, per ip".
func (d *Limit) Summary() string {
	parts := []string{d.Kind.Format(d.Rate)}
	if d.Kind != LimitConcurrent {
		parts = append(parts, strings.ReplaceAll(d.Algorithm.String(), "_", " "))
	}
	if d.Kind == LimitRate && (d.Algorithm == limit.LeakyBucket || d.Burst != d.Rate.Count) {
		parts = append(parts, "burst "+strconv.FormatInt(d.Burst, 10))
	}
	if d.hasKeyKind(KeyGlobal) {
		return strings.Join(append(parts, "global"), ", ")
	}
	return strings.Join(append(parts, "per "+strings.Join(d.listKeyNames(), " + ")), ", ")
}

func (d *Limit) listKeyNames() []string {
	names := make([]string, len(d.Key))
	for i, part := range d.Key {
		names[i] = part.String()
	}
	return names
}

// LimitKind is what a limit counts.
type LimitKind uint8

// The kinds of limit.
const (
	LimitRate LimitKind = iota
	LimitConcurrent
	LimitUpstreamTime
)

// Format writes a rate of this kind, such as "5/15min" or "4 at once".
func (k LimitKind) Format(r Rate) string {
	switch k {
	case LimitConcurrent:
		return strconv.FormatInt(r.Count, 10) + " at once"
	case LimitUpstreamTime:
		return FormatDuration(time.Duration(r.Count)*time.Millisecond) + r.formatPeriod() + " of upstream time"
	default:
		return r.String()
	}
}

// Rate is a count per period.
type Rate struct {
	Count  int64
	Period time.Duration
}

// String returns the rate as an operator writes it, such as 100/min.
func (r Rate) String() string { return strconv.FormatInt(r.Count, 10) + r.formatPeriod() }

func (r Rate) formatPeriod() string {
	if r.Period == meter.Month {
		return "/month"
	}
	for _, unit := range timeUnits {
		if r.Period == unit.length {
			return "/" + unit.names[0]
		}
	}
	return "/" + FormatDuration(r.Period)
}

// TierRate is a limit's Rate and Burst for one tier. The tier is one of
// Config.Tiers, or one that the application names in X-Gateway-Tier.
type TierRate struct {
	Name  string
	Rate  Rate
	Burst int64
}

// KeyPart is one request attribute in a limit's key.
type KeyPart struct {
	Kind   KeyKind
	Name   string // of the header (in lower case), cookie, parameter or claim
	Digits bool   // param:N:digits
}

// KeyKind is the source of a KeyPart.
type KeyKind uint8

// The kinds of key. Those from KeyHeader on have a name.
const (
	KeyIP KeyKind = iota
	KeyNetwork
	KeyClearance
	KeyGlobal
	KeyUser
	KeyHost
	KeyPath
	KeyBearer
	KeyHeader
	KeyCookie
	KeyParam
	KeyJWT
)

var keyKindNames = []string{"ip", "network", "clearance", "global", "user", "host", "path", "bearer", "header", "cookie", "param", "jwt"}

func (k KeyKind) String() string { return keyKindNames[k] }

// String returns the part as an operator writes it.
func (p KeyPart) String() string {
	text := p.Kind.String()
	if p.Name != "" {
		text += ":" + p.Name
	}
	if p.Digits {
		text += ":digits"
	}
	return text
}

// Missing is the action of a limit when a part of its key is absent or unverified.
type Missing uint8

// The actions for a missing key.
const (
	MissingIP Missing = iota
	MissingSkip
	MissingRefuse
)

var missingNames = []string{"ip", "skip", "refuse"}

func (m Missing) String() string { return missingNames[m] }

// Outcome is a kind of response: a range of statuses, or a cookie being set.
type Outcome struct {
	MinStatus, MaxStatus int    // inclusive; both zero for a cookie or a body
	Cookie               string // without a trailing *
	Prefix               bool   // Cookie is a prefix of the name
	Body                 string // text that the response body contains
}

// MaxOutcomeBodyLength bounds Outcome.Body.
const MaxOutcomeBodyLength = 256

// Ban refuses every request of a key that has been refused too often.
type Ban struct {
	For    time.Duration
	Factor float64       // multiplies For on each repeat; 1 in the short form
	Max    time.Duration // at least For

	// One of these is set. ComputeThreshold combines them.
	After         int64   // refusals in one period
	AfterFraction float64 // the same, as a fraction of the limit
}

// ComputeThreshold returns the refusals in one period that trigger the ban, under a
// limit of count.
func (b *Ban) ComputeThreshold(count int64) int64 {
	if b.After > 0 {
		return b.After
	}
	const minThreshold = 3
	return max(minThreshold, int64(b.AfterFraction*float64(count)+0.5))
}
