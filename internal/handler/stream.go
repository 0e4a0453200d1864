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
	root := gjson.Parse(payload)
	if !objectOrNull(root) {
		return nil, errors.New("the event is not a JSON object")
	}
	list := root.Get("Records")
	if !list.Exists() && len(root.Map()) > 0 {
		return nil, errors.New("the event has no Records, so it is not from a DynamoDB stream")
	}
	if list.Type != gjson.Null && !list.IsArray() {
		return nil, errors.New("the event's Records is not a list")
	}
	var records []StreamRecord
	for i, r := range list.Array() {
		if !objectOrNull(r) {
			return nil, fmt.Errorf("the event's Records[%d] is not a JSON object", i)
		}
		change := r.Get("dynamodb")
		if !change.Exists() && len(r.Map()) > 0 {
			// Acknowledging it would have a wrongly wired queue delete its message.
			return nil, fmt.Errorf("the event's Records[%d] has no dynamodb member, so it is not from a DynamoDB stream", i)
		}
		record := StreamRecord{EventName: r.Get("eventName").Str, SequenceNumber: change.Get("SequenceNumber").Str}
		if seq, err := strconv.ParseInt(change.Get("Keys.seq.N").Str, 10, 64); err == nil {
			record.Ref = event.Ref{Key: change.Get("Keys.pk.S").Str, Seq: seq}
		}
		records = append(records, record)
	}
	return records, nil
}

func objectOrNull(r gjson.Result) bool { return r.IsObject() || r.Type == gjson.Null }
