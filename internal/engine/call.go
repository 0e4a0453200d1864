package engine

import (
	"context"
	"time"
)

// call runs do on another goroutine, and then the function that it returns on this one.
func (r *run) call(timeout time.Duration, do func(context.Context) func()) {
	r.inFlight++
	// The clock starts here, next to the checks that allowed the call.
	ctx, cancel := context.WithTimeout(r.ctx, timeout)
	go func() {
		defer cancel()
		growStack(0)
		apply := do(ctx)
		r.results <- func() {
			r.inFlight--
			apply()
		}
	}()
}

// growStack enlarges a new goroutine's stack in one step, while it is empty.
// Doubling it deep inside an SDK call copies every frame each time, for a tenth
// of the CPU time of a small batch.
//
//go:noinline
func growStack(i int) byte {
	var frame [24 << 10]byte
	frame[i] = 1
	return frame[len(frame)-1-i]
}

// workTimeout bounds a read or a publish so that its result can still be recorded.
func (r *run) workTimeout() time.Duration {
	if deadline, ok := r.ctx.Deadline(); ok {
		left := time.Until(deadline)
		return min(callTimeout, left-min(left/3, time.Second))
	}
	return callTimeout
}
