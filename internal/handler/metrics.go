package handler

import (
	"encoding/json"
	"time"

	"github.com/dynamooutbox/dynamo-outbox/internal/engine"
)

// Where the metrics are found in CloudWatch.
const (
	Namespace = "DynamoOutbox"
	Dimension = "Table"
)

type metric struct {
	Name  string
	Unit  string
	value any
}

func count(name string, n int) metric { return metric{name, "Count", n} }

func reportMetrics(published string, r engine.Report) []metric {
	metrics := []metric{
		count(published, r.Published), count("Failed", r.Failed), count("Parked", r.Parked), count("Expired", r.Expired),
	}
	if len(r.Lags) > 0 {
		lags := make([]int64, len(r.Lags))
		for i, lag := range r.Lags {
			lags[i] = lag.Milliseconds()
		}
		metrics = append(metrics, metric{"PublishLag", "Milliseconds", lags})
	}
	return metrics
}

func sweepMetrics(s engine.Summary) []metric {
	metrics := reportMetrics("PublishedBySweeper", s.Report)
	if !s.Complete {
		// Part of a backlog could pass for a healthy one.
		return append(metrics, count("SweepCompleted", 0))
	}
	return append(metrics, count("SweepCompleted", 1),
		count("Backlog", s.Backlog), count("ParkedBacklog", s.ParkedBacklog), metric{"OldestAge", "Seconds", s.OldestAge})
}

// emit writes one line in CloudWatch's embedded metric format.
func (h *Handlers) emit(metrics []metric) {
	line := map[string]any{
		Dimension: h.Settings.Table,
		"_aws": map[string]any{
			"Timestamp": time.Now().UnixMilli(),
			"CloudWatchMetrics": []any{map[string]any{
				"Namespace": Namespace, "Dimensions": [][]string{{Dimension}}, "Metrics": metrics,
			}},
		},
	}
	for _, m := range metrics {
		line[m.Name] = m.value
	}
	if err := json.NewEncoder(h.Metrics).Encode(line); err != nil {
		h.Engine.Log.Warn("writing metrics", "error", err)
	}
}
