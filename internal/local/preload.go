package local

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/oklog/ulid/v2"
)

// samples are the types of each key's events. events/stream.json announces the
// first two keys, and leaves the third for the sweeper to find.
var samples = map[string][]string{
	"sample-1": {"order.placed", "order.paid"},
	"sample-2": {"order.placed"},
	"sample-3": {"order.placed"},
}

// preload writes the samples in the storage format, dated past any grace period
// that the template allows.
func (s *Stack) preload(ctx context.Context) error {
	created := time.Now().Add(-3 * time.Minute)
	var items []map[string]any
	for key, eventTypes := range samples {
		items = append(items, map[string]any{"pk": key, "seq": 0, "lastSeq": len(eventTypes)})
		for i, eventType := range eventTypes {
			items = append(items, map[string]any{
				"pk": key, "seq": i + 1, "id": ulid.MustNewDefault(created).String(), "type": eventType, "source": "samples",
				"createdAt": created.UnixMilli(), "data": fmt.Sprintf(`{"order":%q}`, key), "status": "pending", "pending": key,
			})
		}
	}
	var puts []types.TransactWriteItem
	for _, item := range items {
		attributes, err := attributevalue.MarshalMap(item)
		if err != nil {
			return err
		}
		puts = append(puts, types.TransactWriteItem{Put: &types.Put{TableName: aws.String(Table), Item: attributes}})
	}
	_, err := dynamodb.NewFromConfig(s.Config(callerSetup)).TransactWriteItems(ctx, &dynamodb.TransactWriteItemsInput{TransactItems: puts})
	return err
}
