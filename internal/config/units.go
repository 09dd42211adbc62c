package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"gateway/internal/config/yamldecode"
	"gateway/limit"
	"gateway/limit/meter"
)

const day = 24 * time.Hour

// timeUnits is sorted by descending length. The first name of each is used for formatting.
var timeUnits = []struct {
	length time.Duration
	names  []string
}{
	{7 * day, []string{"w", "week", "weeks"}},
	{day, []string{"d", "day", "days"}},
	{time.Hour, []string{"h", "hr", "hrs", "hour", "hours"}},
	{time.Minute, []string{"min", "m", "mins", "minute", "minutes"}},
	{time.Second, []string{"s", "sec", "secs", "second", "seconds"}},
	{time.Millisecond, []string{"ms", "msec", "millisecond", "milliseconds"}},
}

// monthNames are valid only as a rate's whole period, since months differ in length.
var monthNames = []string{"month", "mo", "1month", "1 month", "1mo"}

// sizeUnits are powers of 1024, as in php.ini and nginx.
var sizeUnits = map[string]float64{
	"b": 1, "byte": 1, "bytes": 1,
	"k": 1 << 10, "kb": 1 << 10, "kib": 1 << 10,
	"m": 1 << 20, "mb": 1 << 20, "mib": 1 << 20,
	"g": 1 << 30, "gb": 1 << 30, "gib": 1 << 30,
	"t": 1 << 40, "tb": 1 << 40, "tib": 1 << 40,
}

var (
	quantityPattern       = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+) ?([a-z]*) ?`)
	rateSeparatorPattern  = regexp.MustCompile(` ?/ ?| (?:per|every|an?) `)
	requestsSuffixPattern = regexp.MustCompile(` ?(?:r|reqs?|requests?)$`)
)

// normalizeText converts text to lower case and collapses its whitespace.
func normalizeText(text string) string {
	return strings.Join(strings.Fields(strings.ToLower(text)), " ")
}

// cutQuantity removes a number and its optional unit from the start of normalized text.
func cutQuantity(text string) (number float64, unit, rest string, ok bool) {
	match := quantityPattern.FindStringSubmatch(text)
	if match == nil {
		return 0, "", text, false
	}
	number, err := strconv.ParseFloat(match[1], 64)
	return number, match[2], text[len(match[0]):], err == nil
}

func lookupTimeUnit(name string) time.Duration {
	for _, unit := range timeUnits {
		if slices.Contains(unit.names, name) {
			return unit.length
		}
	}
	return 0
}

// ParseDuration parses a duration such as 30s, 1h30m or "2 hours". Its error is
// the predicate of a sentence whose subject is text.
func ParseDuration(text string) (time.Duration, error) {
	var total float64
	for rest := normalizeText(text); rest != ""; {
		number, unit, after, ok := cutQuantity(rest)
		if ok && unit == "" && after == "" {
			return 0, errors.New("has no unit; write it like 30s, 15min or 2h")
		}
		if !ok || lookupTimeUnit(unit) == 0 {
			return 0, errors.New("is not a duration; write it like 500ms, 30s, 15min, 2h or 30d")
		}
		total, rest = total+number*float64(lookupTimeUnit(unit)), after
	}
	if total < float64(limit.MinPeriod) || total > float64(limit.MaxPeriod) {
		return 0, errors.New("is out of range; use a time from 1ms to 366d")
	}
	return time.Duration(math.Round(total)), nil
}

// FormatDuration formats d in the longest unit that divides it.
func FormatDuration(d time.Duration) string {
	if d == meter.Month {
		return "1month"
	}
	for _, unit := range timeUnits {
		if d%unit.length == 0 {
			return strconv.FormatInt(int64(d/unit.length), 10) + unit.names[0]
		}
	}
	return d.String()
}

func parseMilliseconds(text string) (int64, error) {
	d, err := ParseDuration(text)
	return d.Milliseconds(), err
}

func parseSize(text string) (int64, error) {
	number, unit, rest, ok := cutQuantity(normalizeText(text))
	size := number * sizeUnits[unit]
	switch {
	case ok && unit == "" && rest == "":
		return 0, errors.New("has no unit; write it like 512KB or 64MB")
	case !ok || rest != "" || sizeUnits[unit] == 0:
		return 0, errors.New("is not a size; write it like 512KB, 64MB or 1GB")
	case size < 1 || size > 1<<50:
		return 0, errors.New("is out of range; use a size from 1B to 1024TB")
	}
	return int64(size), nil
}

var parseCount = newIntegerParser[int64](1, limit.MaxCount)

// newRateParser returns a parser of an amount, a separator and a period.
func newRateParser(example string, parseAmount yamldecode.Parser[int64]) yamldecode.Parser[Rate] {
	return func(text string) (Rate, error) {
		parts := rateSeparatorPattern.Split(normalizeText(text), 2)
		if len(parts) < 2 || parts[1] == "" {
			return Rate{}, errors.New("has no period; write it like " + example)
		}
		amount, err := parseAmount(parts[0])
		if err != nil {
			return Rate{}, fmt.Errorf("has an amount that %w", err)
		}
		period := lookupTimeUnit(parts[1])
		if slices.Contains(monthNames, parts[1]) {
			period = meter.Month
		}
		if period == 0 {
			if period, err = ParseDuration(parts[1]); err != nil {
				return Rate{}, fmt.Errorf("has a period that %w", err)
			}
		}
		return Rate{amount, period}, nil
	}
}

var (
	parseRate = newRateParser("100/min or 5/15min", func(text string) (int64, error) {
		return parseCount(requestsSuffixPattern.ReplaceAllString(text, ""))
	})
	parseTimeRate  = newRateParser("10s/min", parseMilliseconds)
	parseBandwidth = newRateParser("1MB/s", parseSize)
)

// parseFraction parses 80% or 0.8.
func parseFraction(text string) (float64, error) {
	fraction, unit, rest, ok := cutQuantity(normalizeText(text))
	if rest == "%" {
		fraction, rest = fraction/100, ""
	}
	if !ok || unit != "" || rest != "" || fraction > 1 {
		return 0, errors.New("is not a fraction; write it from 0% to 100%")
	}
	return fraction, nil
}

// parseFactor parses 3, 1.5 or 10x.
func parseFactor(text string) (float64, error) {
	factor, unit, rest, ok := cutQuantity(normalizeText(text))
	if !ok || unit != "" && unit != "x" || rest != "" || factor == 0 || factor > limit.MaxCount {
		return 0, errors.New("is not a multiplier; write it like 3x or 1.5x")
	}
	return factor, nil
}
