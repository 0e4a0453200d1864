package engine

import (
	"time"

	"github.com/dynamooutbox/dynamo-outbox/internal/event"
)

// maxDeferral is the furthest ahead that a dueAt is believed, so that a wrong
// clock or a hand-edited item cannot strand an event.
const maxDeferral = 2 * time.Minute

func expired(s *event.State, now time.Time) bool {
	return !s.ExpiresAt.IsZero() && !now.Before(s.ExpiresAt)
}

// held reports whether an unsettled event must be left alone for now, and
// until when. The time is zero if only an operator can release it.
func held(s *event.State, now time.Time) (until time.Time, ok bool) {
	var expiry time.Time
	if !s.ExpiresAt.IsZero() {
		expiry = s.ExpiresAt.Add(ExpiryWait)
	}
	switch {
	case expired(s, now):
		return expiry, now.Before(expiry)
	case s.Status == event.Parked:
		return expiry, true
	case s.Status == event.Failed:
		return s.DueAt, s.DueAt.After(now) && s.DueAt.Sub(now) <= maxDeferral
	}
	return time.Time{}, false
}
