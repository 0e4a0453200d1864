// Command workload is the benchmark's producer and consumer: a Lambda function
// that uses the library as its job says.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/aws/aws-lambda-go/lambda"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/dynamooutbox/dynamo-outbox/bench/internal/payload"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox/eager"
)

// workload is kept from job to job, as a service keeps its clients.
type workload struct {
	ddb       *dynamodb.Client
	sqs       *sqs.Client
	box       *outbox.Outbox
	eagerBox  *outbox.Outbox
	publisher *eager.Publisher
}

func main() {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConns, t.MaxIdleConnsPerHost = 0, 256
	})
	cfg := must(config.LoadDefaultConfig(context.Background(), config.WithHTTPClient(client)))
	w := &workload{ddb: dynamodb.NewFromConfig(cfg), sqs: sqs.NewFromConfig(cfg)}
	w.box = must(outbox.New(w.ddb, outbox.Config{Table: payload.Table, Source: payload.Source}))
	w.publisher = must(eager.New(w.ddb, sns.NewFromConfig(cfg), eager.Config{Table: payload.Table, Routes: "*=" + payload.TopicARN}))
	w.eagerBox = must(outbox.New(w.ddb, outbox.Config{Table: payload.Table, Source: payload.Source, AfterCommit: w.publisher.Notify}))
	lambda.Start(w.handle)
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func (w *workload) handle(ctx context.Context, job payload.Job) error {
	switch job.Mode {
	case "commit":
		return produce(job, func(c change) error { return c.commit(ctx, w.box) })
	case "by-hand":
		return produce(job, func(c change) error { return w.commitByHand(ctx, c) })
	case "eager":
		return w.commitAndPublish(ctx, job)
	case "inbox":
		return w.consume(ctx, job)
	}
	return fmt.Errorf("unknown mode %q", job.Mode)
}
