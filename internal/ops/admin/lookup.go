package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"gateway/internal/admission/policy"
	"gateway/limit"
)

// maxLookupCount bounds the bans, and the keys matched by one of their parts, in a Lookup.
const maxLookupCount = 100

// Lookup is the response of /api/lookup.
type Lookup struct {
	// Key is the request's key after normalization.
	Key string `json:"key"`
	// Address is true if the key is an address or a range, and so can be banned.
	Address bool `json:"address"`
	// Limits lists first those that refuse the client, then those with usage.
	Limits []LimitState `json:"limits"`
	// Bans includes the bans of ranges that contain the address, and of keys that have it as a part.
	Bans []Ban `json:"bans"`
}

// LimitState is a client's state under one limit. With a shared store it is this gateway's estimate.
type LimitState struct {
	Limit string `json:"limit"`
	Rule  string `json:"rule"`
	Tier  string `json:"tier,omitempty"`
	// Key is what reset and unban take. Label is set if the request's key is only one part of it.
	Key       string `json:"key"`
	Label     string `json:"label,omitempty"`
	Quota     int64  `json:"quota"`
	Remaining int64  `json:"remaining"`
	// RetryAfterSeconds is how long the limit refuses the client; zero if it does not.
	RetryAfterSeconds int64 `json:"retry_after_seconds"`
	Banned            bool  `json:"banned"`
}

// LookUpClient returns the state of the limits and the bans that concern key.
func (c Client) LookUpClient(key string) (Lookup, error) {
	body, err := json.Marshal(KeyRequest{Key: key})
	if err != nil {
		return Lookup{}, err
	}
	return callAPI[Lookup](c, http.MethodPost, "lookup", body)
}

// handleLookup takes a POST, since the key may be a credential, which does not belong in a URL.
func (s *Server) handleLookup(w http.ResponseWriter, request KeyRequest, client limit.Client) {
	now, query := time.Now(), s.sources.Policy().ParseKeyQuery(request.Key)
	lookup := Lookup{Key: client.String(), Limits: []LimitState{}, Bans: []Ban{}}
	_, lookup.Address = client.Addr()
	if network, isRange := parseRange(request.Key, client); isRange {
		lookup.Key, lookup.Address = network.String(), true
	}
	labels := s.sources.Metrics.FindRefusedKeys(query.MatchesLabel)
	related := slices.SortedFunc(maps.Keys(labels), func(a, b limit.Client) int { return bytes.Compare(a[:], b[:]) })
	related = related[:min(len(related), maxLookupCount)]
	bans := s.sources.Limiter.ListBans(now)
	for i := range bans {
		if ban := &bans[i]; ban.Rule != "" && query.MatchesLabel(ban.Label) && len(related) < 2*maxLookupCount && !slices.Contains(related, ban.Client) {
			related, labels[ban.Client] = append(related, ban.Client), ban.Label
		}
	}
	states := query.ListLimitStates(related, now)
	slices.SortStableFunc(states, func(a, b policy.LimitState) int {
		return cmp.Or(cmp.Compare(b.RetryAfter, a.RetryAfter), cmp.Compare(boolToFloat(b.IsUsed()), boolToFloat(a.IsUsed())))
	})
	clients := map[limit.Client]bool{}
	for i := range states {
		state := &states[i]
		clients[state.Client] = true
		lookup.Limits = append(lookup.Limits, LimitState{
			Limit: state.Limit.Name, Rule: state.Limit.Summary(), Tier: state.Quota.Tier, Key: state.Client.String(), Label: labels[state.Client],
			Quota: state.Quota.Count, Remaining: state.Remaining, RetryAfterSeconds: ceilSeconds(state.RetryAfter), Banned: state.BanTTL > 0,
		})
	}
	for i := range bans {
		if ban := &bans[i]; len(lookup.Bans) < maxLookupCount && (matchesBan(query, ban) || ban.Rule != "" && clients[ban.Client]) {
			lookup.Bans = append(lookup.Bans, newBan(ban, now))
		}
	}
	writeJSON(w, http.StatusOK, lookup)
}

// FormatText returns the result as the lookup command prints it.
func (l Lookup) FormatText() string {
	rows := [][]string{{"LIMIT", "RULE", "REMAINING", "STATE", "KEY"}}
	for _, state := range l.Limits {
		text := "admitted"
		if state.Banned {
			text = "banned for " + formatSeconds(state.RetryAfterSeconds)
		} else if state.RetryAfterSeconds > 0 {
			text = "refused for " + formatSeconds(state.RetryAfterSeconds)
		}
		remaining := fmt.Sprintf("%s of %s", formatCount(int(state.Remaining)), formatCount(int(state.Quota)))
		row := []string{strings.TrimSpace(state.Limit + " " + state.Tier), state.Rule, remaining, text, state.Key}
		if state.Label != "" && state.Label != state.Key {
			row = append(row, state.Label)
		}
		rows = append(rows, row)
	}
	limits := "No limit counts this key.\n"
	if len(l.Limits) > 0 {
		limits = formatTable(rows...)
	}
	return limits + "\n" + Bans{Total: len(l.Bans), Bans: l.Bans}.FormatText()
}
