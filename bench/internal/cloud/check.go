package cloud

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
)

type owed struct {
	key
	id string
}

// Outcome compares what the topic delivered with the events that were stored.
type Outcome struct {
	Events     int // stored as unsettled, by Seed or by a producer
	Delivered  int
	Lost       int // neither delivered nor still unsettled
	Inversions int // delivered while an earlier event of the key was not
}

// Check judges the run. It fails if a message belongs to no event or is in the
// wrong group, or if a sampled body is not its event's; validData, unless nil,
// judges that body's data.
func (a *Account) Check(validData func(pk string, seq int64, data []byte) bool) (Outcome, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	arrival := make(map[string]int, len(a.delivered))
	for i, d := range slices.Backward(a.delivered) {
		arrival[d.id] = i
	}
	slices.SortFunc(a.owed, func(x, y owed) int { return cmp.Or(cmp.Compare(x.pk, y.pk), cmp.Compare(x.seq, y.seq)) })

	o := Outcome{Events: len(a.owed)}
	latest := 0 // the last arrival among the key's earlier events
	for i, e := range a.owed {
		if i == 0 || e.pk != a.owed[i-1].pk {
			latest = 0
		} else if e.seq == a.owed[i-1].seq {
			return o, fmt.Errorf("settled event %v became unsettled", e.key)
		}
		at, delivered := arrival[e.id]
		if !delivered {
			latest = math.MaxInt
			if it := a.items[e.key]; it.entry == nil || it.json.get("id").get("S").text() != e.id {
				o.Lost++
			}
			continue
		}
		o.Delivered++
		if at < latest {
			o.Inversions++
		}
		latest = max(latest, at)
		if err := a.delivered[at].check(e, validData); err != nil {
			return o, err
		}
	}
	if strays := len(arrival) - o.Delivered; strays > 0 {
		return o, fmt.Errorf("%d messages belong to no unsettled event", strays)
	}
	return o, nil
}

func (d delivery) check(e owed, validData func(string, int64, []byte) bool) error {
	if d.group != e.pk {
		return fmt.Errorf("event %v went to group %q", e.key, d.group)
	}
	if d.body == nil {
		return nil
	}
	var body struct {
		ID   string
		Data json.RawMessage
	}
	if err := json.Unmarshal([]byte(unescape(d.body)), &body); err != nil {
		return fmt.Errorf("message of event %v: %w", e.key, err)
	}
	if body.ID != e.id || validData != nil && !validData(e.pk, e.seq, body.Data) {
		return fmt.Errorf("message of event %v has the wrong ID or data", e.key)
	}
	return nil
}
