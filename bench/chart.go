package main

import (
	"fmt"
	"html"

	"github.com/dynamooutbox/dynamo-outbox/bench/internal/cloud"
)

// chart draws events a second as one bar for each contender.
func chart(results []*result) []byte {
	const width, left, longest, top, step = 760, 220, 330, 80, 30
	fastest := 0.0
	for _, r := range results {
		fastest = max(fastest, median(r, rate))
	}
	title := fmt.Sprintf("Events a second, relaying %s stream records on one core", thousands(float64(results[0].samples[0].count)))
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" role="img" font-family="sans-serif" font-size="13" fill="#222">
<title>%[3]s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">%[3]s</text>
<text x="12" y="44" fill="#555">Latency is injected, not measured on AWS: %v a DynamoDB call, %v an SNS call</text>
<text x="12" y="62" fill="#555">Order is checked in another run, with the records shuffled and 1%% of messages failing</text>
`, width, top+step*len(results)+4, title, cloud.TableLatency, cloud.TopicLatency)
	colours := map[role]string{product: "#1f6feb", baseline: "#8b949e", reference: "#d0d7de"}
	for i, r := range results {
		y, length := top+step*i, max(1, int(longest*median(r, rate)/fastest))
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+15, html.EscapeString(r.name))
		svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%d" height="20" fill="%s"/>`, left, y, length, colours[r.role])
		svg = fmt.Appendf(svg, `<text x="%d" y="%d">%s <tspan fill="#555">(%s out of order)</tspan></text>`+"\n",
			left+length+8, y+15, thousands(median(r, rate)), inversionsColumn.cell(r, results))
	}
	return append(svg, "</svg>\n"...)
}
