package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/dynamooutbox/dynamo-outbox/internal/ops"
)

const inboxNote = "Consumers that use the inbox drop the events that they have already handled."

var errFromSeq = exitf(exitUsage, "--from-seq needs a number from 1, and a key without a SEQ")

func (c *cli) replayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "replay [KEY [SEQ] | ID] [--since TIME] [--until TIME]", Short: "Send published events again, to every subscriber",
		Long: "Send retained, published events again, in order for each key, with their own IDs. No item changes.\n" + inboxNote,
	}
	var which selector
	var filter ops.Filter
	var ask consent
	which.register(cmd)
	c.filterFlags(cmd, &filter)
	fromSeq := cmd.Flags().Int64("from-seq", 1, "with a key, begin at `SEQ`")
	ask.register(cmd)
	return c.outboxCommand(cmd, []setting{topicSetting, routesSetting}, func(ctx context.Context, o *ops.Outbox, args []string) error {
		switch {
		case !which.given(args) && filter.Since.IsZero() && filter.Until.IsZero():
			return exitf(exitUsage, "give a key, an event, or a time range with --since and --until")
		case *fromSeq < 1 || *fromSeq > 1 && len(args) != 1:
			return errFromSeq
		}
		if err := needTopic(o); err != nil {
			return err
		}
		plan, err := c.planReplay(ctx, o, which, args, *fromSeq, filter)
		if err != nil {
			return err
		}
		defer plan.Close()
		return c.replay(ctx, o, plan, ask)
	})
}

func (c *cli) planReplay(ctx context.Context, o *ops.Outbox, which selector, args []string, fromSeq int64, filter ops.Filter) (*ops.Replay, error) {
	if !which.given(args) {
		c.note("Scanning the whole table for this time range.")
		return o.PlanReplay(ctx, "", 1, ops.End, filter)
	}
	key, e, err := c.locate(ctx, o, which, args)
	if err != nil {
		return nil, err
	}
	switch {
	case e == nil:
		return o.PlanReplay(ctx, key, fromSeq, ops.End, filter)
	case fromSeq > 1:
		return nil, errFromSeq
	}
	return o.PlanReplay(ctx, key, e.Seq, e.Seq, filter)
}

func (c *cli) replay(ctx context.Context, o *ops.Outbox, plan *ops.Replay, ask consent) error {
	if plan.Expired > 0 {
		c.note("Leaving out %s past the expiry that their producer set.", count(plan.Expired, "event"))
	}
	if plan.Events == 0 {
		return errors.New("no retained, published event matches")
	}
	c.note(inboxNote)
	action := fmt.Sprintf("send %s of %s again to %s", count(plan.Events, "event"), count(plan.Keys, "key"), destination(o))
	if ok, err := c.confirm(ctx, ask, action, map[string]any{"events": plan.Events, "keys": plan.Keys}); !ok {
		return err
	}
	sent, stopped, err := plan.Send(ctx)
	slices.SortFunc(stopped, func(a, b ops.Stopped) int { return cmp.Compare(a.Key, b.Key) })
	if c.json {
		views := []any{}
		for _, s := range stopped {
			views = append(views, map[string]any{"key": s.Key, "seq": s.Seq, "cause": s.Err.Error()})
		}
		c.sayJSON(map[string]any{"events": plan.Events, "keys": plan.Keys, "sent": sent, "stopped": views})
	} else {
		c.say("Sent %d of %s.", sent, count(plan.Events, "event"))
		t := c.table("STOPPED KEY", "AT SEQ", "CAUSE")
		for _, s := range stopped {
			t.add(s.Key, s.Seq, s.Err)
		}
		t.flush()
	}
	if err == nil && len(stopped) > 0 {
		err = fmt.Errorf("%s stopped; go on with `outbox replay KEY --from-seq SEQ` and the same --type, --since and --until", count(len(stopped), "key"))
	}
	return err
}
