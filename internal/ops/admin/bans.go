package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/config"
	"gateway/limit"
)

const (
	maxKeyRequestBytes = 64 << 10
	// DefaultMaxBans is the default of the max parameter of /api/bans.
	DefaultMaxBans = 1000
	// DefaultBanDuration is the default of KeyRequest.For.
	DefaultBanDuration = "1h"
)

// Bans is the response of /api/bans.
type Bans struct {
	// Total counts the matching bans, including those beyond the requested maximum.
	Total int   `json:"total"`
	Bans  []Ban `json:"bans"`
}

// Ban is an active ban.
type Ban struct {
	// Key is an address, a range or a hash, as unban and reset take it.
	Key string `json:"key"`
	// Label is the key's text, with a hash in place of whatever may be a credential.
	Label string `json:"label"`
	// Limit is empty for a manual ban.
	Limit       string    `json:"limit,omitempty"`
	Until       time.Time `json:"until"`
	SecondsLeft int64     `json:"seconds_left"`
}

// KeyRequest is the body of /api/ban, /api/unban, /api/reset and /api/lookup.
type KeyRequest struct {
	Key string `json:"key"`
	// For is a ban's duration, in the config's syntax.
	For string `json:"for,omitempty"`
}

// KeyResponse is the response to a KeyRequest.
type KeyResponse struct {
	// Key is the request's key after normalization: masked to its prefix, or hashed.
	Key string `json:"key"`
	// Until is when a new ban expires.
	Until time.Time `json:"until,omitzero"`
	// Lifted is the number of bans that an unban removed.
	Lifted int `json:"lifted,omitzero"`
	// BannedRange is a range whose ban still applies to an unbanned address.
	BannedRange string `json:"banned_range,omitempty"`
	// Pending means that the change is in effect on this gateway, and waits for the shared store.
	Pending bool `json:"pending,omitzero"`
}

// FormatPendingNote returns a line for the operator if the change is pending, and otherwise "".
func (r KeyResponse) FormatPendingNote() string {
	if !r.Pending {
		return ""
	}
	return "The shared store is unreachable. The other gateways get this change when it recovers.\n"
}

// handleListBans responds with the newest bans first.
func (s *Server) handleListBans(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	maxCount, err := strconv.Atoi(cmp.Or(query.Get("max"), strconv.Itoa(DefaultMaxBans)))
	if err != nil || maxCount < 0 {
		writeError(w, http.StatusBadRequest, fmt.Sprintf("max is %q; expected a non-negative integer, such as 100", query.Get("max")))
		return
	}
	now := time.Now()
	bans := s.filterBans(s.sources.Limiter.ListBans(now), query.Get("search"))
	list := Bans{Total: len(bans), Bans: make([]Ban, min(len(bans), maxCount))}
	for i := range list.Bans {
		list.Bans[i] = newBan(&bans[i], now)
	}
	writeJSON(w, http.StatusOK, list)
}

func newBan(ban *limit.Ban, now time.Time) Ban {
	key := ban.Client.String()
	if ban.Range.IsValid() {
		key = ban.Range.String()
	}
	return Ban{Key: key, Label: ban.Label, Limit: ban.Rule, Until: ban.Until.UTC().Truncate(time.Second), SecondsLeft: ceilSeconds(ban.Until.Sub(now))}
}

func ceilSeconds(duration time.Duration) int64 { return int64(math.Ceil(duration.Seconds())) }

// filterBans keeps the bans that match search, or whose label contains it.
func (s *Server) filterBans(bans []limit.Ban, search string) []limit.Ban {
	if search == "" {
		return bans
	}
	query, lowered := s.sources.Policy().ParseKeyQuery(search), strings.ToLower(search)
	return slices.DeleteFunc(bans, func(ban limit.Ban) bool {
		return !matchesBan(query, &ban) && !strings.Contains(strings.ToLower(ban.Label), lowered)
	})
}

// matchesBan reports whether query is the ban's key, a part of that key, or an address in its range.
func matchesBan(query *policy.KeyQuery, ban *limit.Ban) bool {
	address, _ := query.Client.Addr()
	return ban.Client == query.Client || ban.Range.Contains(address) || query.MatchesLabel(ban.Label)
}

// parseRange returns the range that text names, unless that is only client.
func parseRange(text string, client limit.Client) (network netip.Prefix, isRange bool) {
	network, err := netip.ParsePrefix(text)
	_, isAddress := client.Addr()
	return network.Masked(), err == nil && !isAddress
}

// withKeyRequest decodes a KeyRequest and calls handler with the client that its key identifies.
func (s *Server) withKeyRequest(handler func(http.ResponseWriter, KeyRequest, limit.Client)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request KeyRequest
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxKeyRequestBytes))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&request); err != nil {
			writeError(w, http.StatusBadRequest, `the body must be JSON such as {"key": "203.0.113.7"}: `+err.Error())
			return
		}
		if request.Key == "" {
			writeError(w, http.StatusBadRequest, "the key is empty; pass an address, or a key from the list of bans")
			return
		}
		handler(w, request, s.sources.Policy().ParseKey(request.Key))
	}
}

func (s *Server) handleBan(w http.ResponseWriter, request KeyRequest, client limit.Client) {
	network, isRange := parseRange(request.Key, client)
	if _, isAddress := client.Addr(); !isAddress && !isRange {
		writeError(w, http.StatusBadRequest, "only an address or a range can be banned, such as 203.0.113.7 or 203.0.113.0/24")
		return
	}
	duration, err := config.ParseDuration(cmp.Or(request.For, DefaultBanDuration))
	if err != nil {
		writeError(w, http.StatusBadRequest, fmt.Sprintf("the ban's duration %q %s", request.For, err))
		return
	}
	now := time.Now()
	response := KeyResponse{Key: client.String(), Until: now.Add(duration).UTC().Truncate(time.Second)}
	if isRange {
		response.Key, err = network.String(), s.sources.Limiter.BanRange(now, network, duration)
	} else {
		err = s.sources.Limiter.BanClient(now, client, duration)
	}
	s.writeKeyResponse(w, "ban", response, err)
}

// handleUnban also treats a range as a client, since it is the text of a network key.
func (s *Server) handleUnban(w http.ResponseWriter, request KeyRequest, client limit.Client) {
	now, limiter := time.Now(), s.sources.Limiter
	lifted, err := limiter.UnbanClient(now, client)
	response := KeyResponse{Key: client.String(), Lifted: lifted}
	if network, isRange := parseRange(request.Key, client); isRange {
		rangeCount, rangeErr := limiter.UnbanRange(now, network)
		response.Key, response.Lifted, err = network.String(), lifted+rangeCount, errors.Join(err, rangeErr)
	} else if address, isAddress := client.Addr(); isAddress && limiter.GetAddressBanTTL(now, client) > 0 {
		for _, ban := range limiter.ListBans(now) {
			if ban.Range.Contains(address) {
				response.BannedRange = ban.Range.String()
			}
		}
	}
	s.writeKeyResponse(w, "unban", response, err)
}

func (s *Server) handleReset(w http.ResponseWriter, _ KeyRequest, client limit.Client) {
	s.writeKeyResponse(w, "reset", KeyResponse{Key: client.String()}, s.sources.Limiter.ResetClient(time.Now(), client))
}

// writeKeyResponse responds to a KeyRequest and writes an audit line to the log.
func (s *Server) writeKeyResponse(w http.ResponseWriter, action string, response KeyResponse, err error) {
	if response.Pending = errors.Is(err, limit.ErrReplicationPending); err != nil && !response.Pending {
		s.sources.Log.Warn("admin action failed", "order", action, "key", response.Key, "error", err)
		writeError(w, http.StatusServiceUnavailable, err.Error())
		return
	}
	s.sources.Log.Info("admin action succeeded", "order", action, "key", response.Key, "pending", response.Pending)
	writeJSON(w, http.StatusOK, response)
}
