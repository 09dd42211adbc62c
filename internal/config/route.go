package config

import (
	"net/netip"
	"strconv"
	"time"
)

// Route holds match conditions, and the restrictions, exemptions and settings of
// the requests that meet them. An empty condition matches every request.
type Route struct {
	Origin Origin

	Hosts   []string // lower case, no port or trailing dot; may start with "*."
	Paths   []string // decoded; "/..." with * segments, or "~" and a valid regular expression
	Methods []string // upper case
	Params  []Pair   // all must be present; the value "*" matches any
	// The route matches if any of When holds, or When is empty, and none of Unless holds.
	When, Unless []*Condition

	// Restrictions: those of every route that matches loosely apply.
	Limits    []*Limit
	Deny      bool
	Only      []netip.Prefix // empty allows every client
	Internal  bool
	BasicAuth *BasicAuth
	// RouteParam adds a path alias to the requests that this route matches.
	RouteParam *RouteParam

	// Exemptions: they apply only if every path alias matches.
	Exempt []netip.Prefix
	Skip   []string // names of limits

	// Settings: each comes from the most specific route that sets it. The zero
	// value means unset.
	Upstream       string
	Headers        []Pair   // merged by name; an empty value cancels a less specific route's
	RequestHeaders []Pair   // merged by name; an empty value removes the client's header
	RemoveHeaders  []string // cumulative
	ErrorPages     []Page   // merged by status
	CORS           Origins
	Redirect       *Redirect // Redirect, Respond and Rewrite replace one another
	Respond        *Page
	Rewrite        []string // templates; the first that names an existing file applies, or else the last
	StripPrefix    *string  // empty, or starts with a slash and does not end with one
	Bandwidth      *Rate    // bytes per period
	Messages       *Rate
	Refusal        *Refusal
	Fallback       *Fallback
	Session        *Session
	RateHeaders    *bool
	Compress       *bool
	MaxBody        *int64
	Timeout        *time.Duration
	Cache          *RouteCache
	Priority       *Priority
	Challenge      *ChallengeMode

	Preset string // the preset named here; its routes are already in Config.Routes
	// PresetPrefix is the path under which a preset's route is mounted. It is empty for the root.
	PresetPrefix string
}

// Origin is the source location of a route.
type Origin struct {
	File   string
	Line   int    // for a preset's route, the line of the route that names the preset
	Preset string // the preset that the route came from, if any
}

// String returns "FILE:LINE", followed by " (preset NAME)" for a preset's route.
func (o Origin) String() string {
	location := o.File + ":" + strconv.Itoa(o.Line)
	if o.Preset != "" {
		location += " (preset " + o.Preset + ")"
	}
	return location
}

// RouteParam declares that the application treats the value of parameter Name
// as a path relative to Prefix.
type RouteParam struct {
	Name   string
	Prefix string // empty, or starts with a slash; never ends with one
	Suffix string // such as .html; the application ignores it on any path
}

// Redirect is a redirect response that the gateway sends instead of forwarding.
type Redirect struct {
	To     string // a template: see ParseTemplate
	Status int    // 302 unless set
}

// Page is a configured static response.
type Page struct {
	Status      int
	Body        []byte // from body or file; nil means the gateway's own page
	ContentType string // set whenever Body is
}

// Refusal replaces the response to a request that exceeds a limit.
type Refusal struct {
	Page // Status is 429 unless set
	CORS Origins
}

// Fallback replaces the gateway's own 502, 503 and 504.
type Fallback struct {
	Upstream    string  // if empty, Page is served
	Page                // Status is 503 unless set
	WhenRefused float64 // refusal ratio above which it also replaces refusals; 0 means never
}
