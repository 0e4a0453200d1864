package main

import (
	"context"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/oklog/ulid/v2"

	"github.com/dynamooutbox/dynamo-outbox/bench/internal/payload"
)

// commitByHand makes Commit's calls with nothing but the SDK: no validation,
// compression, queueing or retry.
func (w *workload) commitByHand(ctx context.Context, c change) error {
	last, err := w.readCounters(ctx, c.keys)
	if err != nil {
		return err
	}
	put := func(item attributes, condition string, values attributes) {
		c.items = append(c.items, types.TransactWriteItem{Put: &types.Put{
			TableName: aws.String(payload.Table), Item: item, ConditionExpression: &condition, ExpressionAttributeValues: values,
		}})
	}
	for _, key := range c.keys {
		id, seq := ulid.Make().String(), last[key]+1
		counter := attributes{"pk": text(key), "seq": number(0), "lastSeq": number(seq)}
		switch {
		case key == "":
			key = "~" + id
		case seq == 1:
			put(counter, "attribute_not_exists(pk)", nil)
		default:
			put(counter, "lastSeq = :last", attributes{":last": number(seq - 1)})
		}
		put(attributes{
			"pk": text(key), "seq": number(seq), "id": text(id), "type": text(payload.Type), "source": text(payload.Source),
			"createdAt": number(time.Now().UnixMilli()), "data": text(string(c.data)), "status": text("pending"), "pending": text(key),
		}, "attribute_not_exists(pk)", nil)
	}
	_, err = w.ddb.TransactWriteItems(ctx, &dynamodb.TransactWriteItemsInput{TransactItems: c.items})
	return err
}

func (w *workload) readCounters(ctx context.Context, keys []string) (map[string]int64, error) {
	last := map[string]int64{}
	if keys[0] == "" {
		return last, nil
	}
	request := types.KeysAndAttributes{ConsistentRead: aws.Bool(true)}
	for _, key := range keys {
		request.Keys = append(request.Keys, attributes{"pk": text(key), "seq": number(0)})
	}
	out, err := w.ddb.BatchGetItem(ctx, &dynamodb.BatchGetItemInput{RequestItems: map[string]types.KeysAndAttributes{payload.Table: request}})
	if err != nil {
		return nil, err
	}
	for _, counter := range out.Responses[payload.Table] {
		key := counter["pk"].(*types.AttributeValueMemberS).Value
		if last[key], err = strconv.ParseInt(counter["lastSeq"].(*types.AttributeValueMemberN).Value, 10, 64); err != nil {
			return nil, err
		}
	}
	return last, nil
}
