package payload

import "fmt"

// Job is what the benchmark asks of its workload function.
type Job struct {
	Mode      string // commit, by-hand, eager or inbox
	Events    int
	Size      int
	PerCommit int  // events, each on its own key; 1 if 0
	Keys      int  // that the events are spread over; 0 for events without a key
	Producers int  // goroutines committing at once; 1 if 0
	Processes int  // doing this job at once; 1 if 0
	OwnItem   bool // each commit also puts an item of the caller's
}

// Key names the n-th ordering key.
func Key(n int) string { return fmt.Sprintf("order-%07d", n) }

// Names that the benchmark and its programs share.
const (
	Table    = "outbox"
	TopicARN = "arn:aws:sns:us-east-1:000000000000:outbox.fifo"
	QueueURL = "http://127.0.0.1/000000000000/outbox.fifo"

	Type   = "order.paid"
	Source = "orders"
)
