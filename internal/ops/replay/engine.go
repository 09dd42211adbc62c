package replay

import (
	"log/slog"
	"net/http"
	"slices"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/config"
	"gateway/internal/ops/accesslog"
	"gateway/internal/routing/iprange"
	"gateway/internal/syncutil"
	"gateway/internal/transport/httpmsg"
	"gateway/limit"
)

// maxInFlight bounds the requests that overlap. Past it, a request ends as it begins.
const maxInFlight = 10_000

// An engine passes each record through the phases of a live request.
type engine struct {
	trustedProxies *iprange.Set
	cfg            *config.Config
	host           []byte
	report         *Report
	limitStats     []*limitStats // by Limit.Index
	decisions      *batchChannel[decision]
	err            error

	limiter *limit.Limiter
	state   *policy.State
	policy  *policy.Policy

	now              time.Time          // monotonic, until the log rewinds
	tracksCompletion bool               // a limit depends on when a request ends
	inFlight         []*inFlightRequest // the last to end first
	requestPool      syncutil.Pool[inFlightRequest]

	// Counts of lines with missing information, and of rewinds, for the report's notes.
	noHostCount, noDurationCount, coarseTimeCount, outOfOrderCount, proxyAsClientCount, untrustedForwardingCount, rewindCount int64
	ambiguousHostCount, internalClientCount, noHostRouteCount                                                                 int64
}

// An inFlightRequest is one request, from its decision to its end.
type inFlightRequest struct {
	rc         policy.RequestContext
	record     *accesslog.Record
	admitted   bool
	end        time.Time
	workerTime time.Duration
}

func startEngine(cfg *config.Config, host string, report *Report) (*engine, error) {
	e := &engine{cfg: cfg, host: []byte(host), report: report, trustedProxies: iprange.NewSet(cfg.TrustedProxies)}
	if err := e.openPolicy(); err != nil {
		return nil, err
	}
	limits := e.policy.Limits()
	for _, l := range limits {
		e.limitStats = append(e.limitStats, newLimitStats(l, len(limits)))
		e.tracksCompletion = e.tracksCompletion || l.Kind != config.LimitRate || len(l.RefundOn)+len(l.CountOn) > 0
	}
	e.decisions = startBatchChannel(func(d decision) { e.limitStats[d.limit].addDecision(d) })
	return e, nil
}

// finishReplay returns once the statistics are complete.
func (e *engine) finishReplay() error {
	e.closePolicy()
	e.decisions.closeAndWait()
	return e.err
}

// openPolicy makes a policy with empty counters.
func (e *engine) openPolicy() (err error) {
	e.now = time.Unix(0, 0)
	e.limiter = limit.New(limit.Options{MaxKeys: e.cfg.MaxKeys, Now: func() time.Time { return e.now }})
	e.state = policy.NewState(e.limiter, slog.New(slog.DiscardHandler))
	if e.policy, err = policy.Prepare(e.cfg, e.state); err != nil {
		return err
	}
	e.policy.RedirectsToHTTPS = false // a log does not record the scheme
	e.policy.FreezeRoots()
	e.policy.Commit(e.now)
	for _, l := range e.policy.Limits() {
		// Requiring a key that no log contains would refuse every request.
		if l.Missing == config.MissingRefuse && len(l.ListUnloggedKeys()) > 0 {
			lenient := *l.Limit
			lenient.Missing = config.MissingSkip
			l.Limit = &lenient
		}
	}
	return nil
}

func (e *engine) closePolicy() {
	e.inFlight = nil
	e.state.Close()
	e.limiter.Close()
}

// processRecord takes ownership of the next record, which is nil where the log rewinds.
func (e *engine) processRecord(record *accesslog.Record) {
	switch {
	case e.err != nil:
	case record == nil:
		e.rewindCount++
		e.closePolicy()
		e.err = e.openPolicy()
	default:
		e.replayRecord(record)
	}
}

func (e *engine) replayRecord(record *accesslog.Record) {
	e.inspectRecord(record)
	e.completeRequestsUntil(record.Time)
	e.advanceClock(record.Time)

	request := e.requestPool.Get()
	verdict := e.evaluateRecord(&request.rc, record)
	e.countVerdict(&request.rc, verdict)

	request.record, request.admitted = record, verdict.Kind == policy.Admitted
	request.end, request.workerTime = record.Time.Add(record.Elapsed), max(record.Elapsed-verdict.Delay, 0)
	if !request.admitted || !e.tracksCompletion || !request.end.After(e.now) || len(e.inFlight) == maxInFlight {
		e.completeRequest(request)
		return
	}
	index, _ := slices.BinarySearchFunc(e.inFlight, request, func(a, b *inFlightRequest) int { return b.end.Compare(a.end) })
	e.inFlight = slices.Insert(e.inFlight, index, request)
}

// inspectRecord counts what the record lacks, and fills in its host.
func (e *engine) inspectRecord(record *accesslog.Record) {
	e.report.extendTimeRange(record.Time)
	if request := record.Request; record.HostMayBeClient && e.trustedProxies.Contains(record.Client) {
		request.Header, request.Host = append(request.Header, httpmsg.Field{Name: httpmsg.ViewBytes("X-Forwarded-For"), Value: request.Host}), nil
	} else {
		countIf(&e.ambiguousHostCount, record.HostMayBeClient)
	}
	if len(record.Request.Host) == 0 {
		record.Request.Host = e.host
	}
	countIf(&e.noHostCount, len(record.Request.Host) == 0)
	countIf(&e.noDurationCount, !record.Timed)
	countIf(&e.coarseTimeCount, !record.Precise)
	countIf(&e.outOfOrderCount, record.Time.Add(time.Second).Before(e.now))
}

func (e *engine) evaluateRecord(rc *policy.RequestContext, record *accesslog.Record) policy.Verdict {
	e.policy.IdentifyClient(rc, record.Request)
	countIf(&e.proxyAsClientCount, rc.TrustedPeer && rc.ClientAddr == record.Client)
	countIf(&e.untrustedForwardingCount, rc.UntrustedForwarding)
	verdict, _ := e.policy.Evaluate(rc, nil, e.now) // a logged request has no body to read
	countIf(&e.internalClientCount, rc.ClientAddr.IsPrivate() || rc.ClientAddr.IsLoopback())
	countIf(&e.noHostRouteCount, !rc.Match.HasHostRoutes())
	return verdict
}

func (e *engine) countVerdict(rc *policy.RequestContext, verdict policy.Verdict) {
	over := false
	for i := range rc.Charges {
		charge := &rc.Charges[i]
		e.decisions.sendItem(newDecision(charge, e.now))
		over = over || !charge.Decision.Allowed
	}
	e.report.Requests++
	switch verdict.Kind {
	case policy.Admitted:
		countIf(&e.report.DryRun, over)
	case policy.Limited:
		e.report.Refused++
	default:
		e.report.Denied++
	}
}

// completeRequestsUntil completes, each at its own time, the requests that end by t.
func (e *engine) completeRequestsUntil(t time.Time) {
	for last := len(e.inFlight) - 1; last >= 0 && !e.inFlight[last].end.After(t); last-- {
		e.advanceClock(e.inFlight[last].end)
		e.completeRequest(e.inFlight[last])
		e.inFlight = e.inFlight[:last]
	}
}

func (e *engine) completeRequest(request *inFlightRequest) {
	// A request that was refused at the time has no known outcome.
	if request.admitted && request.record.Status != http.StatusTooManyRequests {
		e.policy.ObserveResponse(&request.rc, request.record.Status, nil, e.now)
	}
	e.policy.FinishRequest(&request.rc, request.workerTime, e.now)
	recordPool.Put(request.record)
	e.requestPool.Put(request)
}

func (e *engine) advanceClock(to time.Time) {
	if to.After(e.now) {
		e.now = to
	}
}

func countIf(count *int64, condition bool) {
	if condition {
		*count++
	}
}
