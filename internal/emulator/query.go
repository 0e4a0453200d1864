package emulator

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"sort"
	"strings"
)

// maxPage is where DynamoDB ends a page. Here it counts bytes of JSON.
const maxPage = 1 << 20

// readPage serves Query and Scan. kumo ignores a Scan's index, and starts over
// when the item that a page ended on is gone.
func (e *Emulator) readPage(operation, name string, in object) ([]byte, error) {
	e.db.mu.RLock()
	defer e.db.mu.RUnlock()
	t, err := e.db.table(name)
	if err != nil {
		return nil, err
	}
	x := t.indexes[get[string](in, "IndexName")]
	switch {
	case x == nil:
		return nil, invalid("The table does not have the specified index: %s", in["IndexName"])
	case x.global && get[bool](in, "ConsistentRead"):
		return nil, invalid("Consistent reads are not supported on global secondary indexes")
	}
	narrow := x.segment
	if operation == "Query" {
		narrow = x.matching
	}
	rows, err := narrow(in)
	if err != nil {
		return nil, err
	}
	page, full, err := x.page(rows, in)
	if err != nil {
		return nil, err
	}
	out := object{"ScannedCount": len(page)}
	if full { // Even if nothing follows, as on DynamoDB.
		out["LastEvaluatedKey"] = pick(page[len(page)-1], slices.Concat(x.keys, x.tableKeys))
	}
	if page, err = e.filter(t, page, in); err != nil {
		return nil, err
	}
	out["Count"] = len(page)
	if in["Select"] != "COUNT" {
		out["Items"] = project(page, in)
	}
	return encode(out), nil
}

// between returns the rows for which side is 0. It must not fall along rows.
func between(rows []*row, side func(position) int) []*row {
	from := sort.Search(len(rows), func(i int) bool { return side(rows[i].at) >= 0 })
	to := sort.Search(len(rows), func(i int) bool { return side(rows[i].at) > 0 })
	return rows[from:to]
}

func (x *index) segment(in object) ([]*row, error) {
	if in["Segment"] == nil && in["TotalSegments"] == nil {
		return x.rows, nil
	}
	segment, total := int64(get[float64](in, "Segment")), int64(get[float64](in, "TotalSegments"))
	if in["Segment"] == nil || segment < 0 || segment >= total || total > 1e6 {
		return nil, invalid("Segment must be at least 0 and less than TotalSegments, which is at most 1000000")
	}
	return between(x.rows, func(at position) int { return cmp.Compare(int64(at.hash)*total>>32, segment) }), nil
}

var (
	keyTerm = regexp.MustCompile(`(?i)begins_with\s*\(\s*(#?\w+)\s*,\s*(:\w+)\s*\)|` +
		`(#?\w+)\s*(<=|>=|<|>|=|\bbetween\b)\s*(:\w+)(?:\s+and\s+(:\w+))?`)
	keyGlue = regexp.MustCompile(`(?i)^[\s()]*(and)?[\s()]*$`)
)

// matching returns the rows that meet a Query's key condition.
func (x *index) matching(in object) ([]*row, error) {
	condition, values := get[string](in, "KeyConditionExpression"), get[object](in, "ExpressionAttributeValues")
	bad := invalid("KeyConditionExpression must compare %s with =, and may add one condition on the sort key, with values of the keys' types", x.keys[0])
	var partition, sortKey func(position) int
	for _, m := range keyTerm.FindAllStringSubmatch(condition, -1) {
		name, operator := attributeName(m[1]+m[3], in), strings.ToLower(m[4])
		low, lowOK := parseScalar(get[object](values, m[2]+m[5]), x.types[name])
		high, highOK := parseScalar(get[object](values, m[6]), x.types[name])
		switch {
		case !lowOK, highOK != (operator == "between"), highOK && low.compare(high) > 0:
			return nil, bad
		case name == x.keys[0] && operator == "=":
			hash := low.hash()
			partition = func(at position) int { return cmp.Or(cmp.Compare(at.hash, hash), at.keys[0].compare(low)) }
		case slices.Index(x.keys, name) == 1:
			sortKey = func(at position) int { return side(at.keys[1], operator, low, high) }
		default:
			return nil, bad
		}
	}
	if partition == nil || !keyGlue.MatchString(keyTerm.ReplaceAllString(condition, "")) {
		return nil, bad
	}
	rows := between(x.rows, partition)
	if sortKey != nil {
		rows = between(rows, sortKey)
	}
	return rows, nil
}

// side tells whether v is below (-1), inside (0) or above (1) what a condition
// allows. The empty operator is begins_with.
func side(v scalar, operator string, low, high scalar) int {
	c := v.compare(low)
	switch {
	case operator == "<" && c == 0:
		return 1
	case operator == ">" && c == 0:
		return -1
	case operator == "<", operator == "<=":
		return max(c, 0)
	case operator == ">", operator == ">=":
		return min(c, 0)
	case operator == "between" && c >= 0:
		return max(v.compare(high), 0)
	case operator == "" && strings.HasPrefix(v.text, low.text):
		return 0
	}
	return c
}

// page reads rows from the request's start key up to its limit or 1 MB.
func (x *index) page(rows []*row, in object) (items []object, full bool, err error) {
	backward := in["ScanIndexForward"] == false
	if key := get[object](in, "ExclusiveStartKey"); key != nil {
		start, ok := x.locate(key)
		if !ok {
			return nil, false, invalid("The provided starting key is invalid")
		}
		if backward {
			rows = rows[:sort.Search(len(rows), func(i int) bool { return rows[i].at.compare(start) >= 0 })]
		} else {
			rows = rows[sort.Search(len(rows), func(i int) bool { return rows[i].at.compare(start) > 0 }):]
		}
	}
	limit, limited := in["Limit"].(float64)
	if limited && limit < 1 {
		return nil, false, invalid("Limit must be at least 1")
	}
	order := slices.All(rows)
	if backward {
		order = slices.Backward(rows)
	}
	size := 0
	for _, r := range order {
		item := pick(decode(r.item), x.projected)
		items, size = append(items, item), size+len(encode(item))
		if len(items) == int(limit) || size >= maxPage {
			return items, true, nil
		}
	}
	return items, false, nil
}

// filter applies a FilterExpression. kumo evaluates it as a transaction of
// condition checks, whose cancellation reasons name the items that fail.
func (e *Emulator) filter(t *table, items []object, in object) ([]object, error) {
	if in["FilterExpression"] == nil {
		return items, nil
	}
	var kept []object
	for chunk := range slices.Chunk(items, 100) {
		checks := make([]object, len(chunk))
		for i, item := range chunk {
			check := maps.Clone(in)
			check["Key"], check["ConditionExpression"] = pick(item, t.primary.keys), in["FilterExpression"]
			checks[i] = object{"ConditionCheck": check}
		}
		var reasons []object
		if _, err := e.kumo(dynamoTarget, "TransactWriteItems", object{"TransactItems": checks}); err != nil {
			failure, ok := errors.AsType[*apiError](err)
			if !ok || failure.code != "TransactionCanceledException" {
				return nil, err
			}
			reasons = objects(failure.fields["CancellationReasons"])
		}
		for i, item := range chunk {
			if reasons == nil || reasons[i]["Code"] == "" {
				kept = append(kept, item)
			} else if reasons[i]["Code"] != "ConditionalCheckFailed" {
				return nil, invalid("Invalid FilterExpression: %s", reasons[i]["Message"])
			}
		}
	}
	return kept, nil
}

// project applies a ProjectionExpression. A nested path yields its whole attribute.
func project(items []object, in object) []object {
	var names []string
	if paths := get[string](in, "ProjectionExpression"); paths != "" {
		for path := range strings.SplitSeq(paths, ",") {
			top := path[:strings.IndexAny(path+".", ".[")]
			names = append(names, attributeName(strings.TrimSpace(top), in))
		}
	}
	out := make([]object, len(items))
	for i, item := range items {
		out[i] = pick(item, names)
	}
	return out
}

func attributeName(token string, in object) string {
	return cmp.Or(get[string](get[object](in, "ExpressionAttributeNames"), token), token)
}
