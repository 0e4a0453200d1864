package sim

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/dynamooutbox/dynamo-outbox/internal/item"
)

const tokenLife = 10 * time.Minute

// A token is what DynamoDB remembers of a transaction that committed.
type token struct {
	actions []types.TransactWriteItem
	landed  time.Time
}

// An action is a Put, or a ConditionCheck, which has no item.
type action struct {
	table     string
	key, item item.Item
	condition *string
	names     map[string]string
	values    item.Item
}

func actionOf(a types.TransactWriteItem) action {
	if p := a.Put; p != nil {
		return action{*p.TableName, p.Item, p.Item, p.ConditionExpression, p.ExpressionAttributeNames, p.ExpressionAttributeValues}
	}
	c := a.ConditionCheck
	if c == nil {
		unsupported("an Update or a Delete in a transaction")
		return action{}
	}
	return action{*c.TableName, c.Key, nil, c.ConditionExpression, c.ExpressionAttributeNames, c.ExpressionAttributeValues}
}

// cancellation is the error for one code an action, or nil if all are "None".
func cancellation(codes []string) error {
	if !slices.ContainsFunc(codes, func(code string) bool { return code != "None" }) {
		return nil
	}
	reasons := make([]types.CancellationReason, len(codes))
	for i := range codes {
		reasons[i].Code = &codes[i]
	}
	return &types.TransactionCanceledException{CancellationReasons: reasons}
}

// TransactWriteItems decides at one instant, and then lands item by item.
func (c *Client) TransactWriteItems(ctx context.Context, in *dynamodb.TransactWriteItemsInput, _ ...func(*dynamodb.Options)) (*dynamodb.TransactWriteItemsOutput, error) {
	id, actions := aws.ToString(in.ClientRequestToken), make([]action, len(in.TransactItems))
	for i, a := range in.TransactItems {
		actions[i] = actionOf(a)
	}
	return call(ctx, c, TransactWriteItems, "", dice(0).text(id), func(x *exchange) (*dynamodb.TransactWriteItemsOutput, error) {
		all, err := c.cloud.locate(100, len(actions), func(i int) (string, item.Item) { return actions[i].table, actions[i].key })
		if err != nil {
			return nil, err
		}
		switch t, known := c.cloud.tokens[id]; {
		case !known || id == "" || time.Since(t.landed) > tokenLife:
			if err := x.prepare(actions, all); err != nil {
				return nil, err
			}
			x.commit(actions, all)
			c.cloud.tokens[id] = token{in.TransactItems, time.Now().Add(x.hold)}
		case !reflect.DeepEqual(t.actions, in.TransactItems):
			return nil, &types.IdempotentParameterMismatchException{}
		case time.Now().Before(t.landed):
			return nil, &types.TransactionInProgressException{}
		default:
			c.cloud.counts["resend recognised by its token"]++
		}
		return &dynamodb.TransactWriteItemsOutput{}, nil
	})
}

func (x *exchange) prepare(actions []action, all []address) error {
	codes := make([]string, len(actions))
	for i, a := range actions {
		s := newScope(a.names, a.values)
		allowed := s.holds(a.condition, x.cloud.get(all[i]))
		switch err := s.spare(); {
		case err != nil:
			return err
		case x.cloud.landing[all[i]]:
			codes[i] = "TransactionConflict"
		case x.float() < 0.2 && x.happens(Throttled):
			codes[i] = "ThrottlingError"
		case !allowed:
			codes[i] = "ConditionalCheckFailed"
		default:
			codes[i] = "None"
		}
	}
	return cancellation(codes)
}

func (x *exchange) commit(actions []action, all []address) {
	c := x.cloud
	var writes []Write
	for i, a := range actions {
		if a.item != nil {
			writes = append(writes, Write{all[i].table, all[i].Ref, c.get(all[i]), a.item})
		}
	}
	if c.OnCommit != nil {
		c.OnCommit(x.Client, writes)
	}
	slow := x.happens(SlowCommit)
	for _, w := range writes {
		at := address{w.Table, w.Ref}
		if !slow {
			c.store(x.Client, at, w.After)
			continue
		}
		delay := x.upToAny(10*time.Millisecond, 3*time.Second)
		c.landing[at], x.hold = true, max(x.hold, delay+time.Microsecond)
		time.AfterFunc(delay, func() {
			c.Do(func() {
				delete(c.landing, at)
				c.store(x.Client, at, w.After)
			})
		})
	}
}

// TransactGetItems is cancelled by any item that a transaction has yet to land.
func (c *Client) TransactGetItems(ctx context.Context, in *dynamodb.TransactGetItemsInput, _ ...func(*dynamodb.Options)) (*dynamodb.TransactGetItemsOutput, error) {
	gets := in.TransactItems
	var request dice
	for _, g := range gets {
		request = request.key(g.Get.Key)
	}
	return call(ctx, c, TransactGetItems, "", request, func(*exchange) (*dynamodb.TransactGetItemsOutput, error) {
		all, err := c.cloud.locate(100, len(gets), func(i int) (string, item.Item) { return *gets[i].Get.TableName, gets[i].Get.Key })
		if err != nil {
			return nil, err
		}
		codes, responses := slices.Repeat([]string{"None"}, len(all)), make([]types.ItemResponse, len(all))
		for i, at := range all {
			if responses[i].Item = c.cloud.get(at); c.cloud.landing[at] {
				codes[i] = "TransactionConflict"
			}
		}
		if err := cancellation(codes); err != nil {
			return nil, err
		}
		return &dynamodb.TransactGetItemsOutput{Responses: responses}, nil
	})
}
