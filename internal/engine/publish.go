package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/dynamooutbox/dynamo-outbox/internal/backoff"
	"github.com/dynamooutbox/dynamo-outbox/internal/event"
)

const (
	// maxFailures is how many events a run records as failed on a route that
	// accepts nothing. That shows the cause; the rest stay as they are.
	maxFailures = 100
	// maxLogged is how many published events a run logs at Info; the rest go at Debug.
	maxLogged = 20
	// maxLags is how many values CloudWatch takes for a metric in one line.
	maxLags = 100
)

// A route is one destination of the topic port, with the events that wait for it.
type route struct {
	name  string
	gate  gate
	ready queue[*entry]
	// A rejected batch does not say which message was at fault, so each goes again alone.
	alone queue[*entry]
	// suspects were rejected alone. Their fault or the route's? That shows if
	// the route accepts another message and then rejects them again.
	suspects     []*entry
	lastAccepted int // the latest call that had a message accepted
	failures     int // recorded since then
}

// An entry is a lane's event on its way to the topic.
type entry struct {
	lane    *lane
	message *event.Message // made when a batch is packed, since it can be far larger than the item
	// rejected is the first call that can show the route at work after it first
	// rejected the entry, and onTrial says that one did before the latest try.
	rejected int
	onTrial  bool
	err      error
}

func (r *run) queuePublish(l *lane, now time.Time) {
	name := r.Topic.Route(l.inHand().Type)
	if name == "" {
		r.block(l, time.Time{})
		return
	}
	i := slices.IndexFunc(r.routes, func(rt *route) bool { return rt.name == name })
	if i < 0 {
		i, r.routes = len(r.routes), append(r.routes, &route{name: name, gate: newGate(maxPublishes)})
	}
	r.routes[i].ready.push(&entry{lane: l}, now)
}

// dispatchPublishes reports whether it moved any lane on without a call.
func (r *run) dispatchPublishes() (moved bool) {
	for i := 0; i < len(r.routes); i++ {
		rt := r.routes[i]
		if r.stopped || rt.gate.down != nil {
			moved = r.flush(rt) || moved
			continue
		}
		for batchReady(r, &rt.gate, &rt.alone, 1) {
			moved = r.pack(rt, &rt.alone, 1) || moved
		}
		for batchReady(r, &rt.gate, &rt.ready, MaxPublish) {
			moved = r.pack(rt, &rt.ready, MaxPublish) || moved
		}
		idle := rt.gate.inFlight+r.reads.gate.inFlight+len(rt.ready.items)+len(rt.alone.items) == 0
		if len(rt.suspects) > 0 && (idle || len(rt.suspects) >= maxFailures) {
			r.acquit(rt)
			moved = true
		}
	}
	return moved
}

// pack sends up to n entries of q in one call. It reports whether it turned any away.
func (r *run) pack(rt *route, q *queue[*entry], n int) (moved bool) {
	var batch []*entry
	size := 0
	for len(q.items) > 0 && len(batch) < n {
		en, now := q.items[0], r.now()
		if !r.prepare(en, now) {
			q.take(1, now)
			moved = true
			continue
		}
		if size += en.message.Size(); size > event.MaxMessageBytes {
			break
		}
		batch = append(batch, q.take(1, now)...)
	}
	if len(batch) > 0 {
		r.publish(rt, batch)
	}
	return moved
}

// prepare makes an entry's message, or else sends its lane another way.
func (r *run) prepare(en *entry, now time.Time) bool {
	l, e := en.lane, en.lane.inHand()
	if stale(l.readAt, now) || expired(&e.State, now) {
		r.advance(l)
		return false
	}
	if en.message == nil {
		var err error
		if en.message, err = e.Message(); err != nil {
			r.record(l, event.Change{Status: event.Parked, Cause: err.Error()})
			return false
		}
	}
	return true
}

func (r *run) publish(rt *route, batch []*entry) {
	messages := make([]*event.Message, len(batch))
	for i, en := range batch {
		messages[i], en.message = en.message, nil
		en.onTrial = en.rejected > 0 && rt.lastAccepted >= en.rejected
	}
	r.sending += len(batch)
	call, started := rt.gate.enter(), r.now()
	r.call(r.workTimeout(), func(ctx context.Context) func() {
		results := r.Topic.Publish(ctx, rt.name, messages)
		return func() {
			now := r.now()
			r.sending -= len(batch)
			witness := call
			if !rt.judge(call, results, now) {
				// Calls still in flight may have been accepted just before the route broke.
				witness = rt.gate.calls + 1
			}
			for i, en := range batch {
				en.lane.busy += now.Sub(started)
				if en.err = results[i].Err; en.err == nil {
					r.accepted(en.lane, results[i].MessageID, started, now)
				} else {
					r.refused(rt, en, witness, len(batch) == 1)
				}
			}
			rt.retrySuspects(now)
		}
	})
}

// judge tells the route's gate how a call went, and reports whether it had a message accepted.
func (rt *route) judge(call int, results []Result, now time.Time) bool {
	var trouble error
	accepted, throttled := false, false
	for _, res := range results {
		accepted = accepted || res.Err == nil
		throttled = throttled || errors.Is(res.Err, ErrThrottled)
		if res.Err != nil && !errors.Is(res.Err, ErrRejected) {
			trouble = res.Err
		}
	}
	if accepted {
		rt.lastAccepted, rt.failures, trouble = max(rt.lastAccepted, call), 0, nil
	}
	rt.gate.leave(call, trouble, now)
	if throttled {
		rt.gate.cut(call)
	}
	if errors.Is(trouble, ErrUnusable) {
		rt.gate.down = trouble
	}
	return accepted
}

func (r *run) accepted(l *lane, messageID string, started, now time.Time) {
	e := l.inHand()
	level := slog.LevelDebug
	if r.report.Published++; r.report.Published <= maxLogged && !r.Optional {
		level = slog.LevelInfo
	}
	r.logEvent(level, "published", e)
	if !e.CreatedAt.IsZero() {
		r.report.sample(max(now.Sub(e.CreatedAt), 0))
	}
	// Marking comes after publishing: a crash between the two repeats the
	// event, where the other order would lose it.
	r.queueMark(l, event.Mark{Event: e, At: now, MessageID: messageID})
	l.prove(e.Seq, started)
	l.tries = 0
	r.advance(l)
}

// sample keeps the longest lag first, and after it an even spread of the rest.
func (rep *Report) sample(lag time.Duration) {
	if len(rep.Lags) > 0 && lag > rep.Lags[0] {
		rep.Lags[0], lag = lag, rep.Lags[0]
	}
	if len(rep.Lags) < maxLags {
		rep.Lags = append(rep.Lags, lag)
	} else if i := backoff.Rand.IntN(rep.Published); i > 0 && i < maxLags {
		rep.Lags[i] = lag
	}
}

func (r *run) refused(rt *route, en *entry, witness int, wasAlone bool) {
	switch {
	case errors.Is(en.err, ErrRejected):
		en.rejected = cmp.Or(en.rejected, witness)
		switch {
		case en.onTrial && wasAlone:
			r.record(en.lane, event.Change{Status: event.Parked, Cause: en.err.Error()})
		case wasAlone:
			rt.suspects = append(rt.suspects, en)
		default:
			rt.alone.push(en, r.now())
		}
		return
	case errors.Is(en.err, ErrThrottled):
		// The gate slows down, and goes down if nothing gets through.
	default:
		if en.lane.tries++; en.lane.tries >= maxTries {
			r.fail(rt, en)
			return
		}
	}
	// At the front, a few events probe a failing route, not the whole backlog.
	rt.ready.push(en, r.now())
	last := len(rt.ready.items) - 1
	copy(rt.ready.items[1:], rt.ready.items[:last])
	rt.ready.items[0] = en
}

// retrySuspects sends suspects again once the route has taken another message.
// Parking them now would blame them for a route that has just been repaired.
func (rt *route) retrySuspects(now time.Time) {
	rt.suspects = slices.DeleteFunc(rt.suspects, func(en *entry) bool {
		if rt.lastAccepted < en.rejected {
			return false
		}
		rt.alone.push(en, now)
		return true
	})
}

// acquit records the suspects as failed, for want of proof that the route works.
func (r *run) acquit(rt *route) {
	for _, en := range rt.suspects {
		r.fail(rt, en)
	}
	rt.suspects = nil
}

func (r *run) fail(rt *route, en *entry) {
	if rt.failures >= maxFailures {
		r.shelve(en.lane)
		return
	}
	if rt.failures++; rt.failures == maxFailures && rt.gate.down == nil {
		rt.gate.down = en.err
	}
	attempts := int(min(en.lane.inHand().Attempts, 100))
	r.record(en.lane, event.Change{
		Status: event.Failed, Cause: en.err.Error(), DueAt: r.now().Add(failedBackoff.Delay(attempts + 1)),
	})
}

// flush empties a route that will get no more calls, and reports whether it held anything.
func (r *run) flush(rt *route) bool {
	if rt.gate.down != nil {
		r.noteDown(rt)
	}
	waiting := slices.Concat(rt.suspects, rt.alone.items, rt.ready.items)
	rt.suspects, rt.alone.items, rt.ready.items = nil, nil, nil
	for _, en := range waiting {
		if rt.gate.down != nil && !r.sweeping && en.err == nil {
			en.err = rt.gate.down
		}
		if en.err != nil && !stale(en.lane.readAt, r.now()) {
			r.fail(rt, en)
		} else {
			r.shelve(en.lane)
		}
	}
	return len(waiting) > 0
}

// noteDown stops the run once every route is down: reading on would find nothing to do.
func (r *run) noteDown(rt *route) {
	if r.err == nil {
		r.err = rt.gate.down
		r.log.Error("topic is down", "topic", rt.name, "error", rt.gate.down)
	}
	up := slices.ContainsFunc(r.routes, func(other *route) bool { return other.gate.down == nil })
	if !up && len(r.routes) == r.Topic.Routes() {
		r.stop(nil)
	}
}

// shelve ends a lane whose event will not be sent in this run.
func (r *run) shelve(l *lane) {
	if r.stopped {
		r.abandon(l)
	} else {
		// Other routes may work, and retrying the stream shard would hold them back.
		r.block(l, time.Time{})
	}
}
