package emulator

import (
	"context"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/google/uuid"
)

// topics are the emulator's own, since kumo has no PublishBatch. mu also puts
// publishes in one order for every subscriber.
type topics struct {
	mu    sync.Mutex
	byARN map[string]*topic
}

type topic struct {
	attributes    map[string]string
	subscriptions []subscription
	seen          window[accepted]
	published     int
	log           []Message
	logBytes      int
}

type subscription struct {
	SubscriptionArn, TopicArn, Owner, Protocol, Endpoint string

	attributes map[string]string
	filter     filterPolicy
}

// TopicARN returns the ARN of the topic with this name.
func TopicARN(name string) string { return "arn:aws:sns:" + Region + ":" + Account + ":" + name }

func badParameter(format string, args ...any) error {
	return refuse("InvalidParameter", "Invalid parameter: "+format, args...)
}

func (e *Emulator) snsRequest(body []byte) request {
	form, _ := url.ParseQuery(string(body)) // What does not parse is missing, and refused as such.
	operation, arn := form.Get("Action"), form.Get("TopicArn")
	if operation == "CreateTopic" {
		arn = TopicARN(form.Get("Name"))
	} else if sub := form.Get("SubscriptionArn"); sub != "" {
		arn = sub[:max(0, strings.LastIndex(sub, ":"))]
	}
	need := Need{Action: "sns:" + strings.TrimSuffix(operation, "Batch"), Resource: nameOf(arn)}
	return request{"sns", operation, []Need{need}, func(context.Context) ([]byte, error) {
		result, err := e.serveSNS(operation, arn, form)
		if err != nil {
			return nil, err
		}
		var b strings.Builder
		err = xml.NewEncoder(&b).EncodeElement(result, xml.StartElement{Name: xml.Name{Local: operation + "Result"}})
		return fmt.Appendf(nil, `<%sResponse xmlns="http://sns.amazonaws.com/doc/2010-03-31/">%s</%[1]sResponse>`, operation, b.String()), err
	}}
}

func (e *Emulator) serveSNS(operation, arn string, form url.Values) (any, error) {
	if operation == "PublishBatch" {
		return e.publish(arn, form)
	}
	e.topics.mu.Lock()
	defer e.topics.mu.Unlock()
	if operation == "CreateTopic" {
		return e.topics.create(arn, attributesIn(form))
	}
	serve, ok := topicOperations[operation]
	if !ok {
		return nil, refuse("InvalidAction", servesOnly+", and not the action %q", operation)
	}
	t, err := e.topics.find(arn)
	if err != nil {
		return nil, err
	}
	return serve(t, form)
}

var topicOperations = map[string]func(*topic, url.Values) (any, error){
	"GetTopicAttributes": func(t *topic, _ url.Values) (any, error) {
		t.attributes["SubscriptionsConfirmed"] = strconv.Itoa(len(t.subscriptions))
		return attributesOut(t.attributes), nil
	},
	"ListSubscriptionsByTopic": func(t *topic, _ url.Values) (any, error) {
		return struct {
			Subscriptions []subscription `xml:"Subscriptions>member"`
		}{slices.Clone(t.subscriptions)}, nil
	},
	"Subscribe": (*topic).subscribe,
	"Unsubscribe": func(t *topic, form url.Values) (any, error) {
		t.subscriptions = slices.DeleteFunc(t.subscriptions, func(s subscription) bool {
			return s.SubscriptionArn == form.Get("SubscriptionArn")
		})
		return struct{}{}, nil
	},
}

func (ts *topics) find(arn string) (*topic, error) {
	if !strings.HasPrefix(arn, TopicARN("")) {
		return nil, badParameter("TopicArn")
	}
	if t := ts.byARN[arn]; t != nil {
		return t, nil
	}
	return nil, &apiError{code: "NotFound", message: "Topic does not exist", status: http.StatusNotFound}
}

var topicName = regexp.MustCompile(`^[\w-]{1,251}\.fifo$`)

func (ts *topics) create(arn string, attributes map[string]string) (any, error) {
	if !topicName.MatchString(strings.TrimPrefix(arn, TopicARN(""))) || attributes["FifoTopic"] != "true" {
		return nil, badParameter("the local stack has only FIFO topics: name it NAME.fifo and set FifoTopic to true")
	}
	if ts.byARN[arn] == nil {
		attributes["TopicArn"], attributes["Owner"] = arn, Account
		ts.byARN[arn] = &topic{attributes: attributes}
	}
	return struct{ TopicArn string }{arn}, nil
}

func (t *topic) subscribe(form url.Values) (any, error) {
	arn := t.attributes["TopicArn"]
	s := subscription{
		SubscriptionArn: arn + ":" + uuid.NewString(), TopicArn: arn, Owner: Account,
		Protocol: form.Get("Protocol"), Endpoint: form.Get("Endpoint"), attributes: attributesIn(form),
	}
	if s.Protocol != "sqs" || !strings.HasPrefix(s.Endpoint, QueueARN("")) {
		return nil, badParameter("a subscriber must have protocol sqs and an endpoint like %s", QueueARN("NAME"))
	}
	var err error
	if s.filter, err = parseFilterPolicy(s.attributes); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(t.subscriptions, func(old subscription) bool { return old.Endpoint == s.Endpoint }); i < 0 {
		t.subscriptions = append(t.subscriptions, s)
	} else if maps.Equal(s.attributes, t.subscriptions[i].attributes) {
		s = t.subscriptions[i]
	} else {
		return nil, badParameter("Subscription already exists with different attributes")
	}
	return struct{ SubscriptionArn string }{s.SubscriptionArn}, nil
}

// members returns the prefixes of a list's members in a form: "list.1.", "list.2." and so on.
func members(form url.Values, list, field string) (prefixes []string) {
	for i := 1; ; i++ {
		prefix := list + "." + strconv.Itoa(i) + "."
		if !form.Has(prefix + field) {
			return prefixes
		}
		prefixes = append(prefixes, prefix)
	}
}

func attributesIn(form url.Values) map[string]string {
	attributes := map[string]string{}
	for _, p := range members(form, "Attributes.entry", "key") {
		attributes[form.Get(p+"key")] = form.Get(p + "value")
	}
	return attributes
}

func attributesOut(attributes map[string]string) any {
	type entry struct {
		Key   string `xml:"key"`
		Value string `xml:"value"`
	}
	var out struct {
		Entries []entry `xml:"Attributes>entry"`
	}
	for key, value := range attributes {
		out.Entries = append(out.Entries, entry{key, value})
	}
	return out
}
