package fairshare

import "time"

// Owner is the connection or request that holds a Claim. Its methods are called with the pool
// locked and the claim open, so they must not wait for I/O or call the pool.
type Owner interface {
	// Evict makes the owner fail and close its claim soon.
	Evict()
	// IsExpendable reports whether the owner should be evicted before others, as an idle connection should.
	IsExpendable(now time.Time) bool
}

// Claim is the amount of a Pool that one Owner uses. After Open it is safe for concurrent use, and
// must not be copied. The methods of a claim that is closed or was never opened do nothing.
type Claim struct {
	pool *Pool

	// The remaining fields are guarded by pool.mu.
	owner             Owner
	client            Client
	amount            int64
	isOpen, isEvicted bool
	older, newer      *Claim
}

// Open adds the claim to pool, and calls Add(amount). A claim with a nil owner is never evicted.
func (c *Claim) Open(pool *Pool, client Client, owner Owner, amount int64) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	*c = Claim{pool: pool, owner: owner, client: client, isOpen: true, older: pool.newest}
	if c.older != nil {
		c.older.newer = c
	}
	pool.newest = c
	c.addAndEvict(amount)
}

// lockIfOpen locks the pool and returns true, unless the claim is closed.
func (c *Claim) lockIfOpen() bool {
	if c.pool == nil {
		return false
	}
	if c.pool.mu.Lock(); c.isOpen {
		return true
	}
	c.pool.mu.Unlock()
	return false
}

// Add changes the amount by delta, and evicts claims if that exceeds the capacity. It returns false if
// this claim is evicted or too little could be evicted. delta is added in either case.
func (c *Claim) Add(delta int64) bool {
	if !c.lockIfOpen() {
		return false
	}
	defer c.pool.mu.Unlock()
	c.addAndEvict(delta)
	return !c.isEvicted && c.pool.getLiveAmount() <= c.pool.stats.Capacity
}

// TryAdd adds delta only if the pool's usage stays at or below limit. It evicts nothing.
func (c *Claim) TryAdd(delta, limit int64) bool {
	if !c.lockIfOpen() {
		return false
	}
	defer c.pool.mu.Unlock()
	if c.isEvicted || c.pool.stats.Used+delta > limit {
		return false
	}
	c.addAmount(delta)
	return true
}

func (c *Claim) addAndEvict(delta int64) {
	if c.addAmount(delta); delta > 0 {
		c.pool.evictClaims(c.pool.stats.Capacity)
	}
}

func (c *Claim) addAmount(delta int64) {
	c.amount += delta
	c.pool.stats.Used += delta
	if c.isEvicted {
		c.pool.evictedAmount += delta
	}
}

// SetClient attributes the claim to client.
func (c *Claim) SetClient(client Client) {
	if c.lockIfOpen() {
		c.client = client
		c.pool.mu.Unlock()
	}
}

// IsEvicted reports whether the claim is open and has been evicted.
func (c *Claim) IsEvicted() bool {
	if !c.lockIfOpen() {
		return false
	}
	defer c.pool.mu.Unlock()
	return c.isEvicted
}

// Close releases the whole amount. The owner is not called after Close returns.
func (c *Claim) Close() {
	if !c.lockIfOpen() {
		return
	}
	defer c.pool.mu.Unlock()
	c.addAmount(-c.amount)
	if c.older != nil {
		c.older.newer = c.newer
	}
	if c.newer != nil {
		c.newer.older = c.older
	} else {
		c.pool.newest = c.older
	}
	c.isOpen, c.owner, c.older, c.newer = false, nil, nil, nil
}
