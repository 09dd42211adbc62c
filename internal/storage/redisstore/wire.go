package redisstore

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"gateway/limit/store"
)

// The scripts' inputs and outputs are arrays of little-endian doubles, which Lua
// decodes in one call and without loss of precision.

const (
	doubleSize           = 8
	replySize            = 7 * doubleSize
	memberSize           = 4 * doubleSize
	membershipHeaderSize = 2 * doubleSize
	unknownRule          = -1

	// The bits of a request's flags, and the values of a reply's status.
	flagForceDecision, flagExpectsRecord, flagRestoresLevel = 1, 2, 4
	statusDeferred, statusLost                              = 1, 2
)

func appendDoubles(buf []byte, values ...float64) []byte {
	for _, n := range values {
		buf = binary.LittleEndian.AppendUint64(buf, math.Float64bits(n))
	}
	return buf
}

// decodeInt returns the i-th double of buf as an integer.
func decodeInt(buf string, i int) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(buf[i*doubleSize : (i+1)*doubleSize]))))
}

func encodeFlags(request *store.SyncRequest) float64 {
	return flagForceDecision*boolToFloat(request.ForceDecision) + flagExpectsRecord*boolToFloat(request.ExpectsRecord) +
		flagRestoresLevel*boolToFloat(request.RestoresLevel)
}

func boolToFloat(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

// appendRequests encodes requests in groups, so that the script decodes their common
// fields once. A group header is thirteen doubles and the member IDs. Each request is
// four doubles, followed by two for each entry.
func appendRequests(buf []byte, requests []store.SyncRequest) []byte {
	for len(requests) > 0 {
		count := 1
		for count < len(requests) && canShareHeader(&requests[0], &requests[count]) {
			count++
		}
		buf = appendGroupHeader(buf, &requests[0], count)
		for i := range count {
			request := &requests[i]
			buf = appendDoubles(buf, float64(request.ReportSeq), float64(request.PendingCount), encodeFlags(request), float64(len(request.Entries)))
			for _, entry := range request.Entries {
				buf = appendDoubles(buf, float64(entry.At), entry.Amount)
			}
		}
		requests = requests[count:]
	}
	return buf
}

func canShareHeader(a, b *store.SyncRequest) bool {
	return a.Params == b.Params && a.Now == b.Now && a.From == b.From && slices.Equal(a.Members, b.Members)
}

func appendGroupHeader(buf []byte, request *store.SyncRequest, count int) []byte {
	if params := request.Params; params != nil {
		m := &params.Meter
		buf = appendDoubles(buf, float64(m.Algorithm), float64(m.Period), m.Limit, m.Rate,
			params.Cost, params.StoreLimit, params.UnreservedQuota, float64(params.HoldTime), float64(request.Now), float64(m.GetTimestamp(request.Now)))
	} else {
		buf = appendDoubles(buf, unknownRule, 0, 0, 0, 0, 0, 0, 0, 0, 0)
	}
	buf = appendDoubles(buf, float64(request.From), float64(count), float64(len(request.Members)))
	for _, id := range request.Members {
		buf = appendDoubles(buf, float64(id))
	}
	return buf
}

func decodeReplies(encoded string, requests []store.SyncRequest) error {
	if len(encoded) != len(requests)*replySize {
		return fmt.Errorf("sync reply has %d bytes, expected %d", len(encoded), len(requests)*replySize)
	}
	for i := range requests {
		buf := encoded[i*replySize:]
		requests[i].Reply = store.SyncReply{
			Deferred: decodeInt(buf, 0) == statusDeferred, Lost: decodeInt(buf, 0) == statusLost,
			Granted: int(decodeInt(buf, 1)), Timestamp: decodeInt(buf, 2),
			Remaining: decodeInt(buf, 3), ResetAt: decodeInt(buf, 4), RetryAt: decodeInt(buf, 5), SyncUntil: decodeInt(buf, 6),
		}
	}
	return nil
}

func decodeMembership(buf string) (store.Membership, error) {
	if len(buf) < membershipHeaderSize || (len(buf)-membershipHeaderSize)%memberSize != 0 {
		return store.Membership{}, fmt.Errorf("heartbeat reply has an invalid length of %d bytes", len(buf))
	}
	membership := store.Membership{Now: decodeInt(buf, 0), Version: decodeInt(buf, 1)}
	for buf = buf[membershipHeaderSize:]; buf != ""; buf = buf[memberSize:] {
		membership.Members = append(membership.Members, store.Member{
			ID: store.NodeID(decodeInt(buf, 0)), JoinVersion: decodeInt(buf, 1), AckedVersion: decodeInt(buf, 2), LastSeen: decodeInt(buf, 3),
		})
	}
	return membership, nil
}

// parseNotification parses "roster", "rescan", "recall KEY FROM", "reset KEY" or "ban JSON".
// These words are a released format: roster is MembershipChanged, and recall is QuotaRevoked.
func parseNotification(text string) (notification store.Notification, ok bool) {
	switch kind, rest, _ := strings.Cut(text, " "); kind {
	case "roster":
		notification.Kind, ok = store.MembershipChanged, true
	case "rescan":
		notification.Kind, ok = store.KeysFlushed, true
	case "recall":
		key, from, _ := strings.Cut(rest, " ")
		id, err := strconv.ParseInt(from, 10, 64)
		notification.Kind, notification.From = store.QuotaRevoked, store.NodeID(id)
		notification.Key, ok = store.ParseKey(key)
		ok = ok && err == nil
	case "reset":
		notification.Kind = store.KeyReset
		notification.Key, ok = store.ParseKey(rest)
	case "ban":
		notification.Kind = store.BanChanged
		ok = json.Unmarshal([]byte(rest), &notification.Ban) == nil
	}
	return notification, ok
}
