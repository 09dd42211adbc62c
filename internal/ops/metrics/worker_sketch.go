package metrics

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"time"
)

const (
	workerSketchSets = 32
	workerSketchWays = 8
	// A workerRanking keeps openBucketSize names for the current time bucket, and closedBucketSize for each earlier one.
	openBucketSize   = 1024
	closedBucketSize = 256
)

// hashSeed is random, so that a client cannot choose names that share a set.
var hashSeed = maphash.MakeSeed()

// workerUsage is what the requests with one name have used.
type workerUsage struct {
	requestCount uint64
	workerTime   time.Duration
}

func (u *workerUsage) add(other workerUsage) {
	u.requestCount += other.requestCount
	u.workerTime += other.workerTime
}

// A workerSketch finds the names with the most worker time in one second. Each set is a weighted Misra-Gries
// summary, so a name loses at most 1/(workerSketchWays+1) of its set's time: about 1/288 of the total.
type workerSketch struct {
	sets         [workerSketchSets]workerSketchSet
	names        []byte // maxNameBytes for each entry
	maxNameBytes int
}

type workerSketchSet struct {
	hashes      [workerSketchWays]uint64
	weights     [workerSketchWays]time.Duration // zero marks an entry that may be replaced
	usages      [workerSketchWays]workerUsage   // since the entry was inserted
	nameLengths [workerSketchWays]uint16
}

func newWorkerSketch(maxNameBytes int) *workerSketch {
	return &workerSketch{names: make([]byte, workerSketchSets*workerSketchWays*maxNameBytes), maxNameBytes: maxNameBytes}
}

func (s *workerSketch) getNameBuffer(setIndex, way int) []byte {
	return s.names[(setIndex*workerSketchWays+way)*s.maxNameBytes:][:s.maxNameBytes]
}

// recordRequest adds a positive workerTime to name, which is truncated to maxNameBytes.
func (s *workerSketch) recordRequest(name []byte, workerTime time.Duration) {
	name = name[:min(len(name), s.maxNameBytes)]
	hash := maphash.Bytes(hashSeed, name)
	setIndex := int(hash % workerSketchSets)
	set := &s.sets[setIndex]
	way, weight := slices.Index(set.hashes[:], hash), workerTime
	if way < 0 {
		way = set.findLightestWay()
		decrement := min(set.weights[way], weight)
		for i := range set.weights {
			set.weights[i] -= decrement
		}
		if weight -= decrement; set.weights[way] > 0 {
			return
		}
		set.hashes[way], set.usages[way] = hash, workerUsage{}
		set.nameLengths[way] = uint16(copy(s.getNameBuffer(setIndex, way), name))
	}
	set.weights[way] += weight
	set.usages[way].add(workerUsage{1, workerTime})
}

func (set *workerSketchSet) findLightestWay() (lightest int) {
	for way, weight := range set.weights {
		if weight < set.weights[lightest] {
			lightest = way
		}
	}
	return lightest
}

// A workerRanking sums the sketches of the last minute, in time buckets.
type workerRanking [rankingBuckets]usageByName

type usageByName map[string]workerUsage

type namedUsage struct {
	name string
	workerUsage
}

// moveInto adds the sketch's usage to bucket, and empties the sketch.
func (s *workerSketch) moveInto(bucket usageByName) {
	for setIndex := range s.sets {
		set := &s.sets[setIndex]
		for way, usage := range set.usages {
			if usage.requestCount > 0 {
				bucket.addUsage(string(s.getNameBuffer(setIndex, way)[:set.nameLengths[way]]), usage)
			}
		}
		*set = workerSketchSet{}
	}
}

func (u usageByName) addUsage(name string, usage workerUsage) {
	usage.add(u[name])
	u[name] = usage
}

// retainHeaviest removes the names beyond maxCount.
func (u usageByName) retainHeaviest(maxCount int) {
	if len(u) > maxCount {
		for _, entry := range u.sortByWorkerTime()[maxCount:] {
			delete(u, entry.name)
		}
	}
}

func (u usageByName) sortByWorkerTime() []namedUsage {
	sorted := make([]namedUsage, 0, len(u))
	for name, usage := range u {
		sorted = append(sorted, namedUsage{name, usage})
	}
	slices.SortFunc(sorted, func(a, b namedUsage) int {
		if a.workerTime != b.workerTime {
			return cmp.Compare(b.workerTime, a.workerTime)
		}
		return cmp.Compare(a.name, b.name)
	})
	return sorted
}

// openBucket empties the bucket at index, and shrinks the previous one.
func (r *workerRanking) openBucket(index int) {
	previous := &r[(index+rankingBuckets-1)%rankingBuckets]
	previous.retainHeaviest(closedBucketSize)
	*previous, r[index] = maps.Collect(maps.All(*previous)), usageByName{} // a map does not release deleted slots
}

func (r *workerRanking) sumBuckets() usageByName {
	total := usageByName{}
	for _, bucket := range r {
		for name, usage := range bucket {
			total.addUsage(name, usage)
		}
	}
	return total
}
