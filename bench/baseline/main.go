// Command baseline models the usual ways to relay an outbox, as Lambda
// functions for the benchmark to measure. BASELINE names the model. None of
// them keeps a key's events in order.
package main

import (
	"context"
	"log"
	"net/http"
	"os"

	"github.com/aws/aws-lambda-go/lambda"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/sns"
)

type relay struct {
	ddb          *dynamodb.Client
	sns          *sns.Client
	table, topic string
}

func main() {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxConnsPerHost, t.MaxIdleConns, t.MaxIdleConnsPerHost = 0, 0, 10_000
	})
	cfg, err := config.LoadDefaultConfig(context.Background(), config.WithHTTPClient(client))
	if err != nil {
		log.Fatal(err)
	}
	r := relay{dynamodb.NewFromConfig(cfg), sns.NewFromConfig(cfg), os.Getenv("OUTBOX_TABLE"), os.Getenv("OUTBOX_TOPIC_ARN")}
	switch model := os.Getenv("BASELINE"); model {
	case "serial":
		lambda.Start(r.stream(1))
	case "pool":
		lambda.Start(r.stream(30))
	case "all":
		lambda.Start(r.stream(-1))
	case "ceiling":
		lambda.Start(r.ceiling)
	case "sweeper":
		lambda.Start(r.sweep)
	default:
		log.Fatalf("BASELINE is %q; need serial, pool, all, ceiling or sweeper", model)
	}
}
