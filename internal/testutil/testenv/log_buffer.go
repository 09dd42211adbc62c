package testenv

import (
	"log/slog"
	"strings"
	"sync"
)

// LogBuffer is a log that a test may read while it is written. The zero value is empty.
type LogBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

// NewLogger returns a logger that writes to b in slog's text format.
func (b *LogBuffer) NewLogger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

func (b *LogBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *LogBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// CountMatches returns the number of occurrences of text in the log.
func (b *LogBuffer) CountMatches(text string) int { return strings.Count(b.String(), text) }
