package accesslog

import (
	"bytes"
	"regexp"
)

const isoTimePattern = `\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)?`

// collectorPrefix matches one prefix that a log collector adds. Only these forms are removed:
// a line with any other prefix is an error, so that it is never read as a host or a client.
var collectorPrefix = regexp.MustCompile(`^(?:` +
	`\x1b\[[\d;]*m` + // a terminal color
	`|(?:<\d+>)?(?:[A-Z][a-z]{2} +\d+ [\d:.]+|` + isoTimePattern + `) (?:[\w.-]+ )?[A-Za-z][\w./@-]*(?:\[\d+\])?: ` + // syslog, journalctl
	`|<\d+>1 (?:\S+ ){5}(?:-|(?:\[[^]]*\])+) ` + // RFC 5424
	`|` + isoTimePattern + ` (?:std(?:out|err) [FP] )?` + // docker logs -t, CRI files
	`|\[pod/[^] ]+\] ` + // kubectl logs --prefix
	`|[\w.@-]+ +\| ?` + // docker compose logs, docker service logs
	`) *`)

// trimCollectorPrefixes removes the prefixes of containers and syslog, which may be nested.
func trimCollectorPrefixes(line []byte) []byte {
	const maxPrefixCount = 8
	for range maxPrefixCount {
		// Most logs have no prefix, and these two tests are much cheaper than the regular expression.
		if _, rest, _ := bytes.Cut(line, []byte{' '}); bytes.HasPrefix(line, []byte{'{'}) || bytes.HasPrefix(rest, []byte("- - [")) {
			break
		}
		match := collectorPrefix.FindIndex(line)
		if match == nil {
			break
		}
		line = line[match[1]:]
	}
	return line
}
