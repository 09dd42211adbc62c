package localcache

import (
	"strconv"
	"testing"
)

func TestMapEvictsOtherEntriesToStayWithinItsBound(t *testing.T) {
	m := NewMap[int](100)
	for i := 1; i <= 50; i++ {
		key := strconv.Itoa(i)
		m.Set(key, -i, 10)
		m.Set(key, i, 30) // replaces the size too
		if actual := m.Get([]byte(key)); actual != i {
			t.Fatalf("key %s: got %d", key, actual)
		}
		if expected := min(i, 3); len(m.entries) != expected || m.totalBytes != 30*expected {
			t.Fatalf("got %d entries of %d bytes, expected %d entries", len(m.entries), m.totalBytes, expected)
		}
	}
	if actual := m.Get([]byte("missing")); actual != 0 {
		t.Errorf("a missing key: got %d", actual)
	}
}
