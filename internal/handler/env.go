package handler

import (
	"context"
	"log/slog"
	"net/http"
	"os"
	"runtime/debug"
	"strings"

	"github.com/aws/aws-lambda-go/lambdacontext"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/sns"

	"github.com/dynamooutbox/dynamo-outbox/internal/settings"
)

// Lambda's log levels, of which slog lacks the first and the last.
var logLevels = map[string]slog.Level{
	"TRACE": slog.LevelDebug, "DEBUG": slog.LevelDebug, "WARN": slog.LevelWarn, "ERROR": slog.LevelError, "FATAL": slog.LevelError,
}

// ballast is never touched, so it takes no memory, but the collector counts
// it. Without it, a small heap is collected many times a batch, for a quarter
// of the function's CPU time. A higher GOGC would also multiply a large heap.
var ballast []byte //nolint:unused // being reachable is its whole job

// FromEnvironment sets up a function's process and returns its handlers. The
// process uses about slackMB more memory than it needs, to collect garbage less often.
func FromEnvironment(ctx context.Context, slackMB int) (*Handlers, error) {
	s, err := settings.Load(os.Getenv)
	if err != nil {
		return nil, err
	}
	// The SDK keeps 10 idle connections a host; the engine would reopen the rest at every batch.
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConns, t.MaxIdleConnsPerHost = 256, 128
	})
	cfg, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(client))
	if err != nil {
		return nil, err
	}
	if mb := lambdacontext.MemoryLimitInMB; mb > 0 {
		ballast = make([]byte, min(slackMB, mb/8)<<20)
		debug.SetMemoryLimit(int64(mb) << 20 * 3 / 4)
	}
	level := logLevels[strings.ToUpper(strings.TrimSpace(os.Getenv("AWS_LAMBDA_LOG_LEVEL")))]
	return New(s, dynamodb.NewFromConfig(cfg), sns.NewFromConfig(cfg), os.Stdout, level), nil
}
