package sim

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/dynamooutbox/dynamo-outbox/internal/event"
	"github.com/dynamooutbox/dynamo-outbox/internal/item"
)

var projected = append([]string{item.PK, item.Seq, item.Pending},
	item.TableDefinition("").GlobalSecondaryIndexes[0].Projection.NonKeyAttributes...)

// index is the pending index. Each item's changes reach it after a lag of their own.
type index struct {
	table    string
	entries  map[event.Ref]item.Item
	versions map[event.Ref]int // of the change that each entry shows
	version  int
	lagging  []indexChange

	order    []position // may hold entries that have gone
	unsorted bool
}

type indexChange struct {
	Write
	version int
	due     time.Time
}

// A position orders the index: by a hash of the key, which also picks the segment.
type position struct {
	hash uint64 // of 32 bits
	event.Ref
}

func positionOf(ref event.Ref) position { return position{uint64(dice(0).text(ref.Key)) >> 32, ref} }

func comparePositions(a, b position) int {
	return cmp.Or(cmp.Compare(a.hash, b.hash), compareRefs(a.Ref, b.Ref))
}

func (ix *index) change(w Write, lag time.Duration) {
	if w.After[item.Pending] != nil && item.Text(w.After, item.Pending) != w.Key {
		unsupported("a pending attribute that is not a copy of pk")
	}
	ix.version++
	ix.lagging = append(ix.lagging, indexChange{w, ix.version, time.Now().Add(lag)})
}

func (ix *index) catchUp(now time.Time) {
	ix.lagging = slices.DeleteFunc(ix.lagging, func(ch indexChange) bool {
		if ch.due.After(now) {
			return false
		}
		if ch.version > ix.versions[ch.Ref] {
			ix.versions[ch.Ref] = ch.version
			ix.set(ch.Ref, ch.After)
		}
		return true
	})
	if ix.unsorted || len(ix.order) > 2*len(ix.entries) {
		ix.order = slices.DeleteFunc(ix.order, func(p position) bool { return ix.entries[p.Ref] == nil })
		slices.SortFunc(ix.order, comparePositions)
		ix.order, ix.unsorted = slices.Compact(ix.order), false
	}
}

func (ix *index) set(ref event.Ref, it item.Item) {
	if it[item.Pending] == nil {
		delete(ix.entries, ref)
		return
	}
	if ix.entries[ref] == nil {
		ix.order, ix.unsorted = append(ix.order, positionOf(ref)), true
	}
	ix.entries[ref] = it
}

// page returns up to limit entries after a position, for as long as they are within bounds.
func (ix *index) page(after position, limit int, within func(position) bool) (page []item.Item) {
	ix.catchUp(time.Now())
	i, found := slices.BinarySearchFunc(ix.order, after, comparePositions)
	if found {
		i++
	}
	for ; i < len(ix.order) && len(page) < limit && within(ix.order[i]); i++ {
		if it := ix.entries[ix.order[i].Ref]; it != nil {
			entry := make(item.Item, len(projected))
			for _, name := range projected {
				if it[name] != nil {
					entry[name] = it[name]
				}
			}
			page = append(page, entry)
		}
	}
	return page
}

func (ix *index) check(table, name *string) error {
	if aws.ToString(name) != item.Index {
		unsupported("a Query or Scan that is not on the index")
	}
	if own, _, _ := strings.Cut(*table, "."); own != ix.table {
		return &types.ResourceNotFoundException{}
	}
	return nil
}

// Query reads the index entries of one key that follow a seq.
func (c *Client) Query(ctx context.Context, in *dynamodb.QueryInput, _ ...func(*dynamodb.Options)) (*dynamodb.QueryOutput, error) {
	s := newScope(in.ExpressionAttributeNames, in.ExpressionAttributeValues)
	first, second, _ := strings.Cut(*in.KeyConditionExpression, " AND ")
	_, keyOp, key := s.operands(first)
	_, seqOp, seq := s.operands(second)
	after := event.Ref{Key: item.Text(key, item.Pending)}
	after.Seq, _ = item.Int(seq, item.Seq)
	if keyOp != "=" || seqOp != ">" || after.Key == "" || seq[item.Seq] == nil || in.FilterExpression != nil || in.ExclusiveStartKey != nil {
		unsupported("the query %q", *in.KeyConditionExpression)
	}
	return call(ctx, c, Query, "", dice(0).ref(after), func(*exchange) (*dynamodb.QueryOutput, error) {
		if err := cmp.Or(c.cloud.index.check(in.TableName, in.IndexName), s.spare()); err != nil {
			return nil, err
		}
		page := c.cloud.index.page(positionOf(after), int(*in.Limit), func(p position) bool { return p.Key == after.Key })
		return &dynamodb.QueryOutput{Items: page}, nil
	})
}

// Scan reads a page of one segment of the index.
func (c *Client) Scan(ctx context.Context, in *dynamodb.ScanInput, _ ...func(*dynamodb.Options)) (*dynamodb.ScanOutput, error) {
	if in.FilterExpression != nil || in.Segment == nil || in.Limit == nil {
		unsupported("a Scan with a filter, or without a segment and a limit")
	}
	segment, segments := uint64(*in.Segment), uint64(*in.TotalSegments)
	after := position{hash: (segment<<32 + segments - 1) / segments}
	if ref, ok := item.RefOf(in.ExclusiveStartKey); ok {
		after = positionOf(ref)
	}
	return call(ctx, c, Scan, "", dice(segment).ref(after.Ref), func(x *exchange) (*dynamodb.ScanOutput, error) {
		if err := c.cloud.index.check(in.TableName, in.IndexName); err != nil {
			return nil, err
		}
		limit := int(*in.Limit)
		if x.happens(ShortPage) {
			limit = int(3 * x.float())
		}
		out := &dynamodb.ScanOutput{}
		out.Items = c.cloud.index.page(after, limit, func(p position) bool { return p.hash*segments>>32 == segment })
		if len(out.Items) == limit {
			last := after.Ref
			if limit > 0 {
				last, _ = item.RefOf(out.Items[limit-1])
			}
			out.LastEvaluatedKey = item.Key(last)
		}
		return out, nil
	})
}
