package emulator

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
)

const (
	deduplicationWindow = 5 * time.Minute
	defaultMessageSize  = 262_144
	// maxLog bounds what Accepted keeps of each topic, in bytes.
	maxLog = 128 << 20
)

// Message is one entry of a PublishBatch.
type Message struct {
	TopicARN, GroupID, DeduplicationID, Body string
	// Attributes holds the values; binary ones are in base64.
	Attributes map[string]string
	// MessageID is set once the topic has accepted the message.
	MessageID string

	entryID string
	types   map[string]string // of Attributes
}

type accepted struct {
	ID             string `xml:"Id"`
	MessageID      string `xml:"MessageId"`
	SequenceNumber string
}

type failed struct {
	ID            string `xml:"Id"`
	Code, Message string
	SenderFault   bool
}

// Accepted returns what a topic took, in order and without the repeats that it
// dropped. Past 128 MB, the oldest messages are forgotten.
func (e *Emulator) Accepted(topicARN string) []Message {
	e.topics.mu.Lock()
	defer e.topics.mu.Unlock()
	if t := e.topics.byARN[topicARN]; t != nil {
		return slices.Clone(t.log)
	}
	return nil
}

func (e *Emulator) publish(arn string, form url.Values) (any, error) {
	batch := parseBatch(arn, form)
	verdicts := make([]Verdict, len(batch))
	for i, m := range batch {
		if verdicts[i] = e.faults.judge(m); verdicts[i].WholeRequest {
			return nil, refuse(verdicts[i].Code, "injected fault")
		}
	}
	e.topics.mu.Lock()
	defer e.topics.mu.Unlock()
	t, err := e.topics.find(arn)
	if err != nil {
		return nil, err
	}
	if err := t.check(batch); err != nil {
		return nil, err
	}
	var result struct {
		Successful []accepted `xml:"Successful>member"`
		Failed     []failed   `xml:"Failed>member"`
	}
	for i, m := range batch {
		if code := verdicts[i].Code; code != "" {
			result.Failed = append(result.Failed, failed{m.entryID, code, "injected fault", code != "InternalError"})
		} else if !verdicts[i].Missing {
			result.Successful = append(result.Successful, e.accept(t, m))
		}
	}
	e.signal()
	return result, nil
}

func parseBatch(arn string, form url.Values) (batch []Message) {
	for _, p := range members(form, "PublishBatchRequestEntries.member", "Id") {
		m := Message{
			TopicARN: arn, entryID: form.Get(p + "Id"), Body: form.Get(p + "Message"),
			GroupID: form.Get(p + "MessageGroupId"), DeduplicationID: form.Get(p + "MessageDeduplicationId"),
			Attributes: map[string]string{}, types: map[string]string{},
		}
		for _, a := range members(form, p+"MessageAttributes.entry", "Name") {
			name := form.Get(a + "Name")
			m.types[name] = form.Get(a + "Value.DataType")
			m.Attributes[name] = form.Get(a + "Value." + valueField(m.types[name]))
		}
		batch = append(batch, m)
	}
	return batch
}

func valueField(dataType string) string {
	if dataType == "Binary" {
		return "BinaryValue"
	}
	return "StringValue"
}

func (m Message) size() int {
	n := len(m.Body)
	for name, value := range m.Attributes {
		n += len(name) + len(m.types[name]) + len(value)
	}
	return n
}

var (
	validEntryID   = regexp.MustCompile(`^[\w-]{1,80}$`)
	validFIFOID    = regexp.MustCompile(`^[!-~]{1,128}$`)
	validAttribute = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	reservedName   = regexp.MustCompile(`(?i)^(aws|amazon)\.`)
)

// check applies PublishBatch's limits. AWS does not say whether an invalid
// entry fails alone; here it fails the request, the harder case for a caller.
func (t *topic) check(batch []Message) error {
	switch {
	case len(batch) == 0:
		return refuse("EmptyBatchRequest", "The batch request doesn't contain any entries")
	case len(batch) > 10:
		return refuse("TooManyEntriesInBatchRequest", "The batch request contains more than 10 entries")
	}
	size, ids := 0, map[string]bool{}
	for _, m := range batch {
		switch {
		case !validEntryID.MatchString(m.entryID):
			return refuse("InvalidBatchEntryId", "An entry's Id must be 1 to 80 letters, digits, hyphens or underscores")
		case ids[m.entryID]:
			return refuse("BatchEntryIdsNotDistinct", "Two or more entries have the same Id")
		case m.Body == "" || !utf8.ValidString(m.Body):
			return badParameter("Message must be UTF-8 and not empty")
		case !validFIFOID.MatchString(m.GroupID):
			return badParameter("MessageGroupId must be 1 to 128 ASCII letters, digits or punctuation marks")
		case !validFIFOID.MatchString(t.deduplicationID(m)):
			return badParameter("MessageDeduplicationId must be 1 to 128 ASCII letters, digits or punctuation marks")
		}
		for name, value := range m.Attributes {
			if len(name) > 256 || !validAttribute.MatchString(name) || reservedName.MatchString(name) ||
				value == "" || strings.ContainsFunc(value, func(r rune) bool { return r > 0xFFFF }) {
				return refuse("ParameterValueInvalid", "The message attribute %q has an invalid name or value", name)
			}
		}
		size, ids[m.entryID] = size+m.size(), true
	}
	limit, _ := strconv.Atoi(t.attributes["MaximumMessageSize"])
	if limit = cmp.Or(limit, defaultMessageSize); size > limit {
		return refuse("BatchRequestTooLong", "The entries hold %d bytes in all, and the limit is %d", size, limit)
	}
	return nil
}

func (t *topic) deduplicationID(m Message) string {
	if m.DeduplicationID == "" && t.attributes["ContentBasedDeduplication"] == "true" {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(m.Body)))
	}
	return m.DeduplicationID
}

// accept delivers a message, unless it repeats one of the last five minutes.
func (e *Emulator) accept(t *topic, m Message) accepted {
	m.DeduplicationID = t.deduplicationID(m)
	key := m.DeduplicationID
	if t.attributes["FifoThroughputScope"] == "MessageGroup" {
		key += " " + m.GroupID
	}
	receipt, repeat := t.seen.get(key, e.Now())
	if !repeat {
		t.published++
		m.MessageID = uuid.NewString()
		receipt = accepted{MessageID: m.MessageID, SequenceNumber: fmt.Sprintf("1%019d", t.published)}
		t.seen.put(key, receipt, e.Now().Add(deduplicationWindow))
		t.log, t.logBytes = append(t.log, m), t.logBytes+m.size()
		for t.logBytes > maxLog {
			t.logBytes -= t.log[0].size()
			t.log = t.log[1:]
		}
		for _, s := range t.subscriptions {
			e.deliver(s, m, receipt.SequenceNumber)
		}
	}
	receipt.ID = m.entryID
	return receipt
}

// deliver fails as SNS does, without telling the publisher: when the queue is
// gone, or a raw message has more attributes than SQS takes.
func (e *Emulator) deliver(s subscription, m Message, sequence string) {
	raw := s.attributes["RawMessageDelivery"] == "true"
	if !s.filter.allows(m.Attributes) || raw && len(m.Attributes) > 10 {
		return
	}
	attributes := object{}
	for name, value := range m.Attributes {
		if raw {
			attributes[name] = object{"DataType": m.types[name], valueField(m.types[name]): value}
		} else {
			attributes[name] = object{"Type": m.types[name], "Value": value}
		}
	}
	send := object{"MessageBody": m.Body, "MessageAttributes": attributes}
	if !raw {
		send = object{"MessageBody": string(encode(object{
			"Type": "Notification", "MessageId": m.MessageID, "SequenceNumber": sequence, "TopicArn": m.TopicARN,
			"Message": m.Body, "Timestamp": e.Now().UTC().Format("2006-01-02T15:04:05.000Z"), "MessageAttributes": attributes,
		}))}
	}
	if strings.HasSuffix(s.Endpoint, ".fifo") {
		send["MessageGroupId"], send["MessageDeduplicationId"] = m.GroupID, m.DeduplicationID
		hide(send)
		// The topic has deduplicated already, and kumo's clock does not follow Advance.
		send["MessageDeduplicationId"] = m.MessageID
	}
	_, _ = e.onQueue("SendMessage", nameOf(s.Endpoint), send)
}
