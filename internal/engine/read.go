package engine

import (
	"context"
	"time"

	"github.com/dynamooutbox/dynamo-outbox/internal/backoff"
	"github.com/dynamooutbox/dynamo-outbox/internal/event"
)

// readBytes is the size of reply to aim for, once event sizes are known.
const readBytes = 2 << 20

// reads holds the lanes that need to learn something from the table.
type reads struct {
	gate, seeks gate

	toRead    queue[*lane]
	toConfirm queue[*lane]
	toSeek    queue[*lane]
	// midway are reads of lanes that have begun. They go first, so that a long
	// key does not wait behind the whole backlog at every read.
	midway queue[*lane]

	eventWeight int // of recent events: quick to rise and slow to fall
}

func (q *reads) weigh(e *event.Event) {
	q.eventWeight = max((q.eventWeight+weight(e))/2, (15*q.eventWeight+weight(e))/16)
}

// batchSize is how many events one read may ask for.
func (q *reads) batchSize() int64 {
	return int64(min(max(readBytes/max(q.eventWeight, 1), 4), MaxGet))
}

// span shares the room for held events among the keys, since it is the number
// of keys in hand that fills the topic's batches.
func (r *run) span() int64 {
	share := int64(maxHeldEvents / max(len(r.lanes), 1))
	return min(max(share, 4), r.reads.batchSize()-1, MaxGet/2)
}

func (r *run) queueRead(l *lane, now time.Time) {
	switch l.step.action {
	case confirm:
		r.reads.toConfirm.push(l, now)
	case seek:
		r.reads.toSeek.push(l, now)
	default:
		r.release(l)
		if l.readAt.IsZero() {
			r.reads.toRead.push(l, now)
		} else {
			r.reads.midway.push(l, now)
		}
	}
}

func (r *run) dispatchReads() {
	q := &r.reads
	if r.stopped {
		for _, waiting := range []*queue[*lane]{&q.midway, &q.toRead, &q.toConfirm, &q.toSeek} {
			for _, l := range waiting.take(len(waiting.items), time.Time{}) {
				r.abandon(l)
			}
		}
		return
	}
	for batchReady(r, &q.seeks, &q.toSeek, 1) {
		r.seek(q.toSeek.take(1, r.now())[0])
	}
	for batchReady(r, &q.gate, &q.toConfirm, MaxGet) {
		r.confirm(q.toConfirm.take(MaxGet, r.now()))
	}
	for r.heldEvents < maxHeldEvents && r.heldBytes < maxHeldBytes && r.startRead() {
	}
}

// startRead starts the next read if it is due, and reports whether it did.
func (r *run) startRead() bool {
	q := &r.reads
	room, full := q.batchSize(), false
	var counts [2]int
	var since time.Time
	for i, waiting := range []*queue[*lane]{&q.midway, &q.toRead} {
		for _, l := range waiting.items {
			// The step may date from before the size of events was known.
			l.step = l.step.within(q.batchSize(), l.at)
			if full = full || l.step.to-l.step.from >= room; full {
				break
			}
			room -= l.step.to - l.step.from + 1
			counts[i]++
			if since.IsZero() || waiting.since.Before(since) {
				since = waiting.since
			}
		}
	}
	due := r.dueAfter(since, linger)
	if full || room == 0 {
		due = time.Time{}
	}
	if counts == [2]int{} || !r.ready(&q.gate, due) {
		return false
	}
	now := r.now()
	r.read(append(q.midway.take(counts[0], now), q.toRead.take(counts[1], now)...))
	return true
}

// within trims a read to n events, keeping the one at seq and its predecessor.
func (s step) within(n, seq int64) step {
	s.from = max(s.from, seq-n+1)
	s.to = min(s.to, s.from+n-1)
	return s
}

func (r *run) read(lanes []*lane) {
	refs := make([]event.Ref, 0, MaxGet)
	for _, l := range lanes {
		l.news = false
		for i := range l.step.to - l.step.from + 1 {
			refs = append(refs, event.Ref{Key: l.key, Seq: l.step.from + i})
		}
	}
	ask(r, &r.reads.gate, lanes, func(ctx context.Context) (map[event.Ref]*event.Event, error) {
		return r.Table.Get(ctx, refs)
	}, r.fill)
}

func (r *run) fill(l *lane, found map[event.Ref]*event.Event, readAt time.Time) {
	window := make([]*event.Event, l.step.to-l.step.from+1)
	for i := range window {
		window[i] = found[event.Ref{Key: l.key, Seq: l.step.from + int64(i)}]
	}
	if e := window[l.at-l.step.from]; e != nil && !e.Status.Settled() {
		r.reads.weigh(e)
	}
	for _, e := range l.fill(l.step.from, window, readAt) {
		// This must be conditional: e may have been discarded just after it was read.
		r.queueUpdate(update{lane: l, event: e, change: event.Change{Status: event.Published}, repair: true})
	}
	for _, e := range window {
		if e != nil {
			r.hold(l, 1, weight(e))
		}
	}
}

func (r *run) confirm(lanes []*lane) {
	refs := make([]event.Ref, len(lanes))
	var pause time.Duration
	for i, l := range lanes {
		refs[i] = event.Ref{Key: l.key, Seq: l.at - 1}
		if l.tries > 0 {
			pause = max(pause, pauseBackoff.Delay(l.tries))
		}
	}
	ask(r, &r.reads.gate, lanes, func(ctx context.Context) (map[event.Ref]bool, error) {
		if err := backoff.Sleep(ctx, pause); err != nil {
			return nil, err
		}
		return r.Table.Gone(ctx, refs)
	}, func(l *lane, gone map[event.Ref]bool, started time.Time) {
		if gone[event.Ref{Key: l.key, Seq: l.at - 1}] {
			// Only TTL removes an event, and only a settled one.
			l.prove(l.at-1, started)
		} else {
			l.tries++ // its transaction is landing: read again
			r.release(l)
		}
	})
}

func (r *run) seek(l *lane) {
	after := event.Ref{Key: l.key, Seq: l.done}
	ask(r, &r.reads.seeks, []*lane{l}, func(ctx context.Context) (int64, error) {
		head, err := r.Table.FirstUnsettled(ctx, after)
		if err != nil {
			// Without the hint the lane walks back; no other key need suffer.
			r.log.Warn("asking the index", "key", after.Key, "error", err)
		}
		return head, nil
	}, func(l *lane, head int64, _ time.Time) {
		if head > l.done && head < l.at {
			l.at, l.reach = head, 0
		}
	})
}

// ask makes one read for some lanes, hands the answer to learn, and moves the lanes on.
func ask[T any](r *run, g *gate, lanes []*lane, do func(context.Context) (T, error), learn func(*lane, T, time.Time)) {
	call, started := g.enter(), r.now()
	r.call(r.workTimeout(), func(ctx context.Context) func() {
		answer, err := do(ctx)
		return func() {
			now := r.now()
			if g.leave(call, err, now); g.down != nil {
				r.stop(g.down)
			}
			if err != nil {
				r.log.Warn("read failed", "error", err)
			}
			for _, l := range lanes {
				if l.follow { // one slow read of a nominated event does not make a key long
					l.busy += now.Sub(started)
				}
				if missed(err, l.key, l.step.from, l.step.to) {
					l.tries++
				} else {
					learn(l, answer, started)
				}
				if l.tries > maxStrikes {
					r.abandon(l)
				} else {
					r.advance(l)
				}
			}
		}
	})
}
