package outboxtest_test

import (
	"context"
	"fmt"

	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox/outboxtest"
)

func Example() {
	t := &outboxtest.FakeT{} // In a test, your *testing.T.
	defer t.End()
	stack := outboxtest.New(t)

	tx := stack.Outbox.Begin()
	tx.Emit(outbox.Event{Key: "order-42", Type: "order.placed"})
	tx.Emit(outbox.Event{Key: "order-42", Type: "order.paid", Data: map[string]int{"cents": 1999}})
	if _, err := tx.Commit(context.Background()); err != nil {
		t.Fatalf("commit: %v", err)
	}

	events := stack.Expect("order-42", "order.placed", "order.paid")
	fmt.Println(events[1].Seq, string(events[1].Data))
	// Output: 2 {"cents":1999}
}
