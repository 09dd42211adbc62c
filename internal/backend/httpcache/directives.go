package httpcache

import (
	"bytes"
	"iter"
	"time"

	"gateway/internal/backend/conditional"
	"gateway/internal/transport/httpmsg"
)

const (
	// maxDelta caps every age and lifetime, so that sums of them fit a time.Duration.
	maxDelta = (1<<32 - 1) * time.Second
	// unspecified is the value of a duration that a response does not state.
	unspecified time.Duration = -1
)

// directives are the response directives of Cache-Control or CDN-Cache-Control (RFC 9111, section 5.2.2).
type directives struct {
	isPresent bool
	// isMalformed makes CDN-Cache-Control, a structured field, invalid as a whole (RFC 9213, section 2.2).
	isMalformed bool

	noStore, noCache, private, mustRevalidate, mustUnderstand bool

	maxAge, sharedMaxAge, staleWhileRevalidate, staleIfError time.Duration
}

// parseDirectives merges the fields called fieldName. Of repeated durations the shortest counts.
func parseDirectives(header httpmsg.Header, fieldName string) directives {
	d := directives{maxAge: unspecified, sharedMaxAge: unspecified, staleWhileRevalidate: unspecified, staleIfError: unspecified}
	for _, field := range header {
		if !field.Is(fieldName) {
			continue
		}
		for item := range splitQuotedList(field.Value) {
			name, argument, _ := bytes.Cut(item, []byte{'='})
			d.addDirective(name, argument)
		}
		// An unbalanced quote must not hide a prohibition.
		if bytes.Count(field.Value, []byte{'"'})%2 == 1 {
			d.noStore, d.isMalformed = true, true
		}
	}
	return d
}

func (d *directives) addDirective(name, argument []byte) {
	var buffer [32]byte
	d.isPresent = true
	switch string(httpmsg.AppendLowerASCII(buffer[:0], name)) {
	case "no-store":
		d.noStore = true
	case "no-cache": // a list of field names is treated as the whole response, here and for private
		d.noCache = true
	case "private":
		d.private = true
	case "must-revalidate", "proxy-revalidate":
		d.mustRevalidate = true
	case "must-understand":
		d.mustUnderstand = true
	case "max-age":
		d.setDuration(&d.maxAge, argument)
	case "s-maxage":
		d.setDuration(&d.sharedMaxAge, argument)
	case "stale-while-revalidate":
		d.setDuration(&d.staleWhileRevalidate, argument)
	case "stale-if-error":
		d.setDuration(&d.staleIfError, argument)
	default:
		d.isMalformed = d.isMalformed || len(name) == 0 || name[0] < 'a' || name[0] > 'z'
	}
}

// setDuration lowers *duration to argument, which counts as 0 if it is not a number.
func (d *directives) setDuration(duration *time.Duration, argument []byte) {
	unquoted := bytes.Trim(argument, `"`)
	value, ok := parseDeltaSeconds(unquoted)
	d.isMalformed = d.isMalformed || !ok || len(unquoted) != len(argument)
	if *duration == unspecified || value < *duration {
		*duration = value
	}
}

func parseDeltaSeconds(text []byte) (time.Duration, bool) {
	seconds, ok := conditional.ParseDigits(text)
	return clampSeconds(seconds), ok
}

// clampSeconds converts seconds to a duration from 0 to maxDelta.
func clampSeconds(seconds int64) time.Duration {
	return time.Duration(min(max(seconds, 0), int64(maxDelta/time.Second))) * time.Second
}

// splitQuotedList yields the non-empty items of a comma-separated list whose items may contain quoted strings.
// It also splits at semicolons and spaces, which PHP code often writes in place of commas.
func splitQuotedList(list []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		start, isQuoted := 0, false
		for i := 0; i <= len(list); i++ {
			switch {
			case i == len(list) || !isQuoted && (list[i] == ',' || list[i] == ';' || list[i] == ' ' || list[i] == '\t'):
				if item := list[start:i]; len(item) > 0 && !yield(item) {
					return
				}
				start = i + 1
			case list[i] == '"':
				isQuoted = !isQuoted
			case list[i] == '\\' && isQuoted && i+1 < len(list):
				i++
			}
		}
	}
}
