package outbox_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"go.opentelemetry.io/otel/propagation"

	"github.com/dynamooutbox/dynamo-outbox/internal/emulator"
	"github.com/dynamooutbox/dynamo-outbox/internal/local"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
)

var ctx = context.Background()

// localStack stands in for a deployed stack and an orders table.
func localStack(routes string) (*local.Stack, *outbox.Outbox) {
	stack := must(local.Start(local.Options{NoTriggers: true, Routes: routes}))
	must(stack.DynamoDB.CreateTable(ctx, &dynamodb.CreateTableInput{
		TableName: aws.String("orders"), BillingMode: types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: aws.String("pk"), KeyType: types.KeyTypeHash}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: aws.String("pk"), AttributeType: types.ScalarAttributeTypeS}},
	}))
	return stack, must(outbox.New(stack.DynamoDB, outbox.Config{Table: local.Table, Source: "orders"}))
}

// published runs the relay and returns what a topic has accepted.
func published(stack *local.Stack, topicARN string) []emulator.Message {
	must(stack.Relay(ctx))
	return stack.Accepted(topicARN)
}

func Example() {
	stack, _ := localStack("")
	defer stack.Close()
	ddb, putOrder, paid := stack.DynamoDB, newOrder("order-42").Put, map[string]int{"cents": 1999}

	box, err := outbox.New(ddb, outbox.Config{Table: "outbox", Source: "orders"})
	if err != nil {
		log.Fatal(err)
	}
	tx := box.Begin()
	tx.Add(types.TransactWriteItem{Put: putOrder}) // your own SDK items, on any tables
	tx.Emit(outbox.Event{Key: "order-42", Type: "order.paid", Data: paid})
	receipts, err := tx.Commit(ctx) // both are stored, or neither

	fmt.Println(receipts[0].Key, receipts[0].Seq, err)
	// Output: order-42 1 <nil>
}

func ExampleEmit() {
	stack, box := localStack("")
	defer stack.Close()
	// Deep in the domain code, with only a context in hand.
	reserveStock := func(ctx context.Context) error {
		return outbox.Emit(ctx, outbox.Event{Key: "sku-7", Type: "stock.reserved"})
	}

	tx := box.Begin()
	fmt.Println(reserveStock(outbox.WithTx(ctx, tx)))
	fmt.Println(len(must(tx.Commit(ctx))), "event")
	fmt.Println(reserveStock(ctx))
	// Output:
	// <nil>
	// 1 event
	// outbox: no transaction in the context
}

func ExampleTx_Once() {
	stack, box := localStack("")
	defer stack.Close()

	for range 2 { // A client retries its request.
		tx := box.Begin()
		tx.Once("pay/request-9")
		tx.Emit(outbox.Event{Key: "order-42", Type: "order.paid"})
		_, err := tx.Commit(ctx)
		fmt.Println("repeat:", errors.Is(err, outbox.ErrAlreadyDone))
	}
	fmt.Println(len(published(stack, local.TopicARN)), "published")
	// Output:
	// repeat: false
	// repeat: true
	// 1 published
}

func Example_expiry() {
	stack, box := localStack("")
	defer stack.Close()

	tx := box.Begin()
	tx.Emit(outbox.Event{Key: "user-1", Type: "code.issued", ExpiresAt: time.Now().Add(time.Minute)})
	tx.Emit(outbox.Event{Key: "user-1", Type: "user.updated"})
	must(tx.Commit(ctx))

	stack.Advance(5 * time.Minute) // An outage keeps the relay away.
	for _, m := range published(stack, local.TopicARN) {
		fmt.Println(m.Attributes["type"])
	}
	// Output: user.updated
}

func Example_plainBody() {
	stack, box := localStack("")
	defer stack.Close()

	tx := box.Begin()
	tx.Emit(outbox.Event{Key: "order-42", Type: "order.paid", Data: map[string]int{"cents": 1999}, Plain: true})
	must(tx.Commit(ctx))

	m := published(stack, local.TopicARN)[0]
	fmt.Println(m.Body, m.Attributes["partitionkey"], m.Attributes["sequence"])
	// Output: {"cents":1999} order-42 00000000000000000001
}

// Routes belong to the stack, so the producer does nothing for them.
func Example_routing() {
	const payments = "arn:aws:sns:us-east-1:000000000000:payments.fifo"
	stack, box := localStack("payment.*=" + payments)
	defer stack.Close()

	tx := box.Begin()
	tx.Emit(outbox.Event{Key: "order-42", Type: "order.placed"})
	tx.Emit(outbox.Event{Key: "order-42", Type: "payment.taken"})
	must(tx.Commit(ctx))

	fmt.Println("default:", published(stack, local.TopicARN)[0].Attributes["type"])
	fmt.Println("payments:", published(stack, payments)[0].Attributes["type"])
	// Output:
	// default: order.placed
	// payments: payment.taken
}

func Example_tracing() {
	stack, box := localStack("")
	defer stack.Close()
	// In a service, the context of the current span.
	traced := propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{
		"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
	})

	tx := box.Begin()
	tx.Emit(outbox.Event{Type: "order.paid"})
	must(tx.Commit(traced))

	var body struct{ TraceParent string }
	fmt.Println(json.Unmarshal([]byte(published(stack, local.TopicARN)[0].Body), &body), body.TraceParent)
	// Output: <nil> 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01
}
