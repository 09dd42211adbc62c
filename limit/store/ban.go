package store

import (
	"strconv"
	"strings"
)

// Ban is the ban record for one client and one rule. The record with the later
// UpdatedAt wins, so records can be merged in any order.
type Ban struct {
	Rule        string   `json:"rule"` // empty for the manual ban of an address
	Client      [16]byte `json:"client"`
	Label       string   `json:"label"`
	Level       int      `json:"level"`   // consecutive bans; zero after an unban
	Until       int64    `json:"until"`   // zero after an unban
	RetainUntil int64    `json:"forget"`  // until then, another ban is a repeat
	UpdatedAt   int64    `json:"changed"` // time of the ban or unban
}

// Reserved values of Ban.Rule. The first release replicates such records and applies none.
const (
	reservedRulePrefix = "\x00"
	// ResetRule marks the record of a reset, by which a node that was disconnected learns of it.
	ResetRule       = reservedRulePrefix + "reset"
	rangeRulePrefix = reservedRulePrefix + "range/"
)

// FormatRangeRule returns the Ban.Rule for the range of the first bits of Ban.Client.
func FormatRangeRule(bits int) string { return rangeRulePrefix + strconv.Itoa(bits) }

// ParseRangeBits inverts FormatRangeRule. It returns false if the ban is not of a range.
func (b *Ban) ParseRangeBits() (bits int, isRange bool) {
	digits, isRange := strings.CutPrefix(b.Rule, rangeRulePrefix)
	if !isRange {
		return 0, false
	}
	bits, err := strconv.Atoi(digits)
	return bits, err == nil && bits >= 0 && bits <= 8*len(b.Client)
}

// IsManualRule reports whether an operator creates the records with that Ban.Rule.
func IsManualRule(rule string) bool { return rule == "" || strings.HasPrefix(rule, reservedRulePrefix) }
