// Command orders runs an order service and a consumer against `outbox local`,
// whose printed environment it needs. It places and pays one order, and
// consumes until it is interrupted.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox/inbox"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if os.Getenv("AWS_ENDPOINT_URL") == "" {
		return errors.New("AWS_ENDPOINT_URL is not set: start `outbox local` and export what it prints")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cfg, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return err
	}
	db := dynamodb.NewFromConfig(cfg)
	box, err := outbox.New(db, outbox.Config{Table: os.Getenv("OUTBOX_TABLE"), Source: "orders"})
	if err != nil {
		return err
	}
	if err := errors.Join(createTable(ctx, db, "orders"), createTable(ctx, db, "customers")); err != nil {
		return err
	}

	orders, id := Orders{box, "orders"}, "order-"+rand.Text()[:6]
	if err := orders.Place(ctx, id); err != nil {
		return err
	}
	if err := orders.Pay(ctx, rand.Text(), id, Payment{Customer: "customer-1", Cents: 1999}); err != nil {
		return err
	}

	in, err := inbox.New(box, "loyalty", func(ctx context.Context, tx *outbox.Tx, e inbox.Event) error {
		log.Printf("received %q, number %d of %q", e.Type, e.Seq, e.Key)
		return Loyalty{"customers"}.Handle(ctx, tx, e)
	})
	if err != nil {
		return err
	}
	return in.Poll(ctx, sqs.NewFromConfig(cfg), os.Getenv("OUTBOX_QUEUE_URL"))
}

func createTable(ctx context.Context, db *dynamodb.Client, name string) error {
	_, err := db.CreateTable(ctx, &dynamodb.CreateTableInput{
		TableName:            &name,
		BillingMode:          types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: aws.String("id"), KeyType: types.KeyTypeHash}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: aws.String("id"), AttributeType: types.ScalarAttributeTypeS}},
	})
	if _, exists := errors.AsType[*types.ResourceInUseException](err); exists {
		return nil
	}
	return err
}
