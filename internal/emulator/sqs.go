package emulator

import (
	"bytes"
	"context"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	kumoQueueHost = "http://localhost:4566/"
	// hidden starts the message attributes in which system attributes travel
	// through kumo, which does not show them to receivers. AWS reserves it.
	hidden = "AWS."
	// forever is how long kumo hides a received message, in seconds.
	forever = 1 << 30
)

// queues keeps the messages that were received and not yet deleted. kumo would
// put them back in any order, which breaks a FIFO group, and wake no long poll.
type queues struct {
	mu     sync.Mutex
	leases map[string][]*lease // by queue name, in the order first received
}

type lease struct {
	message  object
	group    string
	receives int
	until    time.Time
}

// QueueURL returns the URL of the queue with this name.
func (e *Emulator) QueueURL(name string) string { return e.URL + "/" + Account + "/" + name }

// QueueARN returns the ARN of the queue with this name.
func QueueARN(name string) string { return "arn:aws:sqs:" + Region + ":" + Account + ":" + name }

func nameOf(arn string) string { return arn[strings.LastIndex(arn, ":")+1:] }

// onQueue makes a call to kumo about one queue.
func (e *Emulator) onQueue(operation, name string, in object) ([]byte, error) {
	in["QueueName"] = e.prefix + name
	in["QueueUrl"] = kumoQueueHost + Account + "/" + e.prefix + name
	return e.kumo(sqsTarget, operation, in)
}

func (e *Emulator) sqsRequest(operation string, body []byte, host string) request {
	in := decode(body)
	name := get[string](in, "QueueName")
	if url := get[string](in, "QueueUrl"); url != "" {
		name = path.Base(url)
	}
	need := Need{Action: "sqs:" + strings.TrimSuffix(operation, "Batch"), Resource: name}
	return request{"sqs", operation, []Need{need}, func(ctx context.Context) ([]byte, error) {
		switch {
		case in == nil:
			return nil, refuse("InvalidParameterValue", "the request is not a JSON object")
		case operation == "ReceiveMessage":
			return e.receive(ctx, name, in)
		}
		reply, err := e.manageQueue(operation, name, in)
		// By the name the caller used, since a container knows this host by another.
		return bytes.ReplaceAll(reply, []byte(kumoQueueHost), []byte("http://"+host+"/")), err
	}}
}

func (e *Emulator) manageQueue(operation, name string, in object) ([]byte, error) {
	e.queues.mu.Lock()
	defer e.queues.mu.Unlock()
	defer e.signal()
	entries := append(objects(in["Entries"]), in)
	switch strings.TrimSuffix(operation, "Batch") {
	case "SendMessage":
		for _, entry := range entries {
			hide(entry)
		}
	case "ListQueues":
		in["QueueNamePrefix"] = e.prefix + get[string](in, "QueueNamePrefix")
	case "ChangeMessageVisibility":
		for _, entry := range entries {
			for _, l := range e.queues.leases[name] {
				if l.message["ReceiptHandle"] == entry["ReceiptHandle"] {
					l.until = e.Now().Add(seconds(entry["VisibilityTimeout"]))
				}
			}
			entry["VisibilityTimeout"] = forever
		}
	}
	reply, err := e.onQueue(operation, name, in)
	if err != nil {
		return nil, err
	}
	switch operation {
	case "DeleteMessage", "DeleteMessageBatch":
		e.queues.leases[name] = slices.DeleteFunc(e.queues.leases[name], func(l *lease) bool {
			return slices.ContainsFunc(entries, func(entry object) bool {
				return l.message["ReceiptHandle"] == entry["ReceiptHandle"]
			})
		})
	case "DeleteQueue", "PurgeQueue":
		delete(e.queues.leases, name)
	}
	return reply, nil
}

func (e *Emulator) dropQueues() {
	reply, _ := e.manageQueue("ListQueues", "", object{})
	for _, url := range get[[]any](decode(reply), "QueueUrls") {
		_, _ = e.manageQueue("DeleteQueue", path.Base(url.(string)), object{})
	}
}

// hide copies a message's group and deduplication IDs into its attributes.
func hide(send object) {
	attributes := object{}
	maps.Copy(attributes, get[object](send, "MessageAttributes"))
	for _, name := range []string{"MessageGroupId", "MessageDeduplicationId"} {
		if value := get[string](send, name); value != "" {
			attributes[hidden+name] = object{"DataType": "String", "StringValue": value}
		}
	}
	send["MessageAttributes"] = attributes
}

// seconds reads a duration given as a JSON number or as text.
func seconds(v any) time.Duration { return time.Duration(number(v)) * time.Second }

func number(v any) int {
	n, _ := strconv.Atoi(strings.Trim(string(encode(v)), `"`))
	return n
}

func (e *Emulator) receive(ctx context.Context, name string, in object) ([]byte, error) {
	reply, err := e.onQueue("GetQueueAttributes", name, object{"AttributeNames": []string{"All"}})
	if err != nil {
		return nil, err
	}
	// The request's settings go over the queue's.
	settings := get[object](decode(reply), "Attributes")
	settings["WaitTimeSeconds"], settings["MaxNumberOfMessages"] = settings["ReceiveMessageWaitTimeSeconds"], 1
	maps.Copy(settings, in)
	limit, wait := number(settings["MaxNumberOfMessages"]), seconds(settings["WaitTimeSeconds"])
	if limit < 1 || limit > 10 || wait < 0 || wait > 20*time.Second {
		return nil, refuse("InvalidParameterValue", "MaxNumberOfMessages must be 1 to 10, and WaitTimeSeconds 0 to 20")
	}
	for deadline := time.Now().Add(wait); ; {
		changed := e.Changed()
		messages, err := e.lend(name, limit, settings)
		if err != nil || len(messages) > 0 || !time.Now().Before(deadline) {
			return encode(object{"Messages": messages}), err
		}
		select {
		case <-changed:
		case <-time.After(100 * time.Millisecond): // A lease or a delay may have ended.
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// lend hands out messages whose lease has ended, then new ones.
func (e *Emulator) lend(name string, limit int, settings object) ([]object, error) {
	e.queues.mu.Lock()
	defer e.queues.mu.Unlock()
	due, err := e.returned(name, settings)
	if err != nil {
		return nil, err
	}
	due = due[:min(limit, len(due))]
	if len(due) < limit {
		reply, err := e.onQueue("ReceiveMessage", name, object{
			"MaxNumberOfMessages": limit - len(due), "VisibilityTimeout": forever, "WaitTimeSeconds": 0,
		})
		if err != nil {
			return nil, err
		}
		for _, message := range objects(decode(reply)["Messages"]) {
			l := &lease{message: message}
			if settings["FifoQueue"] == "true" {
				l.group = get[string](get[object](get[object](message, "MessageAttributes"), hidden+"MessageGroupId"), "StringValue")
			}
			due, e.queues.leases[name] = append(due, l), append(e.queues.leases[name], l)
		}
	}
	messages := make([]object, len(due))
	for i, l := range due {
		l.receives++
		l.until = e.Now().Add(seconds(settings["VisibilityTimeout"]))
		messages[i] = l.show(settings)
	}
	return messages, nil
}

// returned lists the ended leases of groups with nothing in flight, after
// moving those received too often to the dead-letter queue.
func (e *Emulator) returned(name string, settings object) (due []*lease, err error) {
	now, busy := e.Now(), map[string]bool{}
	for _, l := range e.queues.leases[name] {
		busy[l.group] = busy[l.group] || l.group != "" && l.until.After(now)
	}
	redrive := decode([]byte(get[string](settings, "RedrivePolicy")))
	for _, l := range slices.Clone(e.queues.leases[name]) {
		switch {
		case busy[l.group] || l.until.After(now):
		case redrive == nil || l.receives < number(redrive["maxReceiveCount"]):
			due = append(due, l)
		default:
			if _, err := e.onQueue("SendMessage", nameOf(get[string](redrive, "deadLetterTargetArn")), object{
				"MessageBody": l.message["Body"], "MessageAttributes": l.message["MessageAttributes"],
				"MessageGroupId": l.group, "MessageDeduplicationId": l.message["MessageId"],
			}); err != nil {
				return nil, err
			}
			if _, err := e.onQueue("DeleteMessage", name, object{"ReceiptHandle": l.message["ReceiptHandle"]}); err != nil {
				return nil, err
			}
			e.queues.leases[name] = slices.DeleteFunc(e.queues.leases[name], func(other *lease) bool { return other == l })
		}
	}
	return due, nil
}

// show returns the message with the attributes that a request asked for.
func (l *lease) show(in object) object {
	system, own := maps.Clone(get[object](l.message, "Attributes")), object{}
	system["ApproximateReceiveCount"] = strconv.Itoa(l.receives)
	if l.group != "" {
		system["SequenceNumber"] = l.message["SequenceNumber"]
	}
	for name, value := range get[object](l.message, "MessageAttributes") {
		if name, ok := strings.CutPrefix(name, hidden); ok {
			system[name] = get[string](value.(object), "StringValue")
		} else {
			own[name] = value
		}
	}
	message := pick(l.message, []string{"MessageId", "ReceiptHandle", "Body", "MD5OfBody"})
	message["Attributes"] = asked(system, slices.Concat(get[[]any](in, "AttributeNames"), get[[]any](in, "MessageSystemAttributeNames")))
	message["MessageAttributes"] = asked(own, get[[]any](in, "MessageAttributeNames"))
	return message
}

func asked(attributes object, patterns []any) object {
	maps.DeleteFunc(attributes, func(name string, _ any) bool {
		return !slices.ContainsFunc(patterns, func(p any) bool {
			pattern, _ := p.(string)
			prefix, wild := strings.CutSuffix(pattern, ".*")
			return pattern == "All" || pattern == name || wild && strings.HasPrefix(name, prefix)
		})
	})
	return attributes
}
