package inbox

import (
	"context"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/sync/errgroup"
)

// HandleSQS is a Lambda handler for an SQS event source, which must have
// ReportBatchItemFailures on: without it Lambda deletes the failed messages too.
// After a failure it reports that message and the rest of its group, unhandled.
func (in *Inbox) HandleSQS(ctx context.Context, batch events.SQSEvent) (events.SQSEventResponse, error) {
	if deadline, ok := ctx.Deadline(); ok {
		// A timeout would fail the groups that did finish, too.
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/10, time.Second)))
		defer cancel()
	}
	messages := make([]*message, len(batch.Records))
	for i, r := range batch.Records {
		attrs := make(map[string]string, len(r.MessageAttributes))
		for name, a := range r.MessageAttributes {
			attrs[name] = aws.ToString(a.StringValue)
		}
		messages[i] = newMessage(r.MessageId, r.Attributes["MessageGroupId"], r.Body, attrs)
	}

	var running errgroup.Group
	running.SetLimit(maxGroups)
	for _, group := range groups(messages) {
		running.Go(func() error {
			in.handleGroup(ctx, ctx, group)
			return nil
		})
	}
	_ = running.Wait() // failures are in the messages

	response := events.SQSEventResponse{BatchItemFailures: []events.SQSBatchItemFailure{}}
	for _, m := range messages {
		if !m.handled {
			response.BatchItemFailures = append(response.BatchItemFailures, events.SQSBatchItemFailure{ItemIdentifier: m.id})
		}
	}
	return response, nil
}
