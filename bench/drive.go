package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/aws/aws-lambda-go/events"
)

var (
	relay = contender{name: "dynamo-outbox", drive: func(r *run) error {
		if err := r.stream(relayProgram, false); err != nil {
			return err
		}
		return r.sweep(sweeperProgram)
	}}
	sweeper = contender{name: "dynamo-outbox", drive: func(r *run) error { return r.sweep(sweeperProgram) }}

	relays = []contender{
		relay,
		streamModel("Model (a): one at a time", "serial", baseline),
		streamModel("Model (b): 30 at a time", "pool", baseline),
		streamModel("Model (c): all at once", "all", baseline),
		streamModel("Ceiling: unordered, unmarked", "ceiling", reference),
	}
	// The product spends memory to collect less often; this shows what that is worth to a model.
	tunedModel = streamModel("Model (c) with GOGC=400", "all", reference, "GOGC=400")
	sweepers   = []contender{
		sweeper,
		{name: "Model (d): pages of 1,000", role: baseline, env: []string{"BASELINE=sweeper"},
			drive: func(r *run) error { return r.sweep(baselineProgram) }},
	}
)

func streamModel(name, model string, role role, env ...string) contender {
	return contender{name: name, role: role, env: append(env, "BASELINE="+model), serial: model == "serial",
		drive: func(r *run) error { return r.stream(baselineProgram, true) }}
}

// stream delivers the account's events as one shard would: up to 10,000 records
// or 6 MB an invocation, resuming from the first record reported as failed.
func (r *run) stream(program string, withImages bool) error {
	records := r.records(withImages)
	for next, stalls := 0, 0; next < len(records); {
		batch, end := []byte(`{"Records":[`), next
		for ; end < len(records) && end-next < 10_000 && len(batch)+len(records[end]) < 6<<20; end++ {
			batch = append(append(batch, records[end]...), ',')
		}
		body, err := r.invoke(program, append(batch[:len(batch)-1], "]}"...))
		if err != nil {
			return err
		}
		var response events.DynamoDBEventResponse
		if err := json.Unmarshal(body, &response); err != nil {
			return fmt.Errorf("response to a stream batch: %w", err)
		}
		for _, failure := range response.BatchItemFailures {
			i, err := strconv.Atoi(failure.ItemIdentifier[min(1, len(failure.ItemIdentifier)):])
			if err != nil || i < next {
				return fmt.Errorf("failed record %q is not in the batch", failure.ItemIdentifier)
			}
			end = min(end, i)
		}
		if stalls++; end > next {
			next, stalls = end, 0
		} else if stalls == 100 {
			return errors.New("one record failed 100 times")
		}
	}
	r.relayTime = r.time
	if r.role != reference {
		r.left = r.account.Unsettled()
	}
	return nil
}

// records returns a stream record for each event. The sequence number is a 1
// and then the record's position.
func (r *run) records(withImages bool) [][]byte {
	keys, images := r.account.Inserted()
	if r.shuffled {
		rand.New(rand.NewPCG(3, 4)).Shuffle(len(keys), func(i, j int) {
			keys[i], keys[j], images[i], images[j] = keys[j], keys[i], images[j], images[i]
		})
	}
	records := make([][]byte, len(keys))
	for i, key := range keys {
		view, size := `"StreamViewType":"KEYS_ONLY"`, len(key)
		if withImages {
			view, size = `"NewImage":`+string(images[i])+`,"StreamViewType":"NEW_IMAGE"`, len(images[i])
		}
		records[i] = fmt.Appendf(nil, `{"eventID":"%032x","eventName":"INSERT","eventVersion":"1.1","eventSource":"aws:dynamodb",`+
			`"awsRegion":"us-east-1","dynamodb":{"ApproximateCreationDateTime":%d,"Keys":%s,%s,"SequenceNumber":"1%025[1]d","SizeBytes":%[5]d},`+
			`"eventSourceARN":"arn:aws:dynamodb:us-east-1:000000000000:table/outbox/stream/2027-01-01T00:00:00.000"}`,
			i, time.Now().Unix(), key, view, size)
	}
	return records
}

// sweep invokes a sweeper until nothing is unsettled, without the schedule's
// wait in between. Only a sweep that settles nothing is followed by a pause,
// for retries to fall due; it counts.
func (r *run) sweep(program string) error {
	for left, stalls := r.account.Unsettled(), 0; left > 0; {
		if _, err := r.invoke(program, []byte("{}")); err != nil {
			return err
		}
		if now := r.account.Unsettled(); now < left {
			left, stalls = now, 0
			continue
		}
		if stalls++; stalls == 120 {
			return fmt.Errorf("%d sweeps in a row left %d events unsettled", stalls, left)
		}
		time.Sleep(time.Second)
		r.time += time.Second
	}
	return nil
}

// idleSweep sweeps once, with nothing to do.
var idleSweep = contender{name: "dynamo-outbox", drive: func(r *run) error {
	_, err := r.invoke(sweeperProgram, []byte("{}"))
	return err
}}

// coldStart times a new process from exec to its first poll.
func coldStart(name string, role role, program string, env ...string) contender {
	return contender{name: name, role: role, env: env, drive: func(r *run) error {
		f, err := r.bench.start(program, r.environment(program))
		if err != nil {
			return err
		}
		defer f.stop()
		r.time, r.cpu, r.memory = f.initTime, cpuTime(f.cmd.Process.Pid), peakMemory(f.cmd.Process.Pid)
		return nil
	}}
}
