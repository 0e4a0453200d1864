package contract

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/dynamooutbox/dynamo-outbox/internal/emulator"
	"github.com/dynamooutbox/dynamo-outbox/internal/item"
	"github.com/dynamooutbox/dynamo-outbox/internal/sim"
	"github.com/dynamooutbox/dynamo-outbox/internal/table"
	"github.com/dynamooutbox/dynamo-outbox/internal/topic"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
)

const (
	envMoto    = "OUTBOX_TEST_MOTO"
	envAccount = "OUTBOX_TEST_ACCOUNT"
	// patience is for what AWS does in its own time: new resources, the index, deliveries.
	patience = 2 * time.Minute
)

type database interface {
	table.Client
	outbox.DynamoDB
}

// A backend is an outbox table and a FIFO topic of the suite's own.
type backend struct {
	db                  database
	sns                 topic.Client
	tableName, topicARN string
	// delivered returns all that the topic has delivered so far.
	delivered func(*testing.T) []sim.Message
	// ignoresTokens says that it runs a resent transaction again, which DynamoDB does not.
	ignoresTokens bool
}

func TestFakes(t *testing.T) {
	const arn = "arn:aws:sns:us-east-1:000000000000:outbox.fifo"
	cloud := sim.New([]string{"outbox"}, []string{arn})
	c := cloud.Client("contract")
	runSuite(t, &backend{db: c, sns: c, tableName: "outbox", topicARN: arn, delivered: func(*testing.T) []sim.Message { return cloud.Delivered(arn) }})
}

func TestLocalStack(t *testing.T) {
	e, err := emulator.Start("")
	check(t, err)
	t.Cleanup(e.Close)
	runSuite(t, provision(t, e.Config("contract")))
}

func TestAccount(t *testing.T) {
	if os.Getenv(envAccount) != "1" {
		t.Skipf("set %s=1 to create and delete a table, a topic and a queue where the AWS environment points", envAccount)
	}
	cfg, err := config.LoadDefaultConfig(t.Context())
	check(t, err)
	runSuite(t, provision(t, cfg))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, time.Second) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting after %v for %s", patience, what)
		}
		time.Sleep(pause)
	}
}

// undo deletes a resource when the test ends.
func undo[In, Out, Option any](t *testing.T, name string, remove func(context.Context, In, ...Option) (Out, error), in In) {
	t.Helper()
	t.Logf("created %s", name)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if _, err := remove(ctx, in); item.Code(err) == "InvalidAction" {
			t.Logf("left %s, which this endpoint has no call to delete", name)
		} else if err != nil {
			t.Errorf("delete %s by hand: %v", name, err)
		}
	})
}

// provision creates a backend under a new name, so nothing deployed reads or writes it.
func provision(t *testing.T, cfg aws.Config) *backend {
	ctx, name := t.Context(), "outbox-contract-"+strings.ToLower(rand.Text()[:12])
	db, topics := dynamodb.NewFromConfig(cfg), sns.NewFromConfig(cfg)

	_, err := db.CreateTable(ctx, item.TableDefinition(name))
	check(t, err)
	undo(t, "table "+name, db.DeleteTable, &dynamodb.DeleteTableInput{TableName: &name})
	waiter := dynamodb.NewTableExistsWaiter(db, func(o *dynamodb.TableExistsWaiterOptions) { o.MinDelay, o.MaxDelay = time.Second, 5*time.Second })
	check(t, waiter.Wait(ctx, &dynamodb.DescribeTableInput{TableName: &name}, patience))

	created, err := topics.CreateTopic(ctx, &sns.CreateTopicInput{
		Name: aws.String(name + ".fifo"), Attributes: map[string]string{"FifoTopic": "true", "FifoThroughputScope": "MessageGroup"},
	})
	check(t, err)
	undo(t, "topic "+*created.TopicArn, topics.DeleteTopic, &sns.DeleteTopicInput{TopicArn: created.TopicArn})

	b := &backend{db: db, sns: topics, tableName: name, topicARN: *created.TopicArn}
	b.delivered = subscribe(t, cfg, name+".fifo", b.topicARN)
	// A new queue's policy takes a while to apply, and until then SNS drops its messages.
	eventually(t, "the subscription to deliver", func() bool {
		b.send(t, message("probe", "probe"))
		return len(b.delivered(t)) > 0
	})
	return b
}

// subscribe gives a topic a queue of the same name, and returns its reader.
func subscribe(t *testing.T, cfg aws.Config, name, topicARN string) func(*testing.T) []sim.Message {
	queues, queueARN := sqs.NewFromConfig(cfg), strings.Replace(topicARN, ":sns:", ":sqs:", 1)
	queue, err := queues.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: &name, Attributes: map[string]string{
		"FifoQueue": "true",
		"Policy": fmt.Sprintf(`{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Principal":{"Service":"sns.amazonaws.com"},`+
			`"Action":"sqs:SendMessage","Resource":%q,"Condition":{"ArnEquals":{"aws:SourceArn":%q}}}]}`, queueARN, topicARN),
	}})
	check(t, err)
	undo(t, "queue "+queueARN, queues.DeleteQueue, &sqs.DeleteQueueInput{QueueUrl: queue.QueueUrl})
	_, err = sns.NewFromConfig(cfg).Subscribe(t.Context(), &sns.SubscribeInput{
		TopicArn: &topicARN, Protocol: aws.String("sqs"), Endpoint: &queueARN, Attributes: map[string]string{"RawMessageDelivery": "true"},
	})
	check(t, err)

	var all []sim.Message
	return func(t *testing.T) []sim.Message {
		out, err := queues.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{
			QueueUrl: queue.QueueUrl, MaxNumberOfMessages: 10, MessageAttributeNames: []string{"All"},
			MessageSystemAttributeNames: []sqstypes.MessageSystemAttributeName{sqstypes.MessageSystemAttributeNameAll},
		})
		check(t, err)
		for _, m := range out.Messages {
			attrs := map[string]string{}
			for name, a := range m.MessageAttributes {
				attrs[name] = aws.ToString(a.StringValue)
			}
			all = append(all, sim.Message{Group: m.Attributes["MessageGroupId"], DedupID: m.Attributes["MessageDeduplicationId"], Body: *m.Body, Attrs: attrs})
			_, err := queues.DeleteMessage(t.Context(), &sqs.DeleteMessageInput{QueueUrl: queue.QueueUrl, ReceiptHandle: m.ReceiptHandle})
			check(t, err)
		}
		return slices.Clone(all)
	}
}
