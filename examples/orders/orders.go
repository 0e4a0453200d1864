package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
)

// Payment is the data of an order.paid event.
type Payment struct {
	Customer string `json:"customer"`
	Cents    int64  `json:"cents"`
}

// ErrNotPayable means that an order does not exist or is already paid.
var ErrNotPayable = errors.New("the order cannot be paid")

// Orders is the order service.
type Orders struct {
	Box   *outbox.Outbox
	Table string
}

// Place stores a new order and announces it.
func (o Orders) Place(ctx context.Context, id string) error {
	tx := o.Box.Begin()
	tx.Add(types.TransactWriteItem{Put: &types.Put{
		TableName:           &o.Table,
		Item:                attrs{"id": text(id), "stage": text("placed")},
		ConditionExpression: aws.String("attribute_not_exists(id)"),
	}})
	tx.Emit(outbox.Event{Key: id, Type: "order.placed"})
	_, err := tx.Commit(ctx)
	return err
}

// Pay marks an order as paid. A client may repeat the request under the same ID.
func (o Orders) Pay(ctx context.Context, requestID, id string, p Payment) error {
	tx := o.Box.Begin()
	tx.Once("pay/" + id + "/" + requestID)
	tx.Add(types.TransactWriteItem{Update: &types.Update{
		TableName:                 &o.Table,
		Key:                       attrs{"id": text(id)},
		UpdateExpression:          aws.String("SET stage = :paid"),
		ConditionExpression:       aws.String("stage = :placed"),
		ExpressionAttributeValues: attrs{":paid": text("paid"), ":placed": text("placed")},
	}})
	tx.Emit(outbox.Event{Key: id, Type: "order.paid", Data: p})

	_, err := tx.Commit(ctx)
	if errors.Is(err, outbox.ErrAlreadyDone) {
		return nil
	}
	if c, ok := errors.AsType[*types.TransactionCanceledException](err); ok && aws.ToString(c.CancellationReasons[0].Code) == "ConditionalCheckFailed" {
		return ErrNotPayable
	}
	return err
}

type attrs = map[string]types.AttributeValue

func text(s string) types.AttributeValue { return &types.AttributeValueMemberS{Value: s} }

func number(n int64) types.AttributeValue {
	return &types.AttributeValueMemberN{Value: strconv.FormatInt(n, 10)}
}
