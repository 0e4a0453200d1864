package main

import (
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox/inbox"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox/outboxtest"
)

func TestPayingAwardsPointsOnce(t *testing.T) {
	stack := outboxtest.New(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	check := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Fatalf("error %v, want %v", err, want)
		}
	}
	db := dynamodb.NewFromConfig(stack.Config)
	check(errors.Join(createTable(ctx, db, "orders"), createTable(ctx, db, "customers")), nil)

	in, err := inbox.New(stack.Outbox, "loyalty", Loyalty{"customers"}.Handle)
	check(err, nil)
	polled := make(chan error, 1)
	go func() { polled <- in.Poll(ctx, sqs.NewFromConfig(stack.Config), stack.QueueURL) }()

	orders, payment := Orders{stack.Outbox, "orders"}, Payment{Customer: "customer-1", Cents: 1999}
	check(orders.Place(ctx, "order-1"), nil)
	check(orders.Pay(ctx, "request-1", "order-1", payment), nil)
	check(orders.Pay(ctx, "request-1", "order-1", payment), nil)
	check(orders.Pay(ctx, "request-2", "order-1", payment), ErrNotPayable)

	stack.Await(3)
	stack.Expect("order-1", "order.placed", "order.paid")
	stack.Expect("customer-1", "points.awarded")
	out, err := db.GetItem(ctx, &dynamodb.GetItemInput{TableName: aws.String("customers"), Key: attrs{"id": text("customer-1")}})
	check(err, nil)
	if !reflect.DeepEqual(out.Item["points"], number(19)) {
		t.Errorf("points: %v", out.Item["points"])
	}
	stop()
	check(<-polled, nil)
}
