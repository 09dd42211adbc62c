package httpmsg

import (
	"strings"
	"testing"
)

func TestNameSetMatchesWholeNamesInAnyCase(t *testing.T) {
	longName := strings.Repeat("x", 34)
	set := NewNameSet("TE", "Keep-Alive", longName)
	for name, expected := range map[string]bool{
		"te": true, "KEEP-ALIVE": true, longName: true, "": false, "Tx": false, "xx": false, "Keep_Alive": false, "4E": false,
	} {
		if set.Contains([]byte(name)) != expected {
			t.Errorf("%q: expected %v", name, expected)
		}
	}
}
