package engine

import (
	"context"
	"errors"

	"github.com/dynamooutbox/dynamo-outbox/internal/event"
)

// Errors of Discard.
var (
	ErrSettled   = errors.New("it is already settled")
	ErrOutOfTurn = errors.New("an earlier event of its key is not settled")
)

// Retry makes a parked or failed event due at once, and reports whether it was still unsettled.
func (e *Engine) Retry(ctx context.Context, ev *event.Event) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return e.Table.Update(ctx, ev, event.Change{Status: event.Pending})
}

// Discard gives up on an event, which must be the first unsettled one of its key (rule 4).
func (e *Engine) Discard(ctx context.Context, ev *event.Event, reason string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if before := (event.Ref{Key: ev.Key, Seq: ev.Seq - 1}); before.Seq > 0 {
		found, err := e.Table.Get(ctx, []event.Ref{before})
		if err != nil {
			return err
		}
		done := found[before] != nil && found[before].Status.Settled()
		if found[before] == nil {
			gone, err := e.Table.Gone(ctx, []event.Ref{before})
			if err != nil {
				return err
			}
			done = gone[before]
		}
		if !done {
			return ErrOutOfTurn
		}
	}
	applied, err := e.Table.Update(ctx, ev, event.Change{Status: event.Discarded, At: e.now(), Cause: reason})
	if err == nil && !applied {
		return ErrSettled
	}
	return err
}

// Drain is Publish for keys that an operator has released: it follows each to
// its end, however long that takes.
func (e *Engine) Drain(ctx context.Context, feed <-chan []event.Ref) Outcome {
	return e.publish(ctx, feed, true)
}
