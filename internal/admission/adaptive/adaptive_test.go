package adaptive

import (
	"testing"
	"time"
)

// The site saturates, after a lag, whenever the scale is above its capacity.
func TestControllerSettlesUnderASteadyOverload(t *testing.T) {
	for lag := range 3 {
		for _, capacity := range []float64{0.3, 0.5, 0.72, 0.97} {
			controller, now, history := NewController(), time.Now(), []float64{1, 1, 1}
			saturatedSeconds, lowest, highest := 0, 1.0, 0.0
			for second := range 1200 {
				saturated := history[len(history)-1-lag] > capacity
				controller.UpdateScale(now.Add(time.Duration(second)*time.Second), saturated)
				history = append(history, controller.scale)
				if second >= 600 {
					lowest, highest = min(lowest, controller.scale), max(highest, controller.scale)
					if saturated {
						saturatedSeconds++
					}
				}
			}
			if lowest < capacity-0.1 || highest > capacity+0.1 || saturatedSeconds > 60 {
				t.Errorf("capacity %v, lag %d: the scale oscillates from %.2f to %.2f, saturated for %d s of 600", capacity, lag, lowest, highest, saturatedSeconds)
			}
		}
	}
}

func TestCPUSaturation(t *testing.T) {
	before := parseCPUTimes("cpu  100 0 100 100 0 0 0 0 0 0\ncpu0 1")
	for text, expected := range map[string]bool{
		"cpu  180 0 118 102 0 0 0 0 0 0": true, "cpu  150 0 110 140 0 0 0 0 0 0": false, "cpu  110 90 100 100 0 0 0 0 0 0": false, "other": false,
	} {
		if actual := parseCPUTimes(text).isSaturatedSince(before); actual != expected {
			t.Errorf("%q: actual %v", text, actual)
		}
	}
}
