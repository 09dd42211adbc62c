package fairqueue

import (
	"container/heap"
)

// maxCompared bounds the search for the heaviest account.
const maxCompared = 1024

// rankNode is an account's position among those that wait in one class.
type rankNode struct {
	account      *account
	waitingCount int
	sequence     uint64   // of its first waiting request; breaks ties
	heap         *ranking // nil unless it waits
	index        int

	tickets linkedList[Ticket] // a client's waiting requests, oldest first
	clients ranking            // a network's waiting clients
}

func (n *rankNode) updatePosition() {
	if n.heap != nil {
		heap.Fix(n.heap, n.index)
	}
}

// ranking is a heap of the accounts that wait, with the least weight first.
type ranking []*rankNode

func (r *ranking) addWaiter(n *rankNode, sequence uint64) {
	if n.waitingCount++; n.waitingCount == 1 {
		n.sequence = sequence
		heap.Push(r, n)
	}
}

func (r *ranking) removeWaiter(n *rankNode) {
	if n.waitingCount--; n.waitingCount == 0 {
		heap.Remove(r, n.index)
	}
}

// findHeaviest searches the end of the heap, where the heavy accounts are. In a tie it returns the latest.
func (r *ranking) findHeaviest(weightPerRequest float64) (heaviest *rankNode) {
	maxLoad := -1.0
	for _, n := range (*r)[max(0, len(*r)-maxCompared):] {
		load := n.account.weight + weightPerRequest*float64(n.waitingCount)
		if load > maxLoad || load == maxLoad && n.sequence > heaviest.sequence {
			heaviest, maxLoad = n, load
		}
	}
	return heaviest
}

func (r *ranking) Len() int { return len(*r) }

func (r *ranking) Less(i, j int) bool {
	a, b := (*r)[i], (*r)[j]
	return a.account.weight < b.account.weight || a.account.weight == b.account.weight && a.sequence < b.sequence
}

func (r *ranking) Swap(i, j int) {
	nodes := *r
	nodes[i], nodes[j] = nodes[j], nodes[i]
	nodes[i].index, nodes[j].index = i, j
}

func (r *ranking) Push(item any) { //nolint:forbidigo // heap.Interface
	n := item.(*rankNode)
	n.heap, n.index = r, len(*r)
	*r = append(*r, n)
}

func (r *ranking) Pop() any { //nolint:forbidigo // heap.Interface
	last := len(*r) - 1
	n := (*r)[last]
	n.heap, (*r)[last], *r = nil, nil, (*r)[:last]
	return n
}
