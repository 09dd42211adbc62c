package fairshare

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

const (
	// clientWeight is the weight of a client's usage, relative to that of a trusted proxy.
	clientWeight = 16
	// A network with more than 1/dominantDivisor of the usage is evicted before the expendable claims of others.
	dominantDivisor = 8
)

// evictionClass orders candidates before their usage does. The highest is evicted first.
type evictionClass int

const (
	classActive evictionClass = iota
	classExpendable
	classDominant
)

// candidate is a claim that can be evicted.
type candidate struct {
	claim *Claim
	age   int // the number of newer claims
	class evictionClass
	// usage is the weighted usage of the claim's client, and later of its network, that
	// remains when the claim's turn comes.
	usage int64
}

func (c *Claim) getWeightedAmount() int64 {
	if c.client.IsProxy {
		return c.amount
	}
	return c.amount * clientWeight
}

// rankClaims returns the evictable claims from newest on, in eviction order. Sorting by remaining usage
// gives the same order as repeatedly evicting from the heaviest client of the heaviest network. A client
// loses its expendable claims first, then its oldest.
func rankClaims(newest *Claim, now time.Time) (candidates []candidate, heaviestClient string) {
	var totalUsage int64
	clientUsage, networkUsage := map[Client]int64{}, map[netip.Prefix]int64{}
	for claim := newest; claim != nil; claim = claim.older {
		if claim.isEvicted {
			continue
		}
		totalUsage += claim.amount * clientWeight
		if claim.owner == nil {
			clientUsage[claim.client] += claim.getWeightedAmount()
			networkUsage[claim.client.getNetwork()] += claim.getWeightedAmount()
			continue
		}
		next := candidate{claim: claim, age: len(candidates)}
		if claim.owner.IsExpendable(now) {
			next.class = classExpendable
		}
		candidates = append(candidates, next)
	}
	for _, class := range []evictionClass{classActive, classExpendable} {
		for i := range candidates {
			if c := &candidates[i]; c.class == class {
				c.usage = clientUsage[c.claim.client] + c.claim.getWeightedAmount()
				clientUsage[c.claim.client] = c.usage
			}
		}
	}

	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.usage, b.usage), a.age-b.age) })
	for i := range candidates {
		c, network := &candidates[i], candidates[i].claim.client.getNetwork()
		c.usage = networkUsage[network] + c.claim.getWeightedAmount()
		networkUsage[network] = c.usage
		if c.usage > totalUsage/dominantDivisor {
			c.class = classDominant
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.class, a.class), cmp.Compare(b.usage, a.usage), b.age-a.age)
	})
	return candidates, formatHeaviestClient(clientUsage, networkUsage)
}

// formatHeaviestClient names the heaviest network, or its heaviest client if that has half of its usage.
func formatHeaviestClient(clientUsage map[Client]int64, networkUsage map[netip.Prefix]int64) string {
	var heaviest Client
	var maxNetworkUsage, maxClientUsage int64
	for client, usage := range clientUsage {
		if total := networkUsage[client.getNetwork()]; total > maxNetworkUsage || total == maxNetworkUsage && usage > maxClientUsage {
			heaviest, maxNetworkUsage, maxClientUsage = client, total, usage
		}
	}
	if 2*maxClientUsage < maxNetworkUsage {
		return heaviest.getNetwork().String()
	}
	return heaviest.String()
}
