package config

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"gateway/internal/config/yamldecode"
	"gateway/limit"
)

// maxDefaultSlidingLogCount is the largest count that defaults to a sliding log.
// A token bucket can admit twice its count in one period, which matters at 5/day.
const maxDefaultSlidingLogCount = 20

var (
	algorithmType = newEnumType[limit.Algorithm]("an algorithm", listEnumNames(limit.SlidingLog))
	missingType   = newEnumType[Missing]("an action for a missing key", missingNames)
	outcomeType   = yamldecode.NewTextType(parseOutcome)
)

// limitKindFields holds the name of the field that selects each LimitKind.
var limitKindFields = []string{LimitRate: "rate", LimitConcurrent: "concurrent", LimitUpstreamTime: "upstream_time"}

// rawLimit is a Limit with the state that is needed until all routes are resolved.
type rawLimit struct {
	*Limit
	source  yamldecode.Section
	isValid bool // decoding reported no error
	// presetName is the name without its site suffix; empty if it has no suffix.
	presetName string
}

func (l *loader) declareLimit(d *rawLimit) yamldecode.Mapping {
	d.Limit = l.newDefaultLimit()
	validateTierName := func(entry yamldecode.Entry) { l.validateTierName(entry, d) }
	finish := func(s yamldecode.Section) {
		d.source = s
		l.finishLimit(d)
		d.isValid = !s.HasErrors()
	}
	return yamldecode.Mapping{SchemaName: "limit", Shorthand: "rate", Finish: finish, Fields: yamldecode.Fields{
		"rate": rateType.Into(&d.Rate).
			Describe("Requests per period, such as 100/min."),
		"concurrent": countType.Into(&d.Rate.Count).
			Describe("Maximum requests in flight on this gateway, instead of rate."),
		"upstream_time": timeRateType.Into(&d.Rate).
			Describe("Worker time per period, such as 10s/min, instead of rate."),
		"algorithm": algorithmType.Into(&d.Algorithm).
			Describe("Rate limiting algorithm."),
		"burst": yamldecode.NewTextType(d.parseBurst).Into(&d.Burst).
			Describe("Capacity of a token bucket, or queue length of a leaky bucket.").MarkDeferred(),
		"max_wait": durationType.Into(&d.MaxWait).
			Describe("Maximum time that a leaky bucket delays a request."),
		"key": yamldecode.NewTextType(l.parseKey).IntoList(&d.Key).RejectEmpty().
			Describe("Request attribute that selects the counter, such as ip or header:NAME. A list is a composite key."),
		"missing": missingType.Into(&d.Missing).
			Describe("Action when a part of the key is absent or unverified."),
		"cost": countType.Into(&d.Cost).
			Describe("Units that one request consumes."),
		"tiers": yamldecode.NewTextType(d.parseTierRate).IntoMapFunc(validateTierName, d.addTierRate).
			Describe("Rates or multipliers by tier, such as {paid: 1000/min, vip: 10x}.").MarkDeferred(),
		"refund_on": outcomeType.IntoList(&d.RefundOn).RejectEmpty().
			Describe("Responses that refund the request, such as 302, 4xx, cookie:NAME or body:TEXT."),
		"count_on": outcomeType.IntoList(&d.CountOn).RejectEmpty().
			Describe("Responses that count against the limit. All others are refunded."),
		"ban": yamldecode.NewStructType(declareBan).Into(&d.Ban).AllowOff().
			Describe("Ban a key that is refused repeatedly."),
		"adaptive": boolType.Into(&d.Adaptive).
			Describe("Lower the rate while the upstream's workers or the CPU are saturated."),
		"dry_run": boolType.Into(&d.DryRun).
			Describe("Count and report requests without refusing them."),
		"static": boolType.Into(&d.Static).
			Describe("Also count requests for static files."),
		"sync_at": fractionType.Into(&d.SyncAt).
			Describe("Overrides the store's sync_at."),
		"on_failure": onFailureType.Into(&d.OnFailure).
			Describe("Overrides the store's on_failure."),
		"name": yamldecode.NewTextType(parseName).Into(&d.Name).
			Describe("Name in headers, logs and metrics. Limits with the same name share a counter."),
	}}
}

// finishLimit derives and validates the values that depend on several fields.
func (l *loader) finishLimit(d *rawLimit) {
	s := d.source
	d.Kind = LimitKind(max(0, slices.IndexFunc(limitKindFields, s.Has)))
	rateField := limitKindFields[d.Kind]
	if s.IsValid("key") {
		d.validateKey()
	}
	if !s.RequireExactlyOne(limitKindFields...) || !s.IsValid("algorithm") {
		return
	}
	d.chooseAlgorithm()
	d.validateFieldCombinations()
	if d.Algorithm == limit.LeakyBucket || l.config.Memcached != nil {
		d.SyncAt = 0
	}
	if !s.IsValid(rateField) {
		return
	}
	d.resolveBurst()
	d.validateRateAndBurst(s.Locate(rateField), d.Rate, d.Burst)
	s.DecodeDeferred("tiers")
	slices.SortFunc(d.Tiers, func(a, b TierRate) int { return strings.Compare(a.Name, b.Name) })
}

func (l *loader) newDefaultLimit() *Limit {
	d := &Limit{Key: []KeyPart{{Kind: KeyIP}}, Cost: 1, SyncAt: defaultSyncAt}
	if r := l.config.Redis; r != nil {
		d.SyncAt, d.OnFailure = r.SyncAt, r.OnFailure
	} else if m := l.config.Memcached; m != nil {
		d.OnFailure = m.OnFailure
	}
	return d
}

func (d *rawLimit) chooseAlgorithm() {
	s := d.source
	if d.Kind == LimitRate && d.Rate.Count <= maxDefaultSlidingLogCount && !s.Has("algorithm") && !s.Has("burst") {
		d.Algorithm = limit.SlidingLog
	}
}

// validateFieldCombinations reports fields that do not apply to the kind or the algorithm.
func (d *rawLimit) validateFieldCombinations() {
	s := d.source
	if d.Kind == LimitConcurrent {
		s.ForbidFields("does not apply to concurrent", "cost", "refund_on", "count_on", "ban", "adaptive")
		s.IgnoreFields("does not apply to concurrent", "algorithm", "burst", "max_wait", "sync_at", "on_failure")
		d.Algorithm, d.MaxWait = limit.TokenBucket, 0
		return
	}
	if d.Kind == LimitUpstreamTime {
		s.ForbidFields("does not apply to upstream_time", "cost", "refund_on", "count_on")
		if d.Algorithm == limit.LeakyBucket || d.Algorithm == limit.SlidingLog {
			s.Locate("algorithm").ReportError("cannot count upstream_time; use token_bucket, fixed_window or sliding_window")
		}
	}
	if d.Algorithm != limit.LeakyBucket {
		s.IgnoreFields("applies only with algorithm: leaky_bucket", "max_wait")
		d.MaxWait = 0
	}
	if !d.Algorithm.IsBucket() {
		s.IgnoreFields("applies only to token_bucket and leaky_bucket, not "+d.Algorithm.String(), "burst")
	}
}

func (d *rawLimit) validateKey() {
	s := d.source
	if d.Ban != nil && !d.hasKeyKind(KeyIP, KeyUser, KeyJWT) {
		s.Locate("ban").ReportError("would let one client get another banned; add ip, user or jwt:CLAIM to the key")
	}
	if d.hasKeyKind(KeyGlobal) && slices.ContainsFunc(d.Key, func(p KeyPart) bool { return p.Kind != KeyGlobal }) {
		s.Locate("key").ReportWarning("global has no effect in a composite key, and is ignored; for a cap on all clients, add a limit with key: global")
		d.Key = slices.DeleteFunc(d.Key, func(p KeyPart) bool { return p.Kind == KeyGlobal })
	}
}

func (d *Limit) hasKeyKind(kinds ...KeyKind) bool {
	return slices.ContainsFunc(d.Key, func(p KeyPart) bool { return slices.Contains(kinds, p.Kind) })
}

func (d *rawLimit) parseBurst(text string) (int64, error) {
	switch {
	case d.Kind == LimitUpstreamTime:
		return parseMilliseconds(text)
	case d.Algorithm == limit.LeakyBucket:
		return newIntegerParser[int64](0, limit.MaxCount)(text)
	}
	return parseCount(text)
}

// resolveBurst sets Burst and MaxWait. For a leaky bucket, each implies the other.
func (d *rawLimit) resolveBurst() {
	s := d.source
	if d.Algorithm == limit.LeakyBucket && !s.Has("max_wait") {
		d.MaxWait = 10 * time.Second
	}
	d.Burst = d.computeDefaultBurst(d.Rate)
	if !s.Has("burst") {
		return
	}
	s.DecodeDeferred("burst")
	if d.Algorithm == limit.LeakyBucket {
		if s.Has("max_wait") {
			d.Burst = min(d.Burst, d.computeDefaultBurst(d.Rate))
		}
		d.MaxWait = d.Rate.computeRefillTime(d.Burst * d.Cost)
	}
}

func (d *rawLimit) computeDefaultBurst(rate Rate) int64 {
	if d.Algorithm != limit.LeakyBucket {
		return rate.Count
	}
	capacity := float64(d.MaxWait) * float64(rate.Count) / float64(rate.Period) / float64(d.Cost)
	return int64(min(capacity, limit.MaxCount))
}

// computeRefillTime returns the time in which r produces count units, saturating
// just above limit.MaxPeriod.
func (r Rate) computeRefillTime(count int64) time.Duration {
	length := math.Ceil(float64(r.Period) * float64(count) / float64(r.Count))
	return time.Duration(min(length, float64(limit.MaxPeriod+day)))
}

// validateRateAndBurst checks the rate and burst of the limit or of one of its tiers.
func (d *rawLimit) validateRateAndBurst(v yamldecode.Value, rate Rate, burst int64) {
	quota := rate.Count
	if d.Algorithm == limit.TokenBucket {
		quota = burst
	}
	switch {
	case max(rate.Count, burst) > limit.MaxCount:
		v.ReportError("is too large; the maximum is %s", strconv.Itoa(limit.MaxCount))
	case d.Algorithm == limit.SlidingLog && rate.Count > limit.MaxLogCount:
		v.ReportError("is too large for sliding_log, which keeps up to %s requests; set algorithm: sliding_window", strconv.Itoa(limit.MaxLogCount))
	case rate.computeRefillTime(burst) > limit.MaxPeriod:
		v.ReportError("takes more than 366 days to refill the burst; lower burst")
	case d.Cost > quota && d.Algorithm != limit.LeakyBucket: // a leaky bucket only increases the interval
		v.ReportError("allows %s at once, less than the cost of one request; lower cost, or raise the limit", strconv.FormatInt(quota, 10))
	}
}

func (d *rawLimit) addTierRate(entry yamldecode.Entry, rate Rate) {
	burst := d.computeDefaultBurst(rate)
	if d.source.Has("burst") {
		rateRatio := float64(rate.Count) / float64(d.Rate.Count) * float64(d.Rate.Period) / float64(rate.Period)
		burst = scaleCount(d.Burst, rateRatio)
	}
	d.validateRateAndBurst(entry.Value, rate, burst)
	d.Tiers = append(d.Tiers, TierRate{Name: entry.Name, Rate: rate, Burst: burst})
}

func (d *rawLimit) parseTierRate(text string) (Rate, error) {
	switch {
	case strings.HasSuffix(normalizeText(text), "x"):
		factor, err := parseFactor(text)
		return Rate{Count: scaleCount(d.Rate.Count, factor), Period: d.Rate.Period}, err
	case d.Kind == LimitConcurrent:
		count, err := parseCount(text)
		return Rate{Count: count}, err
	case d.Kind == LimitUpstreamTime:
		return parseTimeRate(text)
	}
	return parseRate(text)
}

// scaleCount returns n*factor, saturating above limit.MaxCount. A positive n stays positive.
func scaleCount(n int64, factor float64) int64 {
	return max(min(n, 1), int64(min(math.Round(float64(n)*factor), limit.MaxCount+1)))
}

// validateTierName only warns about most unknown tiers, since the application may assign them.
func (l *loader) validateTierName(e yamldecode.Entry, d *rawLimit) {
	validateEntryName(e)
	if d.hasKeyKind(KeyUser) || slices.ContainsFunc(l.config.Tiers, func(t Tier) bool { return t.Name == e.Name }) {
		return
	}
	var known []string
	for _, tier := range l.config.Tiers {
		known = append(known, tier.Name)
	}
	if yamldecode.FindClosestName(e.Name, known) != "" {
		e.ReportError("unknown tier; %s", yamldecode.SuggestName(e.Name, known))
	} else {
		e.ReportWarning("no client is in this tier unless the application names it in X-Gateway-Tier; list its members under tiers at the top level")
	}
}

var statusPattern = regexp.MustCompile(`^[1-5](\d\d|xx)$`)

func parseOutcome(text string) (Outcome, error) {
	if status := strings.ToLower(text); statusPattern.MatchString(status) {
		minStatus, _ := strconv.Atoi(strings.ReplaceAll(status, "x", "0"))
		maxStatus, _ := strconv.Atoi(strings.ReplaceAll(status, "x", "9"))
		return Outcome{MinStatus: minStatus, MaxStatus: maxStatus}, nil
	}
	if body, isBody := strings.CutPrefix(text, "body:"); isBody {
		if body == "" || len(body) > MaxOutcomeBodyLength {
			return Outcome{}, errors.New("needs 1 to 256 bytes of text after its colon")
		}
		return Outcome{Body: body}, nil
	}
	cookie, err := parseSession(text)
	if err != nil || cookie.Kind != KeyCookie || cookie.Name == "" || cookie.Suffix {
		return Outcome{}, errors.New("is not an outcome; write it like 302, 4xx, cookie:NAME or body:TEXT")
	}
	return Outcome{Cookie: cookie.Name, Prefix: cookie.Prefix}, nil
}

func declareBan(b *Ban) yamldecode.Mapping {
	*b = Ban{For: time.Minute, AfterFraction: 0.1, Factor: 3, Max: day}
	return yamldecode.Mapping{Shorthand: "for", Finish: b.finishDecoding, Fields: yamldecode.Fields{
		"for": durationType.Into(&b.For).
			Describe("Duration of the first ban."),
		"after": yamldecode.NewTextType(parseBanThreshold).IntoFunc(b.setThreshold).
			Describe("Refusals in one period that trigger the ban: a count, or a percentage of the limit."),
		"factor": yamldecode.NewTextType(parseFactor).Into(&b.Factor).
			Describe("Multiplier of the duration for each repeated ban."),
		"max": durationType.Into(&b.Max).
			Describe("Maximum duration of a ban."),
	}}
}

func (b *Ban) finishDecoding(s yamldecode.Section) {
	switch {
	case !s.IsMapping():
		b.Factor, b.Max = 1, b.For
	case !s.IsValid("for", "factor", "max"):
	case b.Factor < 1:
		s.Locate("factor").ReportError("would shorten each ban; use 1 or more")
	case s.Has("max") && b.Max < b.For:
		s.Locate("max").ReportWarning("is shorter than the first ban, so every ban lasts max; raise it, or lower for")
		b.For = b.Max
	}
	b.Max = max(b.Max, b.For)
}

// banThreshold is a count of refusals, or a percentage of the limit that may exceed 100.
type banThreshold struct {
	number       int64
	isPercentage bool
}

func parseBanThreshold(text string) (banThreshold, error) {
	text, isPercentage := strings.CutSuffix(text, "%")
	number, err := parseCount(strings.TrimSpace(text))
	return banThreshold{number, isPercentage}, err
}

func (b *Ban) setThreshold(threshold banThreshold) {
	if threshold.isPercentage {
		b.AfterFraction = float64(threshold.number) / 100
	} else {
		b.After, b.AfterFraction = threshold.number, 0
	}
}
