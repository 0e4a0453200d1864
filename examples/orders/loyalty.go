package main

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox/inbox"
)

// Loyalty is a consumer that awards a point for each 100 cents paid.
type Loyalty struct{ Table string }

// Handle is an inbox.Handler. Adding is not idempotent, so it relies on the inbox.
func (l Loyalty) Handle(_ context.Context, tx *outbox.Tx, e inbox.Event) error {
	if e.Type != "order.paid" {
		return nil
	}
	p, err := inbox.Data[Payment](e)
	if err != nil {
		return err
	}
	tx.Add(types.TransactWriteItem{Update: &types.Update{
		TableName:                 &l.Table,
		Key:                       attrs{"id": text(p.Customer)},
		UpdateExpression:          aws.String("ADD points :points"),
		ExpressionAttributeValues: attrs{":points": number(p.Cents / 100)},
	}})
	return tx.Emit(outbox.Event{Key: p.Customer, Type: "points.awarded", Data: p.Cents / 100})
}
