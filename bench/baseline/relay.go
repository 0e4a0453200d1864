package main

import (
	"context"
	"errors"
	"log"
	"strconv"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"golang.org/x/sync/errgroup"
)

// send publishes one event and then marks it.
func (r relay) send(ctx context.Context, e row) error {
	body, err := e.body()
	if err != nil {
		return err
	}
	sent, err := r.sns.Publish(ctx, &sns.PublishInput{
		TopicArn: &r.topic, Message: &body, MessageGroupId: &e.key, MessageDeduplicationId: &e.id, MessageAttributes: e.attributes(),
	})
	if err != nil {
		return err
	}
	number := func(n int64) types.AttributeValue {
		return &types.AttributeValueMemberN{Value: strconv.FormatInt(n, 10)}
	}
	now := time.Now()
	_, err = r.ddb.UpdateItem(ctx, &dynamodb.UpdateItemInput{
		TableName:                &r.table,
		Key:                      map[string]types.AttributeValue{"pk": &types.AttributeValueMemberS{Value: e.key}, "seq": number(e.seq)},
		UpdateExpression:         aws.String("SET #status = :status, settledAt = :now, messageId = :id, #ttl = :ttl REMOVE pending"),
		ExpressionAttributeNames: map[string]string{"#status": "status", "#ttl": "ttl"},
		ExpressionAttributeValues: map[string]types.AttributeValue{
			":status": &types.AttributeValueMemberS{Value: "published"},
			":now":    number(now.UnixMilli()),
			":id":     &types.AttributeValueMemberS{Value: aws.ToString(sent.MessageId)},
			":ttl":    number(now.AddDate(0, 0, 7).Unix()),
		},
	})
	return err
}

// each runs do for 0 to n-1, limit at a time (all at once if negative).
func each(n, limit int, do func(i int) error) []error {
	errs := make([]error, n)
	var group errgroup.Group
	group.SetLimit(limit)
	for i := range n {
		group.Go(func() error {
			errs[i] = do(i)
			return nil
		})
	}
	_ = group.Wait()
	return errs
}

// stream handles a batch of NEW_IMAGE records, limit at a time.
func (r relay) stream(limit int) func(context.Context, events.DynamoDBEvent) (events.DynamoDBEventResponse, error) {
	return func(ctx context.Context, batch events.DynamoDBEvent) (events.DynamoDBEventResponse, error) {
		return failures(batch, each(len(batch.Records), limit, func(i int) error {
			return r.send(ctx, fromImage(batch.Records[i].Change.NewImage))
		})), nil
	}
}

func failures(batch events.DynamoDBEvent, errs []error) (response events.DynamoDBEventResponse) {
	for i, err := range errs {
		if err != nil {
			log.Print(err)
			response.BatchItemFailures = append(response.BatchItemFailures,
				events.DynamoDBBatchItemFailure{ItemIdentifier: batch.Records[i].Change.SequenceNumber})
		}
	}
	return response
}

// sweep sends each page of 1,000 unsent events all at once. Its index holds
// whole items, which spares it the read that the product makes.
func (r relay) sweep(ctx context.Context) error {
	deadline, _ := ctx.Deadline()
	pages := dynamodb.NewScanPaginator(r.ddb, &dynamodb.ScanInput{TableName: &r.table, IndexName: aws.String("pending-whole"), Limit: aws.Int32(1000)})
	for pages.HasMorePages() && time.Until(deadline) > 10*time.Second {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		errs := each(len(page.Items), -1, func(i int) error { return r.send(ctx, fromItem(page.Items[i])) })
		if err := errors.Join(errs...); err != nil {
			log.Print(err) // the next sweep finds them again
		}
	}
	return nil
}
