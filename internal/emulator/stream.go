package emulator

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/aws/aws-lambda-go/events"
)

// maxRecords stands in for a stream's retention: beyond it, the oldest go.
const maxRecords = 200_000

// record adds a KEYS_ONLY record to the table's stream, whatever its view type.
func (e *Emulator) record(t *table, change string, item object) {
	defer e.signal()
	if t.streamARN == "" || e.HasFault(StreamDrop) {
		return
	}
	e.db.records++
	keys := encode(pick(item, t.primary.keys))
	r := events.DynamoDBEventRecord{
		AWSRegion:      Region,
		EventID:        fmt.Sprintf("%032x", e.db.records),
		EventName:      change,
		EventSource:    "aws:dynamodb",
		EventSourceArn: t.streamARN,
		EventVersion:   "1.1",
		Change: events.DynamoDBStreamRecord{
			ApproximateCreationDateTime: events.SecondsEpochTime{Time: e.Now().Truncate(time.Second)},
			SequenceNumber:              fmt.Sprintf("1%020d", e.db.records),
			SizeBytes:                   int64(len(keys)),
			StreamViewType:              "KEYS_ONLY",
		},
	}
	_ = json.Unmarshal(keys, &r.Change.Keys) // The write checked them.
	t.stream = append(t.stream[max(0, len(t.stream)+1-maxRecords):], r)
}

// TakeRecords removes and returns up to limit waiting records of a table's
// stream, oldest first unless the stream is shuffled.
func (e *Emulator) TakeRecords(table string, limit int) []events.DynamoDBEventRecord {
	e.db.mu.Lock()
	defer e.db.mu.Unlock()
	t := e.db.tables[table]
	if t == nil || e.HasFault(StreamStalled) {
		return nil
	}
	if e.HasFault(StreamShuffle) {
		// Seeded by the writes so far, so that a run can be repeated.
		rand.New(rand.NewPCG(1, uint64(e.db.records))).Shuffle(len(t.stream), func(i, j int) {
			t.stream[i], t.stream[j] = t.stream[j], t.stream[i]
		})
	}
	n := min(limit, len(t.stream))
	taken := slices.Clone(t.stream[:n])
	t.stream = t.stream[n:]
	return taken
}
