// Package adaptive lowers the rate of a limit while the site is saturated.
package adaptive

import "time"

const (
	minScale        = 0.25
	decreaseFactor  = 0.85 // per saturated second
	initialIncrease = 0.05
	// settlingTime is how long a change takes to show in the site's load.
	settlingTime        = 3 * time.Second
	maxIncreaseInterval = 30 * time.Second
)

// Controller computes the scale of one limit's rate. The scale decreases multiplicatively while
// the site is saturated. After an unsaturated interval it increases, in steps that double. A step
// that causes saturation is reverted, and doubles the interval. Under a steady overload the rate
// therefore stays just below capacity, except for one probe every maxIncreaseInterval.
// It is not safe for concurrent use.
type Controller struct {
	scale            float64
	lastIncrease     float64 // zero once it is reverted, or the scale is 1
	increaseInterval time.Duration

	wasSaturated    bool // in the previous second
	lastSaturatedAt time.Time
	settledAt       time.Time
}

// NewController returns a Controller with a scale of 1.
func NewController() *Controller { return &Controller{scale: 1, increaseInterval: settlingTime} }

// Scale returns the fraction of the configured rate to admit, from minScale to 1.
func (c *Controller) Scale() float64 { return c.scale }

// UpdateScale takes one second's measurement.
func (c *Controller) UpdateScale(now time.Time, saturated bool) {
	switch {
	case saturated && c.lastIncrease > 0:
		c.scale, c.lastIncrease, c.settledAt = c.scale-c.lastIncrease, 0, now.Add(settlingTime)
		c.increaseInterval = min(2*c.increaseInterval, maxIncreaseInterval)
	case now.Before(c.settledAt):
	case saturated && c.wasSaturated:
		c.scale = max(minScale, c.scale*decreaseFactor)
	case saturated: // a single second is only a burst
	case c.scale == 1:
		c.lastIncrease, c.increaseInterval = 0, settlingTime
	case now.Sub(c.lastSaturatedAt) > c.increaseInterval:
		increased := min(1, c.scale+max(initialIncrease, 2*c.lastIncrease))
		c.scale, c.lastIncrease, c.settledAt = increased, increased-c.scale, now.Add(settlingTime)
	}
	if c.wasSaturated = saturated; saturated {
		c.lastSaturatedAt = now
	}
}
