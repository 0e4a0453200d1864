package main

import (
	"cmp"
	"math/rand/v2"

	"github.com/dynamooutbox/dynamo-outbox/bench/internal/cloud"
	"github.com/dynamooutbox/dynamo-outbox/bench/internal/payload"
)

// load is the work of one run.
type load struct {
	label     string
	events    int
	size      int    // of an event's data; 700 bytes if 0
	raw       bool   // stored uncompressed, as data that does not compress would be
	spread    spread // two events a key if nil
	published int    // events that are already settled, besides each key's history
	repeat    int    // multiplies the number of runs, for loads too short to time well
	slow      bool   // events go one after another, so a few make a warm-up

	// With a job, the events are not in the table at the start: producers commit them.
	job *payload.Job

	shuffled bool
	faults   cloud.Faults
}

// spread gives the i-th of n events its key.
type spread func(i, n int, r *rand.Rand) int

func pairs(i, _ int, _ *rand.Rand) int        { return i / 2 }
func distinctKeys(i, _ int, _ *rand.Rand) int { return i }

// skewed gives the k-th key about 1/k of the first one's events.
func skewed(_, n int, r *rand.Rand) int { return int(rand.NewZipf(r, 1.01, 1, uint64(n/2)).Uint64()) }

func keyCount(keys int) spread { return func(i, _ int, _ *rand.Rand) int { return i % keys } }

// scaled also fills in the defaults.
func (l load) scaled(by float64) load {
	l.events = max(min(l.events, 1), int(float64(l.events)*by))
	l.published = int(float64(l.published) * by)
	l.size = cmp.Or(l.size, 700)
	if l.spread == nil {
		l.spread = pairs
	}
	return l
}

// warmUp is enough of l to open the connections and grow the heap.
func (l load) warmUp(serial bool) load {
	if serial || l.slow {
		l.events = min(l.events, 64)
	}
	l.events, l.published, l.faults = min(l.events, 10_000, 200<<20/l.size), 0, cloud.Faults{}
	return l
}
