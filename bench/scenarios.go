package main

import (
	"slices"
	"strconv"

	"github.com/dynamooutbox/dynamo-outbox/bench/internal/cloud"
)

// scenario is one table: every contender at every load.
type scenario struct {
	name, set   string
	title, note string
	loads       []load
	contenders  []contender
	serialUpTo  int  // the most events that the one-at-a-time model is given
	stress      bool // add a run with shuffled records and 1% of messages failing
	columns     []column
	judge       func(cases [][]*result) []verdict
}

const (
	targets  = "targets"
	wide     = "wide"
	headline = "relay"

	topicQuota = 3000

	speedNote  = "Speed is the fastest plain model's time over the contender's. "
	stressNote = "Inversions counts events delivered ahead of an earlier one of their key, in one more run with 1% of messages failing and any stream records shuffled."
	drainNote  = "Time runs to the full drain: where the relay leaves events to the sweeper, it includes the sweeps but not the wait for the grace period and the schedule."
	sweepNote  = speedNote + "Sweeps follow each other without the schedule's wait. Model (d) gets whole items from its index."
)

var scenarios = slices.Concat(relayScenarios, producerScenarios, sizingScenarios, []scenario{npmScenario})

var relayScenarios = []scenario{
	{
		name: headline, set: targets, title: "Relay: 1,000 records of 700 B on 500 keys with history",
		loads:      []load{{events: 1000}},
		contenders: slices.Insert(slices.Clone(relays), 4, tunedModel), serialUpTo: 1000, stress: true, columns: relayColumns, judge: judgeRelay,
		note: speedNote + "The tuned model and the ceiling have the relay's heap settings, and send each call once as it does.",
	},
	{
		name: "relay-one", set: targets, title: "Relay: one record",
		loads:      []load{{events: 1, repeat: 20}},
		contenders: relays[:2], serialUpTo: 1, judge: judgeOneRecord,
		columns: []column{runsColumn, timeColumn, timed("Own time", sample.own), cpuColumn, opsColumn},
		note:    "Own time is the time during which no call is at the server. It includes all of the Runtime API's work, and the calls' trips over loopback.",
	},
	{
		name: "sweeper", set: targets, title: "Sweeper: a backlog of 100,000 on 50,000 keys with history",
		loads:      []load{{events: 100_000}},
		contenders: sweepers, stress: true, columns: sweeperColumns, judge: judgeSweeper, note: sweepNote,
	},
	{
		name: "sweeper-idle", set: targets, title: "Sweeper: idle, over a million published events",
		loads:      []load{{published: 1_000_000}},
		contenders: []contender{idleSweep}, judge: judgeIdle,
		columns: []column{runsColumn, timeColumn, cpuColumn, total("Calls", calls), total("Items read", itemsRead),
			total("Read units", readUnits), plain("Cost a month", monthlyCost)},
		note: "Figures are for one sweep. The cost is for a sweep a minute: read units, and Lambda requests and time on arm64 with " +
			strconv.Itoa(functionMemory) + " MB, at us-east-1 prices; without logs, metrics or the schedule.",
	},
	{
		name: "cold-start", set: targets, title: "Cold start: from exec to the first poll",
		loads: []load{{repeat: 6}},
		contenders: []contender{
			coldStart("stream-relay", product, relayProgram),
			coldStart("sweeper", product, sweeperProgram),
			coldStart("Model (c)", baseline, baselineProgram, "BASELINE=all"),
		},
		columns: []column{runsColumn, timeColumn, cpuColumn, memoryColumn}, judge: judgeColdStart,
		note: "The binary is in the page cache; Lambda's own setup is not included.",
	},
	{
		name: "sweeper-million", title: "Sweeper: a backlog of 1,000,000 beside one of 100,000",
		loads:      []load{{label: "100,000", events: 100_000}, {label: "1,000,000", events: 1_000_000}},
		contenders: []contender{sweeper}, columns: sweeperColumns, judge: judgeMillion,
	},
	{
		name: "records", set: wide, title: "Relay: 1 to 10,000 records",
		loads: []load{
			{label: "1", events: 1, repeat: 4}, {label: "10", events: 10, repeat: 4},
			{label: "100", events: 100}, {label: "10,000", events: 10_000},
		},
		contenders: relays, serialUpTo: 100, stress: true, columns: relayColumns,
		note: "A batch above Lambda's 6 MB takes several invocations.",
	},
	{
		name: "keys", set: wide, title: "Relay: 1,000 records on one key, skewed keys and distinct keys",
		loads: []load{
			{label: "one key", events: 1000, spread: keyCount(1), slow: true},
			{label: "skewed", events: 1000, spread: skewed},
			{label: "distinct", events: 1000, spread: distinctKeys},
		},
		contenders: relays, stress: true, columns: relayColumns,
		note: "Skewed keys follow Zipf's law over 500 keys. " + drainNote,
	},
	{
		name: "sizes", set: wide, title: "Relay: 1,000 records of 100 B to 200 KB",
		loads: []load{
			{label: "100 B", events: 1000, size: 100}, {label: "8 KB", events: 1000, size: 8 << 10},
			{label: "64 KB", events: 1000, size: 64 << 10}, {label: "200 KB", events: 1000, size: 200 << 10},
		},
		contenders: relays, stress: true, columns: relayColumns,
		note: "The models read the same items as the product, compressed where the producer compresses.",
	},
	{
		name: "memory", set: wide, title: "Relay: one batch of 10,000 records of 200 KB, stored uncompressed",
		loads:      []load{{events: 10_000, size: 200 << 10, raw: true}},
		contenders: []contender{relay}, columns: relayColumns, judge: judgeMemory, note: drainNote,
	},
	{
		name: "throttled-relay", set: wide, title: "Relay: 10,000 records into a topic that takes 3,000 messages a second",
		loads: []load{{events: 10_000, faults: cloud.Faults{Quota: topicQuota}}},
		// Under a quota there is no ceiling but the quota.
		contenders: relays[:4], stress: true, columns: throttledColumns, note: drainNote,
	},
	{
		name: "throttled-sweeper", set: wide, title: "Sweeper: a backlog of 30,000 into a topic that takes 3,000 messages a second",
		loads:      []load{{events: 30_000, faults: cloud.Faults{Quota: topicQuota}}},
		contenders: sweepers, stress: true, columns: throttledColumns, judge: judgeThrottled, note: sweepNote,
	},
	{
		name: "status", set: wide, title: "The CLI's status on a large backlog",
		loads:      []load{{label: "10,000", events: 10_000}, {label: "100,000", events: 100_000}},
		contenders: []contender{{name: "outbox status", drive: status}},
		columns:    []column{runsColumn, timeColumn, cpuColumn, serverColumn, total("Calls", calls), total("Read units", readUnits), memoryColumn},
		note:       "Figures are for one command, from exec to exit. Its memory is sampled every 5 ms.",
	},
}

var throttledColumns = []column{runsColumn, timeColumn, rateColumn, speedColumn, cpuColumn, serverColumn,
	callsColumn, total("Throttled calls", refused), writeColumn, leftColumn, lostColumn, inversionsColumn}
