package topic

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
)

// A Route sends the event types that match Pattern to the topic ARN. A pattern
// is a whole type, or a prefix followed by "*".
type Route struct{ Pattern, ARN string }

func (r Route) matches(eventType string) bool {
	if prefix, ok := strings.CutSuffix(r.Pattern, "*"); ok {
		return strings.HasPrefix(eventType, prefix)
	}
	return eventType == r.Pattern
}

// rank is higher for the more specific of two patterns that match one type.
func (r Route) rank() int {
	if prefix, ok := strings.CutSuffix(r.Pattern, "*"); ok {
		return 2 * len(prefix)
	}
	return 2*len(r.Pattern) + 1
}

// ParseRoutes reads "pattern=ARN,pattern=ARN", and puts the most specific first.
func ParseRoutes(text string) ([]Route, error) {
	var routes []Route
	for part := range strings.SplitSeq(text, ",") {
		if part = strings.TrimSpace(part); part == "" {
			continue
		}
		pattern, target, ok := strings.Cut(part, "=")
		r := Route{strings.TrimSpace(pattern), strings.TrimSpace(target)}
		switch {
		case !ok || r.Pattern == "":
			return nil, fmt.Errorf("route %q is not PATTERN=TOPIC_ARN", part)
		case strings.Contains(strings.TrimSuffix(r.Pattern, "*"), "*"):
			return nil, fmt.Errorf("route pattern %q may have * only at its end", r.Pattern)
		case slices.ContainsFunc(routes, func(other Route) bool { return other.Pattern == r.Pattern && other != r }):
			return nil, fmt.Errorf("route pattern %q names two topics", r.Pattern)
		}
		if err := CheckARN(r.ARN); err != nil {
			return nil, fmt.Errorf("route %q: %w", r.Pattern, err)
		}
		routes = append(routes, r)
	}
	slices.SortStableFunc(routes, func(a, b Route) int { return cmp.Compare(b.rank(), a.rank()) })
	return routes, nil
}

// CheckARN says why s is not the ARN of a FIFO topic.
func CheckARN(s string) error {
	a, err := arn.Parse(s)
	if err != nil || a.Service != "sns" || a.Region == "" || !strings.HasSuffix(a.Resource, ".fifo") || strings.ContainsAny(a.Resource, ":= \t\n") {
		return fmt.Errorf("%q is not the ARN of a FIFO topic (arn:aws:sns:REGION:ACCOUNT:NAME.fifo)", s)
	}
	return nil
}
