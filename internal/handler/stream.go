package handler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/dynamooutbox/dynamo-outbox/internal/event"
)

// StreamRecord is what the relay reads of one change to the table. Ref is zero
// where the item's keys are not an outbox's.
type StreamRecord struct {
	EventName, SequenceNumber string
	event.Ref
}

func (r *StreamRecord) announcesEvent() bool { return r.EventName == "INSERT" && r.IsEvent() }

// Stream is Relay as a lambda.Handler. No call can start until the payload is
// parsed, which gjson does in a third of the time that the library would take.
type Stream struct{ *Handlers }

// Invoke implements lambda.Handler.
func (s Stream) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	records, err := parseRecords(string(payload))
	if err != nil {
		return nil, err
	}
	return json.Marshal(s.Relay(ctx, records))
}

func parseRecords(payload string) ([]StreamRecord, error) {
	if !gjson.Valid(payload) {
		return nil, errors.New("the event is not valid JSON")
	}
	list, err := member(gjson.Parse(payload), "Records")
	if err != nil {
		return nil, fmt.Errorf("the event %w", err)
	}
	if list.Type != gjson.Null && !list.IsArray() {
		return nil, errors.New("the event's Records is not a list")
	}
	var records []StreamRecord
	for i, r := range list.Array() {
		change, err := member(r, "dynamodb")
		if err != nil {
			return nil, fmt.Errorf("the event's Records[%d] %w", i, err)
		}
		record := StreamRecord{EventName: r.Get("eventName").Str, SequenceNumber: change.Get("SequenceNumber").Str}
		if seq, err := strconv.ParseInt(change.Get("Keys.seq.N").Str, 10, 64); err == nil {
			record.Ref = event.Ref{Key: change.Get("Keys.pk.S").Str, Seq: seq}
		}
		records = append(records, record)
	}
	return records, nil
}

// member reads a member that every stream event has, and that only a null or
// empty object may lack: acknowledging another source's event would have a
// wrongly wired queue delete its message.
func member(object gjson.Result, name string) (gjson.Result, error) {
	if !object.IsObject() && object.Type != gjson.Null {
		return gjson.Result{}, errors.New("is not a JSON object")
	}
	value := object.Get(name)
	if !value.Exists() && len(object.Map()) > 0 {
		return value, fmt.Errorf("has no %s member, so it is not from a DynamoDB stream", name)
	}
	return value, nil
}
