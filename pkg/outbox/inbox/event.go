package inbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/dynamooutbox/dynamo-outbox/internal/event"
)

// Event is an event as a consumer receives it.
type Event struct {
	ID     string // the same in every repeat
	Type   string
	Source string
	Key    string // empty for an event without a key
	Seq    int64  // from 1 for each key; 0 without a key
	Time   time.Time
	// ExpiresAt is zero if the producer set none. An event can pass it while in
	// the queue; the handler still gets it, and decides.
	ExpiresAt   time.Time
	ContentType string
	Data        []byte // JSON text, or the producer's bytes
	Attrs       map[string]string

	traceParent, traceState string
}

// Parse reads the body and string attributes of an SQS message, delivered raw
// or in an SNS envelope, with a CloudEvents or a plain body.
func Parse(body string, attrs map[string]string) (Event, error) {
	e, err := event.Decode(body, attrs)
	if err != nil {
		return Event{}, fmt.Errorf("inbox: %w", err)
	}
	out := Event{
		ID: e.ID, Type: e.Type, Source: e.Source, Key: e.Key, Seq: e.Seq, Time: e.CreatedAt, ExpiresAt: e.ExpiresAt,
		ContentType: e.ContentType, Attrs: e.Attrs, traceParent: e.TraceParent, traceState: e.TraceState,
	}
	if e.Data != "" {
		out.Data = []byte(e.Data)
	}
	return out, nil
}

// Data decodes an event's JSON data.
func Data[T any](e Event) (T, error) {
	var v T
	if !event.IsJSON(e.ContentType) {
		return v, fmt.Errorf("inbox: event %s holds %s, not JSON", event.Quote(e.ID), event.Quote(e.ContentType))
	}
	if len(e.Data) == 0 {
		return v, fmt.Errorf("inbox: event %s has no data", event.Quote(e.ID))
	}
	err := json.Unmarshal(e.Data, &v)
	// The decoder's errors quote the payload, and a handler's errors get logged.
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return v, fmt.Errorf("inbox: data of event %s: field %q does not fit %s", event.Quote(e.ID), mismatch.Field, mismatch.Type)
	}
	if err != nil {
		return v, fmt.Errorf("inbox: data of event %s does not fit %T (%T)", event.Quote(e.ID), v, err)
	}
	return v, nil
}

// withTrace makes the producer's span the remote parent in ctx.
func (e *Event) withTrace(ctx context.Context) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": e.traceParent, "tracestate": e.traceState})
}
