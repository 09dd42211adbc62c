package meter

import "math"

// Both buckets keep a debt that drains at a constant rate. A token bucket admits a
// request immediately; a leaky bucket delays it until the preceding debt has drained.
// Either is empty one fill time after its last charge, whatever its debt.

func (m *Meter) getFillTime() float64 { return m.Limit * float64(m.Period) / m.Rate }

// getDebt returns the debt at the time now, in the unit of Usage.Amount.
func (m *Meter) getDebt(u *Usage, now int64) float64 {
	drained := float64(max(now-u.At, 0)) * m.Rate
	if drained >= u.Amount || drained >= m.Limit*float64(m.Period) {
		return 0
	}
	return u.Amount - drained
}

func (m *Meter) addToBucket(u *Usage, entry Entry) {
	amount := entry.Amount * float64(m.Period)
	switch {
	case amount >= 0 && (entry.At >= u.At || u.Amount == 0):
		u.Amount, u.At = m.getDebt(u, entry.At)+amount, entry.At
	case amount >= 0:
		u.Amount += amount
	case m.isRefundable(u, entry):
		u.Amount = max(u.Amount+amount, 0)
	}
}

func (m *Meter) isRefundable(u *Usage, entry Entry) bool {
	if m.Algorithm == LeakyBucket {
		// Only the last queue slot can be refunded: any other would be assigned twice.
		// entry.At is the end of the slot, up to rounding.
		return m.getDrainEndTime(u, 0) <= entry.At+1
	}
	return float64(u.At-entry.At) < m.getFillTime()
}

func (m *Meter) getDrainEndTime(u *Usage, level float64) int64 {
	return u.At + int64(math.Ceil((u.Amount-level*float64(m.Period))/m.Rate))
}

func (m *Meter) getBucketTimeAtLevel(u *Usage, level float64) int64 {
	debt := min(u.Amount-level*float64(m.Period), m.Limit*float64(m.Period))
	return u.At + int64(math.Ceil(debt/m.Rate))
}

// GetDrainTime returns how long a bucket takes to drain an amount.
func (m *Meter) GetDrainTime(amount float64) int64 {
	return int64(math.Ceil(amount * float64(m.Period) / m.Rate))
}
