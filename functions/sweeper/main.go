// Command sweeper republishes, on a schedule, whatever is still unpublished.
package main

import (
	"context"
	"log/slog"
	"os"

	"github.com/aws/aws-lambda-go/lambda"

	"github.com/dynamooutbox/dynamo-outbox/internal/handler"
)

func main() {
	const slackMB = 32 // keeps a sweep of any backlog of small events under 128 MB
	h, err := handler.FromEnvironment(context.Background(), slackMB)
	if err != nil {
		slog.New(slog.NewJSONHandler(os.Stderr, nil)).Error("cannot start", "error", err)
		os.Exit(1)
	}
	lambda.Start(h.Sweep)
}
