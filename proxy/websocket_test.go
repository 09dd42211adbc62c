package proxy

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/config"
)

func TestMessagesAreThrottledButNotTheirFragments(t *testing.T) {
	frames := "\x81\x82mask" + "hi" + // text
		"\x02\xfe\x01\x00mask" + strings.Repeat("\x81", 256) + // the start of a binary message
		"\x80\xff\x00\x00\x00\x00\x00\x01\x00\x00mask" + strings.Repeat("\x81", 1<<16) + // and its end
		"\x89\x80mask" + // ping
		"\x88\x80mask" // close
	synctest.Test(t, func(t *testing.T) {
		var relayed bytes.Buffer
		start, twoPerSecond := time.Now(), throttle{rate: config.Rate{Count: 2, Period: time.Second}}
		_ = copyFrames(&relayed, strings.NewReader(frames), twoPerSecond.waitForUnits)
		if elapsed := time.Since(start); elapsed != time.Second || relayed.String() != frames {
			t.Errorf("three messages took %v, and %d of %d bytes arrived", elapsed, relayed.Len(), len(frames))
		}
	})
}

func TestBandwidth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent bytes.Buffer
		start := time.Now()
		w := throttledWriter{destination: &sent, flush: func() error { return nil }, throttle: throttle{rate: config.Rate{Count: 1000, Period: time.Second}}}
		_, _ = w.Write(make([]byte, 3000))
		if elapsed := time.Since(start); elapsed != 3*time.Second-throttleInterval || sent.Len() != 3000 {
			t.Errorf("%d bytes took %v", sent.Len(), elapsed)
		}
	})
}

// What is relayed is what was sent, short of at most an unfinished frame header.
func FuzzCopyFrames(f *testing.F) {
	f.Add([]byte("\x81\x02hi\x82\xff\xff\xff\xff\xff\xff\xff\xff\xffmask"))
	f.Fuzz(func(t *testing.T, frames []byte) {
		var relayed bytes.Buffer
		_ = copyFrames(&relayed, bytes.NewReader(frames), func(int) {})
		if !bytes.HasPrefix(frames, relayed.Bytes()) || len(frames)-relayed.Len() >= 10 {
			t.Errorf("relayed %q", relayed.Bytes())
		}
	})
}
