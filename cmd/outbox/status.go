package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/dynamooutbox/dynamo-outbox/internal/ops"
)

func (c *cli) statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the backlog and the blocked keys; exit 3 if there are any", Args: cobra.NoArgs}
	limit := cmd.Flags().Uint16("limit", 20, "describe at most `N` blocked keys")
	return c.outboxCommand(cmd, []setting{graceSetting}, func(ctx context.Context, o *ops.Outbox, _ []string) error {
		if *limit == 0 {
			return exitf(exitUsage, "--limit is 0, need at least 1")
		}
		s, err := o.Status(ctx, int(*limit))
		if err != nil {
			return err
		}
		if c.sayStatus(o, s); !s.Healthy() {
			return exitf(exitUnhealthy, "unhealthy. Fix the cause, then `outbox retry KEY` or `outbox retry --all`; or give up with `outbox discard KEY SEQ`")
		}
		return nil
	})
}

func (c *cli) sayStatus(o *ops.Outbox, s *ops.Status) {
	backlog := s.Pending + s.Failed + s.Parked
	if c.json {
		oldest := 0.0
		if !s.Oldest.IsZero() {
			oldest = float64(max(c.now().Sub(s.Oldest).Milliseconds(), 0)) / 1000
		}
		c.sayJSON(map[string]any{
			"table": o.Table, "healthy": s.Healthy(), "backlog": backlog, "pending": s.Pending, "overdue": s.Overdue,
			"failed": s.Failed, "parked": s.Parked, "oldestAgeSeconds": oldest,
			"blocked": blockedViews(s.Blocked), "moreBlocked": s.More,
		})
		return
	}
	health := "healthy"
	if !s.Healthy() {
		health = "unhealthy"
	}
	c.say("Table    %s: %s", text(o.Table), health)
	c.say("Backlog  %d: %d pending (%d overdue), %d failed, %d parked", backlog, s.Pending, s.Overdue, s.Failed, s.Parked)
	if backlog > 0 {
		c.say("Oldest   %s", c.age(s.Oldest))
	}
	c.sayBlocked(s.Blocked, s.More)
}
