package inbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"golang.org/x/sync/semaphore"

	"github.com/dynamooutbox/dynamo-outbox/internal/backoff"
)

const (
	// maxGroups is how many groups are handled at once.
	maxGroups = 100
	maxBatch  = 10
	receivers = 4
	longPoll  = 20 * time.Second
	// visibility is how long a message stays hidden unless that is extended,
	// and so how long a failed one waits for its next try.
	visibility = 30 * time.Second
	// shutdownGrace is less than the 30 s that ECS and Kubernetes allow after SIGTERM.
	shutdownGrace = 20 * time.Second
	callTimeout   = 5 * time.Second
)

var receiveBackoff = backoff.Policy{First: 200 * time.Millisecond, Max: 20 * time.Second}

// SQS is the part of *sqs.Client that Poll uses.
type SQS interface {
	ReceiveMessage(context.Context, *sqs.ReceiveMessageInput, ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error)
	DeleteMessageBatch(context.Context, *sqs.DeleteMessageBatchInput, ...func(*sqs.Options)) (*sqs.DeleteMessageBatchOutput, error)
	ChangeMessageVisibilityBatch(context.Context, *sqs.ChangeMessageVisibilityBatchInput, ...func(*sqs.Options)) (*sqs.ChangeMessageVisibilityBatchOutput, error)
}

// Poll handles the messages of a queue until ctx ends, and then returns nil.
// Handlers that are running get 20 seconds more before their own context ends.
// Messages stay hidden for as long as their group is being handled; a failed
// one comes back within 30 seconds.
//
// It rides out network faults and throttling, and returns an error only when
// polling cannot work, as for a missing queue, permission or Region.
func (in *Inbox) Poll(ctx context.Context, client SQS, queueURL string) error {
	stop, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	work, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()

	p := &poller{Inbox: in, client: client, url: queueURL, stop: stop, work: work, room: semaphore.NewWeighted(maxGroups)}
	var receiving sync.WaitGroup
	for range receivers {
		receiving.Go(func() { fail(p.receive()) })
	}
	receiving.Wait()
	defer time.AfterFunc(shutdownGrace, abort).Stop()
	p.running.Wait()
	if ctx.Err() != nil {
		return nil //nolint:nilerr // being asked to stop is not a failure
	}
	return context.Cause(stop)
}

type poller struct {
	*Inbox
	client     SQS
	url        string
	stop, work context.Context
	room       *semaphore.Weighted // for groups
	running    sync.WaitGroup
	reached    atomic.Bool // SQS has answered, so the client is set up right
}

func (p *poller) receive() error {
	// Room is taken first, so that no message waits unattended.
	for failures := 0; p.room.Acquire(p.stop, maxBatch) == nil; {
		messages, err := p.next()
		all := groups(messages)
		p.room.Release(int64(maxBatch - len(all)))
		for _, group := range all {
			p.running.Go(func() {
				defer p.room.Release(1)
				p.serve(group)
			})
		}
		switch {
		case err == nil || p.stop.Err() != nil:
			failures = 0
			p.reached.Store(true)
		case refused(err) || !p.reached.Load() && unsent(err):
			return fmt.Errorf("inbox: queue %s: %w", p.url, err)
		default:
			failures++
			p.log().Warn("inbox: receiving", "error", err)
			_ = backoff.Sleep(p.stop, receiveBackoff.Delay(failures)) // the loop checks stop
		}
	}
	return nil
}

// unsent reports whether the SDK gave up before sending, as for want of a Region or credentials.
func unsent(err error) bool {
	_, fromSDK := errors.AsType[*smithy.OperationError](err)
	_, sent := errors.AsType[*smithyhttp.ResponseError](err)
	return fromSDK && !sent && !errors.Is(err, context.DeadlineExceeded)
}

// refused reports whether SQS answered that the request itself is wrong.
func refused(err error) bool {
	response, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || response.HTTPStatusCode() < 400 || response.HTTPStatusCode() >= 500 || response.HTTPStatusCode() == http.StatusTooManyRequests {
		return false
	}
	_, overLimit := errors.AsType[*types.OverLimit](err)
	_, kmsThrottled := errors.AsType[*types.KmsThrottled](err)
	return !overLimit && !kmsThrottled && !retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err).Bool()
}

func (p *poller) next() ([]*message, error) {
	ctx, cancel := context.WithTimeout(p.stop, longPoll+2*callTimeout)
	defer cancel()
	out, err := p.client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
		QueueUrl: &p.url, MaxNumberOfMessages: maxBatch,
		WaitTimeSeconds: int32(longPoll.Seconds()), VisibilityTimeout: int32(visibility.Seconds()),
		MessageAttributeNames:       []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameMessageGroupId},
	})
	if err != nil {
		return nil, err
	}
	messages := make([]*message, len(out.Messages))
	for i, m := range out.Messages {
		attrs := make(map[string]string, len(m.MessageAttributes))
		for name, a := range m.MessageAttributes {
			attrs[name] = aws.ToString(a.StringValue)
		}
		messages[i] = newMessage(aws.ToString(m.MessageId), m.Attributes["MessageGroupId"], aws.ToString(m.Body), attrs)
		messages[i].receipt = aws.ToString(m.ReceiptHandle)
	}
	return messages, nil
}

// serve handles one group, keeping all of it hidden meanwhile.
func (p *poller) serve(group []*message) {
	handled := make(chan struct{})
	go func() {
		defer close(handled)
		p.handleGroup(p.work, p.stop, group)
	}()
	heartbeat := time.NewTicker(visibility / 3)
	defer heartbeat.Stop()
	for waiting := true; waiting; {
		select {
		case <-heartbeat.C:
			p.hide(group, visibility)
		case <-handled:
			waiting = false
		}
	}

	n := 0
	for n < len(group) && group[n].handled {
		n++
	}
	if n > 0 {
		p.delete(group[:n])
	}
	if n < len(group) && p.stop.Err() != nil {
		p.hide(group[n:], 0) // another consumer can go on at once
	}
}

// A failure to delete or to hide only causes a repeat, which the guard absorbs.

func (p *poller) delete(messages []*message) {
	entries := make([]types.DeleteMessageBatchRequestEntry, len(messages))
	for i, m := range messages {
		entries[i] = types.DeleteMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: &m.receipt}
	}
	p.call("deleting", func(ctx context.Context) ([]types.BatchResultErrorEntry, error) {
		out, err := p.client.DeleteMessageBatch(ctx, &sqs.DeleteMessageBatchInput{QueueUrl: &p.url, Entries: entries})
		if err != nil {
			return nil, err
		}
		return out.Failed, nil
	})
}

func (p *poller) hide(messages []*message, d time.Duration) {
	entries := make([]types.ChangeMessageVisibilityBatchRequestEntry, len(messages))
	for i, m := range messages {
		entries[i] = types.ChangeMessageVisibilityBatchRequestEntry{
			Id: aws.String(strconv.Itoa(i)), ReceiptHandle: &m.receipt, VisibilityTimeout: int32(d.Seconds()),
		}
	}
	p.call("changing visibility", func(ctx context.Context) ([]types.BatchResultErrorEntry, error) {
		out, err := p.client.ChangeMessageVisibilityBatch(ctx, &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: &p.url, Entries: entries})
		if err != nil {
			return nil, err
		}
		return out.Failed, nil
	})
}

func (p *poller) call(what string, do func(context.Context) ([]types.BatchResultErrorEntry, error)) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(p.work), callTimeout)
	defer cancel()
	failed, err := do(ctx)
	if len(failed) > 0 {
		err = fmt.Errorf("%d messages: %s: %s", len(failed), aws.ToString(failed[0].Code), aws.ToString(failed[0].Message))
	}
	if err != nil {
		p.log().Warn("inbox: "+what, "error", err)
	}
}
