package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dynamooutbox/dynamo-outbox/internal/backoff"
	"github.com/dynamooutbox/dynamo-outbox/internal/event"
)

const (
	segments = 16
	scanners = 4
	// maxRetries bounds what a sweep stays for. The next sweep finds the rest.
	maxRetries = 10_000
	// retrySlack lets retries that fall due close together share their calls.
	retrySlack = 500 * time.Millisecond
)

// Summary is the result of Sweep.
type Summary struct {
	Report
	// Complete says whether the scan reached the end of the index. If not, the
	// three figures after it are only lower bounds.
	Complete bool `json:"complete"`
	// Backlog counts the unsettled events that the scan met, before they were published.
	Backlog       int     `json:"backlog"`
	ParkedBacklog int     `json:"parkedBacklog"`
	OldestAge     float64 `json:"oldestAgeSeconds"`
	// Error is why the sweep left work undone, when a port was the cause.
	Error string `json:"error,omitempty"`
}

// Sweep publishes every event that is due, leaving pending events younger than
// grace to the stream relay. It then stays for retries that fall due within
// interval, when the next sweep begins. Sweeps may overlap. The error is that
// of a scan that failed; the summary is valid with it.
func (e *Engine) Sweep(ctx context.Context, grace, interval time.Duration) (Summary, error) {
	var sum Summary
	leaveAt := e.now().Add(interval)
	if stopAt := e.stopTime(ctx); !stopAt.IsZero() && stopAt.Before(leaveAt) {
		leaveAt = stopAt
	}
	first := e.pass(ctx, &sum.Report, grace)
	sum.Complete, sum.Backlog, sum.ParkedBacklog = first.unread == 0, first.backlog, first.parked
	sum.OldestAge = first.oldest.Round(time.Millisecond).Seconds()

	retries, trouble := first.retries, first.trouble
	for passes := 1; ; passes++ {
		var due []event.Ref
		if due, retries = e.awaitRetries(ctx, retries, leaveAt); len(due) > 0 {
			before := sum.Published
			r := e.sweepRun(ctx, &sum.Report)
			r.work(Feed(due))
			retries = append(retries, r.retries...)
			if trouble == nil || r.err != nil || sum.Published == before {
				trouble = cmp.Or(r.err, trouble)
				continue
			}
		} else if trouble == nil || !e.sleepUntil(ctx, e.now().Add(failedBackoff.Delay(passes)), leaveAt) {
			break
		}
		// The trouble may be over, and what was passed over is only in the index.
		again := e.pass(ctx, &sum.Report, grace)
		retries, trouble = again.retries, again.trouble
	}
	if trouble != nil {
		sum.Error = trouble.Error()
	}
	return sum, first.err
}

func (e *Engine) sweepRun(ctx context.Context, report *Report) *run {
	r := e.newRun(ctx, report)
	r.sweeping = true
	return r
}

// awaitRetries sleeps until some retries are due and returns them, with the
// rest. It returns none if nothing falls due before leaveAt.
func (e *Engine) awaitRetries(ctx context.Context, retries []retry, leaveAt time.Time) ([]event.Ref, []retry) {
	if len(retries) == 0 || !e.now().Before(leaveAt) {
		return nil, nil
	}
	slices.SortFunc(retries, func(a, b retry) int {
		return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Seq, b.Seq))
	})
	if !e.sleepUntil(ctx, retries[0].at.Add(retrySlack), leaveAt) {
		return nil, nil
	}
	var due []event.Ref
	for now := e.now(); len(retries) > 0 && !retries[0].at.After(now); retries = retries[1:] {
		due = append(due, retries[0].Ref)
	}
	return due, retries
}

// sleepUntil reports whether the sweep is still on at the given time.
func (e *Engine) sleepUntil(ctx context.Context, at, leaveAt time.Time) bool {
	return at.Before(leaveAt) && backoff.Sleep(ctx, at.Sub(e.now())) == nil
}

func addRetry(retries []retry, r retry) []retry {
	if len(retries) >= maxRetries {
		return retries
	}
	return append(retries, r)
}

// A pass scans the index once and works on what is due.
type pass struct {
	*Engine
	grace   time.Duration
	hurryAt time.Time // half the time is gone; zero without a deadline
	feed    chan []event.Ref
	stopped chan struct{} // the run takes no more; the scan goes on, to count

	mu              sync.Mutex
	unread          int // segments
	backlog, parked int
	oldest          time.Duration
	retries         []retry
	err             error // of the scan
	trouble         error // of the run
}

func (e *Engine) pass(ctx context.Context, report *Report, grace time.Duration) *pass {
	p := &pass{Engine: e, grace: grace, feed: make(chan []event.Ref), stopped: make(chan struct{}), unread: segments}
	r := e.sweepRun(ctx, report)
	scanCtx := ctx
	if !r.stopAt.IsZero() {
		var cancel context.CancelFunc
		left := r.stopAt.Sub(e.now())
		p.hurryAt = r.stopAt.Add(-left / 2)
		scanCtx, cancel = context.WithTimeout(ctx, left)
		defer cancel()
	}
	// In random order, so that sweeps that run out of time, or overlap, cover different ground.
	order := backoff.Rand.Perm(segments)
	var scanning sync.WaitGroup
	for share := range slices.Chunk(order, segments/scanners) {
		scanning.Go(func() {
			for _, segment := range share {
				p.scan(scanCtx, segment)
			}
		})
	}
	go func() {
		scanning.Wait()
		close(p.feed)
	}()
	r.work(p.feed)
	close(p.stopped)
	scanning.Wait()
	p.retries, p.trouble = append(p.retries, r.retries...), r.err
	return p
}

func (p *pass) scan(ctx context.Context, segment int) {
	var cursor any
	whole := true
	for failures := 0; ctx.Err() == nil; {
		callCtx, cancel := context.WithTimeout(ctx, callTimeout)
		page, next, err := p.Table.Unsettled(callCtx, segment, segments, cursor)
		cancel()
		if err != nil {
			if failures++; failures == maxTries {
				p.mu.Lock()
				p.err = fmt.Errorf("scanning the index: %w", err)
				p.mu.Unlock()
				return
			}
			_ = backoff.Sleep(ctx, pauseBackoff.Delay(failures+1)) // the loop checks ctx
			continue
		}
		if due := p.survey(page, next == nil && whole); len(due) > 0 {
			select {
			case p.feed <- due:
			case <-p.stopped:
			}
		}
		if next == nil {
			return
		}
		cursor, failures = next, 0
		if p.crowdedOut(page) {
			// The lane that this page began finds the rest of the key in the table.
			cursor, whole = event.Ref{Key: page[0].Key, Seq: event.MaxSeq}, false
		}
	}
}

// crowdedOut reports whether one key's queue is using up the time that the keys after it need.
func (p *pass) crowdedOut(page []event.State) bool {
	const long = 100
	return !p.hurryAt.IsZero() && p.now().After(p.hurryAt) && len(page) >= long &&
		!slices.ContainsFunc(page, func(s event.State) bool { return s.Key != page[0].Key })
}

// survey counts a page and returns what is due in it.
func (p *pass) survey(page []event.State, last bool) (due []event.Ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last {
		p.unread--
	}
	now := p.now()
	for i := range page {
		s := &page[i]
		if s.Status.Settled() {
			continue
		}
		p.backlog++
		if s.Status == event.Parked {
			p.parked++
		}
		if !s.CreatedAt.IsZero() {
			p.oldest = max(p.oldest, now.Sub(s.CreatedAt))
		}
		switch until, isHeld := held(s, now); {
		case isHeld && !until.IsZero() && until.Sub(now) <= maxDeferral:
			p.retries = addRetry(p.retries, retry{s.Ref, until})
		case isHeld:
		case expired(s, now) || !s.InGrace(now, p.grace):
			due = append(due, s.Ref)
		}
	}
	return due
}
