package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/dynamooutbox/dynamo-outbox/bench/internal/payload"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox/inbox"
)

// consume polls until it has handled the job's events, and fails on one that is out of turn.
func (w *workload) consume(ctx context.Context, job payload.Job) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var mu sync.Mutex
	var disorder error
	last, handled := map[string]int64{}, 0
	in, err := inbox.New(w.box, "bench", func(_ context.Context, tx *outbox.Tx, e inbox.Event) error {
		mu.Lock()
		defer mu.Unlock()
		if previous, ok := last[e.Key]; ok && e.Seq != previous+1 {
			disorder = fmt.Errorf("key %s: event %d came after %d", e.Key, e.Seq, previous)
		}
		last[e.Key] = e.Seq
		if handled++; handled == job.Events {
			stop()
		}
		return tx.Add(ownItem(e.Key))
	})
	if err != nil {
		return err
	}
	err = in.Poll(ctx, w.sqs, payload.QueueURL)
	return errors.Join(err, disorder)
}
