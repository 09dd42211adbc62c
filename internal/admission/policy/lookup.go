package policy

import (
	"encoding/hex"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"gateway/internal/config"
	"gateway/internal/routing/iprange"
	"gateway/limit"
)

const (
	// A part of a label that is not displayed is the first partHashBytes of its hash.
	partHashBytes        = 6
	maxDisplayedPartSize = 64
)

// buildMaskedLabel labels a key of several parts, so that it can be found by any one of them. The parts
// are in rc.keyText from start, and end at partEnds.
func (rc *RequestContext) buildMaskedLabel(l *Limit, start int, partEnds []int) []byte {
	labelStart := len(rc.keyText)
	for i, end := range partEnds {
		rc.keyText = append(appendLabelPart(rc.keyText, l.Key[i], rc.keyText[start:end]), ' ')
		start = end + 1
	}
	return rc.keyText[labelStart : len(rc.keyText)-1]
}

// appendLabelPart appends text, or a short hash if it is long or may be a credential.
func appendLabelPart(dst []byte, part config.KeyPart, text []byte) []byte {
	if isDisplayablePart(part) && len(text) <= maxDisplayedPartSize {
		return append(dst, text...)
	}
	hash := limit.NewTextClient(text)
	return hex.AppendEncode(append(dst, '#'), hash[1:1+partHashBytes])
}

// KeyQuery is what an operator typed to find a client: an address, a hash, a key's text, or one part of a key.
type KeyQuery struct {
	// Client is the result of ParseKey.
	Client limit.Client

	policy     *Policy
	text       string
	labelParts []string // the forms that text has in a label, each between spaces
}

// ParseKeyQuery prepares a search for text.
func (p *Policy) ParseKeyQuery(text string) *KeyQuery {
	forms := map[string]bool{" " + text + " ": true}
	for _, l := range p.limits {
		for _, part := range l.Key {
			value := p.normalizeKeyPart(part, text)
			for _, form := range []string{value, strconv.Quote(value)} {
				forms[" "+string(appendLabelPart(nil, part, []byte(form)))+" "] = true
			}
		}
	}
	return &KeyQuery{Client: p.ParseKey(text), policy: p, text: text, labelParts: slices.Collect(maps.Keys(forms))}
}

// normalizeKeyPart converts text to the form in which part is read from a request.
func (p *Policy) normalizeKeyPart(part config.KeyPart, text string) string {
	address, isAddress := p.ParseKey(text).Addr()
	switch {
	case isAddress && part.Kind == config.KeyIP:
		return address.String()
	case isAddress && part.Kind == config.KeyNetwork:
		return iprange.GetNetwork(address).String()
	}
	return string(normalizeTierValue(part, []byte(text)))
}

// MatchesLabel reports whether the query is a whole part of a key's label.
func (q *KeyQuery) MatchesLabel(label string) bool {
	label = " " + label + " "
	return slices.ContainsFunc(q.labelParts, func(part string) bool { return strings.Contains(label, part) })
}

// buildWholeKey returns the client that the query is under l, if it has a value for each part of l's key.
func (q *KeyQuery) buildWholeKey(l *Limit) (client limit.Client, isComplete bool) {
	_, isAddress := q.Client.Addr()
	_, prefixErr := netip.ParsePrefix(q.text)
	values := strings.SplitN(q.text, " ", len(l.Key))
	switch {
	case l.isKeyedOnlyBy(config.KeyIP):
		return q.Client, isAddress
	case len(values) < len(l.Key), l.IsGlobal(), q.Client.String() == q.text && !isAddress:
		return client, false
	case len(l.Key) == 1 && l.isKeyedOnlyBy(config.KeyNetwork) != (isAddress || prefixErr == nil):
		return client, false
	}
	for i, part := range l.Key {
		values[i] = q.policy.normalizeKeyPart(part, values[i])
	}
	return limit.NewTextClient([]byte(strings.Join(values, " "))), true
}

// LimitState is one client's state under one quota of a limit.
type LimitState struct {
	Limit  *Limit
	Quota  *Quota
	Client limit.Client
	limit.ClientState
}

// IsUsed reports whether the client has usage or a ban.
func (s *LimitState) IsUsed() bool {
	return s.LocalUsage > 0 || s.RetryAfter > 0 || s.Remaining < int64(float64(s.Quota.Count)*s.Limit.Scale())
}

// ListLimitStates returns the state of each limit whose whole key is the query, used or not. It adds
// every other limit that has usage for the query's Client or for one of relatedClients.
func (q *KeyQuery) ListLimitStates(relatedClients []limit.Client, now time.Time) (states []LimitState) {
	for _, l := range q.policy.limits {
		wholeKey, isComplete := q.buildWholeKey(l)
		if isComplete {
			used := q.policy.listUsedQuotas(l, wholeKey, now)
			if len(used) == 0 {
				used = append(used, q.policy.getLimitState(l, l.Quotas[0], wholeKey, now))
			}
			states = append(states, used...)
		}
		for i, client := range slices.Concat([]limit.Client{q.Client}, relatedClients) {
			if isRepeated := isComplete && client == wholeKey || i > 0 && client == q.Client; !isRepeated {
				states = append(states, q.policy.listUsedQuotas(l, client, now)...)
			}
		}
	}
	return states
}

func (p *Policy) listUsedQuotas(l *Limit, client limit.Client, now time.Time) (states []LimitState) {
	for _, quota := range l.Quotas {
		if state := p.getLimitState(l, quota, client, now); state.IsUsed() {
			states = append(states, state)
		}
	}
	return states
}

func (p *Policy) getLimitState(l *Limit, quota *Quota, client limit.Client, now time.Time) LimitState {
	state := LimitState{Limit: l, Quota: quota, Client: client}
	if quota.rule != nil {
		state.ClientState = p.state.limiter.GetClientState(now, quota.rule, client)
		return state
	}
	shard, key := p.state.concurrency.findShard(&Charge{Limit: l, Quota: quota, Charge: limit.Charge{Client: client}})
	shard.mu.Lock()
	defer shard.mu.Unlock()
	state.LocalUsage = shard.inFlight[key]
	state.Remaining = max(quota.Count-state.LocalUsage, 0)
	return state
}
