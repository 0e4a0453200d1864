package event

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"time"
)

// Decode reads a message as a queue delivered it: raw or inside an SNS
// notification, with a CloudEvents or a plain body. attrs are the SQS message
// attributes. An event without a key comes back with a zero Ref.
func Decode(body string, attrs map[string]string) (*Event, error) {
	attrs = maps.Clone(attrs)
	// Raw delivery always brings attributes, so a plain body that happens to
	// look like a notification is never unwrapped.
	if attrs[attrType] == "" {
		body, attrs = unwrap(body, attrs)
	}
	if attrs[attrContext] != "" {
		return decodePlain(body, attrs)
	}

	var v envelope
	var raw map[string]json.RawMessage
	err := json.Unmarshal([]byte(body), &raw)
	for _, m := range v.members() {
		if text, ok := raw[m.name]; ok && err == nil {
			err = json.Unmarshal(text, m.value)
		}
	}
	if err != nil || v.SpecVersion != "1.0" {
		// The decoder's error can quote the payload, and this one gets logged.
		return nil, errors.New("message is neither a CloudEvents 1.0 JSON event nor a plain outbox message")
	}
	e, err := v.event(attrs)
	if err != nil {
		return nil, err
	}
	e.Data = string(raw["data"])
	if v.DataBase64 != "" {
		data, err := base64.StdEncoding.DecodeString(v.DataBase64)
		if err != nil {
			return nil, fmt.Errorf("data_base64: %w", err)
		}
		e.Data, e.Binary = string(data), true
	}
	return e, nil
}

// unwrap returns the message inside an SNS notification, and anything else as it is.
func unwrap(body string, attrs map[string]string) (string, map[string]string) {
	var n struct {
		Type, TopicArn, Message string
		MessageAttributes       map[string]struct{ Value string }
	}
	if json.Unmarshal([]byte(body), &n) != nil || n.Type != "Notification" || n.TopicArn == "" {
		return body, attrs
	}
	attrs = make(map[string]string, len(n.MessageAttributes))
	for name, a := range n.MessageAttributes {
		attrs[name] = a.Value
	}
	return n.Message, attrs
}

func decodePlain(body string, attrs map[string]string) (*Event, error) {
	context, contextErr := url.ParseQuery(attrs[attrContext])
	id, idErr := url.PathUnescape(attrs[attrID])
	key, keyErr := url.PathUnescape(attrs[attrKey])
	if err := cmp.Or(contextErr, idErr, keyErr); err != nil {
		return nil, fmt.Errorf("attributes of a plain message: %w", err)
	}
	v := envelope{ID: id, Type: attrs[attrType], Key: key, Sequence: attrs[attrSequence]}
	for _, m := range v.members() {
		if m.context {
			*m.value = context.Get(m.name)
		}
	}
	for _, name := range []string{attrContext, attrID, attrKey, attrSequence} {
		delete(attrs, name)
	}
	e, err := v.event(attrs)
	if err != nil {
		return nil, err
	}
	e.Data, e.Binary, e.Plain = body, !IsJSON(e.ContentType), true
	return e, nil
}

func (v *envelope) event(attrs map[string]string) (*Event, error) {
	if v.ID == "" || v.Type == "" {
		return nil, errors.New("message has no id or no type")
	}
	e := &Event{
		ID: v.ID, Type: v.Type, Source: v.Source, ContentType: cmp.Or(v.ContentType, JSON),
		TraceParent: v.TraceParent, TraceState: v.TraceState,
	}
	e.Key = v.Key
	delete(attrs, attrType)
	if len(attrs) > 0 {
		e.Attrs = attrs
	}
	var seqErr, timeErr, expiryErr error
	if v.Sequence != "" {
		e.Seq, seqErr = strconv.ParseInt(v.Sequence, 10, 64)
	}
	if v.Time != "" {
		e.CreatedAt, timeErr = time.Parse(time.RFC3339, v.Time)
	}
	if v.ExpiryTime != "" {
		e.ExpiresAt, expiryErr = time.Parse(time.RFC3339, v.ExpiryTime)
	}
	if err := cmp.Or(seqErr, timeErr, expiryErr); err != nil {
		return nil, fmt.Errorf("event %s: %w", Quote(v.ID), err)
	}
	return e, nil
}
