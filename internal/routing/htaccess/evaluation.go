package htaccess

import (
	"errors"
	"fmt"
	"time"

	"gateway/internal/routing/route"
	"gateway/internal/transport/httpmsg"
)

const (
	// maxEvaluationTime bounds the regex and loop time of one request.
	maxEvaluationTime = 250 * time.Millisecond
	// A unit of work is about one regex instruction on one byte. A typical request never reads the clock.
	workPerClockCheck = 1 << 20
	workPerStat       = 1 << 10
	workPerRule       = 1 << 4

	maxValueLength     = 128 << 10
	maxArenaBytes      = 4 << 20
	maxRetainedBytes   = 64 << 10
	maxRecordedSteps   = 1000
	maxEnvironmentSize = 512
)

var (
	errTimeout          = fmt.Errorf("the rules ran for more than %v, or one regular expression for more than %v", maxEvaluationTime, backtrackingTimeout)
	errValueTooLong     = errors.New("the rules produced a path or a variable that is too long")
	errTooManyVariables = fmt.Errorf("the rules set more than %d environment variables", maxEnvironmentSize)
	errRewriteLoop      = fmt.Errorf("rewrite loop: more than %d internal redirects, or %d rounds of [N]", maxInternalRedirects, maxRewriteRounds)
	errNoAuthentication = errors.New("the Require directive needs a user, but AuthType Basic, AuthName or AuthUserFile is not set")
)

// Evaluation holds the state of one request. The zero value is ready. Reuse it and it stops
// allocating. Its slices are valid until the next Evaluate or Reset.
type Evaluation struct {
	Result
	// Trace makes the evaluation record Steps.
	Trace bool
	Steps []Step

	requestState
	pass

	sectionStack []activeSection // backs pass.sections
	environment  httpmsg.Header
	extraHeader  httpmsg.Header // Vary and Set-Cookie fields from rewrite rules
	arena        []byte         // append-only storage for computed strings

	ruleCaptures, conditionCaptures, expressionCaptures captures

	cleaner             route.Cleaner
	statBuffer, widened []byte
	runes               []rune
}

// requestState is the part of an Evaluation that is zeroed for each request.
type requestState struct {
	site    *Site // nil if no .htaccess file applies
	request Request
	epoch   int64

	work     int
	deadline time.Time // zero until the first clock check

	isExistingFile    bool // the requested path is a regular file, or a subdirectory with an index file
	isRewriteEnded    bool // by [END]
	isErrorDocument   bool
	authorizedPath    []byte // the last path that passed the access and handler checks
	authenticatedFile string // the AuthUserFile that Result.User was verified against
	varyNames         []byte // the headers that the current condition has read
	// These describe the substitution that is being expanded. See compileSubstitution.
	hasQuestionMark, hasUnsafeQuestionMark bool

	responseHeader httpmsg.Header // for expressions in Header directives
	responseStatus int
}

// pass is the state of one of Apache's request records: the client's request, an internal redirect or a subrequest.
type pass struct {
	uri, query         []byte
	filename, pathInfo []byte // rewrite rules change them
	walkedFilename     []byte
	fileType           FileType // of walkedFilename
	sections           []activeSection
	closedBy           *Diagnostic
	isSubrequest       bool
	forcedType         []byte // by [T]

	// These are walkedFilename and sections of the pass that started this one, or nil.
	parentFilename []byte
	parentSections []activeSection
}

// Reset makes e inactive, so that it adds nothing to a response.
func (e *Evaluation) Reset() {
	if e.site != nil || e.Status != 0 {
		e.site, e.Result = nil, Result{}
	}
}

// IsActive reports whether a .htaccess file applied to the request.
func (e *Evaluation) IsActive() bool { return e.site != nil }

func (e *Evaluation) startRequest(site *Site, request *Request) {
	if cap(e.arena) > maxRetainedBytes {
		e.arena = nil
	}
	e.requestState = requestState{site: site, request: *request, epoch: site.Cache.getEpoch(request.Time)}
	e.Result, e.pass = Result{}, pass{uri: request.Path, query: request.Query}
	e.Steps, e.sectionStack, e.arena = e.Steps[:0], e.sectionStack[:0], e.arena[:0]
	e.environment, e.extraHeader = e.environment[:0], e.extraHeader[:0]
	e.expressionCaptures.pattern = nil
}

// recordFailure records the first cause of status 500.
func (e *Evaluation) recordFailure(err error) {
	if e.Err == nil {
		e.Err = err
	}
}

// chargeWork accounts for work, and reports whether the evaluation may continue.
func (e *Evaluation) chargeWork(units int) bool {
	if e.work += units; e.work >= workPerClockCheck {
		e.work = 0
		if now := time.Now(); e.deadline.IsZero() {
			e.deadline = now.Add(maxEvaluationTime)
		} else if now.After(e.deadline) {
			e.recordFailure(errTimeout)
		}
	}
	return e.Err == nil
}

// concatenate returns the parts as one string in the arena. Beyond a size bound it fails the evaluation.
func (e *Evaluation) concatenate(parts ...[]byte) []byte {
	start := len(e.arena)
	for _, part := range parts {
		e.arena = append(e.arena, part...)
	}
	return e.finishValue(start)
}

// finishValue returns the arena's bytes from start on.
func (e *Evaluation) finishValue(start int) []byte {
	if len(e.arena)-start > maxValueLength || len(e.arena) > maxArenaBytes {
		e.recordFailure(errValueTooLong)
	}
	return e.arena[start:len(e.arena):len(e.arena)]
}

// recordStep adds a Step if the request is traced. Its Effect is effect followed by detail.
func (e *Evaluation) recordStep(directive *Directive, effect string, detail []byte) {
	if e.Trace && len(e.Steps) < maxRecordedSteps {
		e.Steps = append(e.Steps, Step{directive, effect + string(detail)})
	}
}

func (e *Evaluation) recordStatus(directive *Directive, status int) {
	if e.Trace {
		e.recordStep(directive, fmt.Sprintf("status %d", status), nil)
	}
}

// findSetting returns the value from the most specific section that sets it.
func findSetting[T comparable](sections []activeSection, get func(*section) T) (value T) {
	var unset T
	for i := len(sections) - 1; i >= 0 && value == unset; i-- {
		value = get(sections[i].section)
	}
	return value
}
