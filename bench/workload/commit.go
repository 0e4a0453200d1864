package main

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"golang.org/x/sync/errgroup"

	"github.com/dynamooutbox/dynamo-outbox/bench/internal/payload"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
)

// change is what one commit writes: the caller's items, and an event for each key.
type change struct {
	items []types.TransactWriteItem
	keys  []string // empty for an event without a key
	data  json.RawMessage
}

type attributes = map[string]types.AttributeValue

func text(s string) types.AttributeValue { return &types.AttributeValueMemberS{Value: s} }
func number(n int64) types.AttributeValue {
	return &types.AttributeValueMemberN{Value: strconv.FormatInt(n, 10)}
}

func ownItem(id string) types.TransactWriteItem {
	return types.TransactWriteItem{Put: &types.Put{
		TableName: aws.String("orders"),
		Item:      attributes{"pk": text("row-" + id), "seq": number(0), "state": text("paid")},
	}}
}

// produce shares the job's commits among its producers.
func produce(job payload.Job, commit func(change) error) error {
	producers, perCommit := max(1, job.Producers), max(1, job.PerCommit)
	var data []json.RawMessage
	for i := range min(payload.Variety, job.Events) {
		data = append(data, payload.Order(uint64(i), job.Size))
	}
	var group errgroup.Group
	for p := range producers {
		group.Go(func() error {
			for first := p * perCommit; first < job.Events; first += producers * perCommit {
				c := change{data: data[first%len(data)], keys: make([]string, min(perCommit, job.Events-first))}
				for i := range c.keys {
					if job.Keys > 0 {
						c.keys[i] = payload.Key((first + i) % job.Keys)
					}
				}
				if job.OwnItem {
					c.items = append(c.items, ownItem(strconv.Itoa(first)))
				}
				// The benchmark counts contended commits by the events that are missing.
				if err := commit(c); err != nil && (job.Processes <= 1 || !errors.Is(err, outbox.ErrContended)) {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// commitAndPublish flushes before it returns, as a Lambda producer must.
func (w *workload) commitAndPublish(ctx context.Context, job payload.Job) error {
	if err := produce(job, func(c change) error { return c.commit(ctx, w.eagerBox) }); err != nil {
		return err
	}
	return w.publisher.Flush(ctx)
}

func (c change) commit(ctx context.Context, box *outbox.Outbox) error {
	tx := box.Begin()
	for _, item := range c.items {
		tx.Add(item)
	}
	for _, key := range c.keys {
		tx.Emit(outbox.Event{Key: key, Type: payload.Type, Data: c.data})
	}
	_, err := tx.Commit(ctx)
	return err
}
