// Package eager publishes events from the producer, right after they commit,
// without waiting for the stream.
//
// It runs the relay's own engine, so order holds, and the relay finds the
// events published. Whatever it drops or fails to send is left to the relay.
package eager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/dynamooutbox/dynamo-outbox/internal/engine"
	"github.com/dynamooutbox/dynamo-outbox/internal/event"
	"github.com/dynamooutbox/dynamo-outbox/internal/settings"
	"github.com/dynamooutbox/dynamo-outbox/internal/table"
	"github.com/dynamooutbox/dynamo-outbox/internal/topic"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
)

const (
	// queueSize is how many commits may wait.
	queueSize = 1024
	// A round of the engine remembers blocked keys and broken topics, so none lasts long.
	roundTime = 5 * time.Second
	// roundTimeout ends a round that is still working well after its intake closed.
	roundTimeout = 30 * time.Second
)

// Config must agree with the deployed stack. An empty field takes the value
// of the variable named beside it, which is what the stack's functions read.
type Config struct {
	Table     string        // OUTBOX_TABLE
	TopicARN  string        // OUTBOX_TOPIC_ARN
	Routes    string        // OUTBOX_ROUTES: the stack's Routes output, if it has one
	Retention time.Duration // OUTBOX_RETENTION, or else 168h
	Logger    *slog.Logger  // nil logs nothing
}

// A Publisher publishes in the background. It is safe for concurrent use.
type Publisher struct {
	engine engine.Engine
	ctx    context.Context
	cancel context.CancelFunc

	mu     sync.Mutex
	open   *round // takes new events; nil between rounds
	last   *round
	queued int // rounds that have not ended
	closed bool
}

// A round is one run of the engine. Rounds run one after another.
type round struct {
	feed chan []event.Ref
	done chan struct{}
}

// New returns a Publisher that uses a *dynamodb.Client and an *sns.Client.
// Set [outbox.Config.AfterCommit] to its Notify method.
func New(db table.Client, sns topic.Client, cfg Config) (*Publisher, error) {
	if db == nil || sns == nil {
		return nil, errors.New("eager: the DynamoDB or SNS client is nil")
	}
	given := map[string]string{settings.EnvTable: cfg.Table, settings.EnvTopicARN: cfg.TopicARN, settings.EnvRoutes: cfg.Routes}
	if cfg.Retention != 0 {
		given[settings.EnvRetention] = cfg.Retention.String()
	}
	s, err := settings.Load(func(name string) string { return cmp.Or(given[name], os.Getenv(name)) })
	if err != nil {
		return nil, fmt.Errorf("eager: in Config or the environment: %w", err)
	}
	p := &Publisher{engine: s.Engine(db, sns)}
	p.engine.Log, p.engine.Optional = cfg.Logger, true
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p, nil
}

// Notify queues committed events. It never blocks: when the queue is full or
// the Publisher is closed, the events are left to the relay.
func (p *Publisher) Notify(receipts []outbox.Receipt) {
	refs := make([]event.Ref, len(receipts))
	for i, r := range receipts {
		refs[i] = event.Ref{Key: r.Key, Seq: r.Seq}
		if r.Key == "" {
			refs[i] = event.Keyless(r.ID)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	const maxRounds = 8
	if p.closed || p.open == nil && p.queued == maxRounds {
		return
	}
	if p.open == nil {
		p.begin()
	}
	select {
	case p.open.feed <- refs:
	default:
	}
}

func (p *Publisher) begin() {
	previous, r := p.last, &round{make(chan []event.Ref, queueSize), make(chan struct{})}
	p.open, p.last = r, r
	p.queued++
	go func() {
		defer close(r.done)
		if previous != nil {
			<-previous.done
		}
		intake := time.AfterFunc(roundTime, func() { p.locked(func() { p.seal(r) }) })
		defer intake.Stop()
		ctx, cancel := context.WithTimeout(p.ctx, roundTimeout)
		defer cancel()
		p.engine.Publish(ctx, r.feed)
		p.locked(func() {
			p.seal(r)
			p.queued--
		})
	}()
}

func (p *Publisher) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

// seal ends a round's intake, so that it finishes.
func (p *Publisher) seal(r *round) {
	if r != nil && p.open == r {
		close(r.feed)
		p.open = nil
	}
}

// Flush waits until the events queued so far are published or left to the
// relay. A Lambda function calls it before it returns and is frozen. Its only
// error is that of ctx, and even then no event is lost.
func (p *Publisher) Flush(ctx context.Context) error {
	var last *round
	p.locked(func() {
		last = p.last
		p.seal(last)
	})
	if last == nil {
		return nil
	}
	select {
	case <-last.done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("eager: leaving events to the relay: %w", ctx.Err())
	}
}

// Close takes no more events, flushes, and abandons whatever is still in flight when ctx ends.
func (p *Publisher) Close(ctx context.Context) error {
	p.locked(func() { p.closed = true })
	defer p.cancel()
	return p.Flush(ctx)
}
