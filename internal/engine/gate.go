package engine

import (
	"errors"
	"time"

	"github.com/dynamooutbox/dynamo-outbox/internal/backoff"
	"github.com/dynamooutbox/dynamo-outbox/internal/event"
)

// maxStrikes is how many rounds of calls may fail in a row before the run
// gives up on a destination: about half a second of retries.
const maxStrikes = 6

var pauseBackoff = backoff.Policy{First: 20 * time.Millisecond, Max: time.Second}

// A gate paces the calls to one destination. Like TCP, it halves the calls in
// flight on trouble and adds one back each round, so it settles near a quota.
type gate struct {
	ceiling, limit float64
	inFlight       int

	// Calls are numbered as they start. Those up to lastCut were already in
	// flight at the last cut, so their failures are old news.
	calls, lastCut int
	strikes        int
	resume         time.Time
	down           error
}

func newGate(ceiling float64) gate { return gate{ceiling: ceiling, limit: ceiling} }

func (g *gate) open(now time.Time) bool {
	return g.down == nil && g.inFlight < int(g.limit) && !now.Before(g.resume)
}

// enter counts a call as started and returns its number.
func (g *gate) enter() int {
	g.inFlight++
	g.calls++
	return g.calls
}

// leave counts a call as ended, with the error that failed all or part of it.
func (g *gate) leave(call int, err error, now time.Time) {
	g.inFlight--
	if _, partly := errors.AsType[*event.Leftover](err); partly {
		g.strikes = 0
		g.cut(call)
		return
	}
	if err == nil {
		g.strikes = 0
		g.limit = min(g.limit+1/g.limit, g.ceiling)
		return
	}
	if !g.cut(call) {
		return
	}
	if g.strikes++; g.strikes >= maxStrikes {
		g.down = err
	}
	// One failure among many calls calls for fewer of them, not for a pause.
	if g.strikes > 1 {
		g.resume = now.Add(pauseBackoff.Delay(g.strikes - 1))
	}
}

// cut halves the limit, once for each round of calls, and reports whether it did.
func (g *gate) cut(call int) bool {
	if call <= g.lastCut {
		return false
	}
	g.lastCut = g.calls
	g.limit = max(min(g.limit, float64(g.inFlight+2))/2, 1)
	return true
}

// missed reports whether a call that ended on err failed for any of a key's events from..to.
func missed(err error, key string, from, to int64) bool {
	left, partly := errors.AsType[*event.Leftover](err)
	for seq := from; partly && seq <= to; seq++ {
		if left.Refs[event.Ref{Key: key, Seq: seq}] {
			return true
		}
	}
	return err != nil && !partly
}

// A queue collects work until a batch is worth a call.
type queue[T any] struct {
	items []T
	since time.Time // when it last stopped being empty, or gave a batch
}

func (q *queue[T]) push(item T, now time.Time) {
	if len(q.items) == 0 {
		q.since = now
	}
	q.items = append(q.items, item)
}

func (q *queue[T]) take(n int, now time.Time) []T {
	n = min(n, len(q.items))
	batch := append([]T(nil), q.items[:n]...)
	clear(q.items[:n])
	q.items, q.since = q.items[n:], now
	return batch
}
