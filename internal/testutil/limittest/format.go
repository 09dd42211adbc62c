package limittest

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"gateway/limit"
	"gateway/limit/store"
)

// formatOneDumpTime is a few seconds after the dumps were taken.
var formatOneDumpTime = time.UnixMicro(1_799_406_250e6)

// ReadFormatOneDump returns the keys and values in testdata/format1.txt. The first
// release wrote them after 127.0.0.1 had sent 3 requests under a limit of 5/day for
// each algorithm, and had been banned by the limit "login". Never regenerate a
// dump: users have such data.
func ReadFormatOneDump(t *testing.T) map[string]string {
	t.Helper()
	data, err := os.ReadFile("testdata/format1.txt")
	if err != nil {
		t.Fatal(err)
	}
	dump := map[string]string{}
	for line := range strings.Lines(string(data)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		dump[key] = value
	}
	return dump
}

// AssertFormatOneLoads checks that gateways find the usage and the ban in a store
// that holds a dump.
func AssertFormatOneLoads(t *testing.T, open StoreFactory) {
	t.Helper()
	now := func() time.Time { return formatOneDumpTime }
	for _, algorithm := range NonDelayingAlgorithms {
		rule := &limit.Rule{Name: algorithm.String(), Algorithm: algorithm, Count: 5, Period: 24 * time.Hour}
		gateway := NewGateway(t, limit.Options{Store: fixedClockStore{open()}, Now: now}, rule)
		cluster := Cluster{gateway}
		cluster.WaitUntil(t, "the counters and the ban to load", func(g *Gateway) bool {
			return g.Stats().Store != limit.StoreDown && g.CountBans(now()) == 1
		})
		cluster.AssertAdmitted(t, "127.0.0.1", 5, 2)
		ban := gateway.ListBans(now())[0]
		if ban.Rule != "login" || ban.Label != "127.0.0.1" || ban.Level != 1 || ban.Until.Sub(now()).Round(time.Minute) != 48*time.Hour {
			t.Errorf("ban = %+v, expected a first ban of 127.0.0.1 by login for 48h", ban)
		}
		gateway.Close()
	}
}

// fixedClockStore reports formatOneDumpTime as the store's time, so that the dump
// never expires. It lists only the sender, since the dump's members do not reply.
type fixedClockStore struct{ store.Store }

func (fixedClockStore) SendHeartbeat(_ context.Context, heartbeat store.Heartbeat) (store.Membership, error) {
	return store.Membership{Now: formatOneDumpTime.UnixMicro(), Members: []store.Member{{ID: heartbeat.From}}}, nil
}
