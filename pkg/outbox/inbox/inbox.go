// Package inbox consumes outbox events from SQS so that each takes effect once.
//
// A handler's writes, the events it emits and a guard item commit in one
// transaction. The handler itself may run again for a repeat, so anything it
// does outside that transaction may happen again.
package inbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"

	"github.com/dynamooutbox/dynamo-outbox/internal/event"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
)

// A Handler adds an event's effects to tx, which the inbox commits if it
// returns nil. ctx carries tx, for [outbox.Emit], and the producer's trace context.
type Handler func(ctx context.Context, tx *outbox.Tx, e Event) error

// An Inbox runs a Handler on queued events: different message groups in
// parallel, and each group in order.
type Inbox struct {
	// Logger gets the failures. Nil means [slog.Default].
	Logger *slog.Logger

	box     *outbox.Outbox
	name    string
	handler Handler
}

// New returns an Inbox whose guards go in the table of box. Each event takes
// effect once for each name, so keep the name when the consumer is redeployed.
func New(box *outbox.Outbox, name string, handler Handler) (*Inbox, error) {
	const maxName = 200
	name = strings.TrimSpace(name)
	if box == nil || handler == nil {
		return nil, errors.New("inbox: the outbox or the handler is nil")
	}
	if event.CheckName(name) != nil || len(name) > maxName || strings.Contains(name, "/") {
		return nil, fmt.Errorf("inbox: name %s must be 1 to %d bytes of text without a slash", event.Quote(name), maxName)
	}
	return &Inbox{box: box, name: name, handler: handler}, nil
}

func (in *Inbox) log() *slog.Logger {
	return cmp.Or(in.Logger, slog.Default()).With("consumer", in.name)
}

// A message is one delivery, from Lambda or from ReceiveMessage.
type message struct {
	id, group, receipt string
	event              Event
	err                error // why it could not be parsed
	handled            bool
}

func newMessage(id, group, body string, attrs map[string]string) *message {
	m := &message{id: id}
	m.event, m.err = Parse(body, attrs)
	// A standard queue gives no group.
	m.group = cmp.Or(group, m.event.Key, id)
	return m
}

// groups splits messages by group, keeping their order.
func groups(messages []*message) [][]*message {
	var all [][]*message
	index := map[string]int{}
	for _, m := range messages {
		i, ok := index[m.group]
		if !ok {
			i, all = len(all), append(all, nil)
			index[m.group] = i
		}
		all[i] = append(all[i], m)
	}
	return all
}

// handleGroup handles messages in order until one fails or stop ends.
func (in *Inbox) handleGroup(ctx, stop context.Context, group []*message) {
	for _, m := range group {
		if stop.Err() != nil {
			return
		}
		err := m.err
		if err == nil {
			err = in.handle(ctx, m.event)
		}
		if err != nil {
			in.log().Error("inbox: event not handled", "messageId", m.id,
				"key", m.event.Key, "seq", m.event.Seq, "id", m.event.ID, "error", err)
			return
		}
		m.handled = true
	}
}

func (in *Inbox) handle(ctx context.Context, e Event) error {
	// CloudEvents from elsewhere are unique only by source and ID together.
	source := sha256.Sum256([]byte(e.Source))
	guard := fmt.Sprintf("inbox/%s/%s/%x", in.name, e.ID, source[:8])
	tx := in.box.Begin()
	if err := tx.Once(guard); err != nil {
		return err
	}
	ctx = outbox.WithTx(e.withTrace(ctx), tx)
	err := in.run(ctx, tx, e)
	if err == nil {
		if _, err = tx.Commit(ctx); err == nil || errors.Is(err, outbox.ErrAlreadyDone) {
			return nil
		}
	}
	// A repeat meets the state that the first copy left, and the handler may
	// well refuse it. That must not hold the group for ever.
	done, readErr := in.box.Done(ctx, guard)
	if done {
		return nil
	}
	return errors.Join(err, readErr)
}

func (in *Inbox) run(ctx context.Context, tx *outbox.Tx, e Event) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("handler panicked: %v\n%s", p, debug.Stack())
		}
	}()
	return in.handler(ctx, tx, e)
}
