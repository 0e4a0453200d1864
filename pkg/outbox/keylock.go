package outbox

import (
	"context"
	"sync"
)

// keyLocks queues the commits of this process on each key. Racing for a
// counter instead would cancel all but one transaction, and each is charged.
var keyLocks = struct {
	sync.Mutex
	held map[lockName]*keyLock
}{held: map[lockName]*keyLock{}}

type lockName struct{ table, key string }

type keyLock struct {
	turn  chan struct{}
	users int
}

// lockKeys takes the locks of keys, which must be sorted so that two commits cannot deadlock.
func lockKeys(ctx context.Context, table string, keys []string) (unlock func(), err error) {
	if len(keys) == 0 {
		return func() {}, nil
	}
	name := lockName{table, keys[0]}
	l := joinLock(name)
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		leaveLock(name, l)
		return nil, ctx.Err()
	}
	release := func() {
		<-l.turn
		leaveLock(name, l)
	}
	rest, err := lockKeys(ctx, table, keys[1:])
	if err != nil {
		release()
		return nil, err
	}
	return func() { rest(); release() }, nil
}

func joinLock(name lockName) *keyLock {
	keyLocks.Lock()
	defer keyLocks.Unlock()
	l := keyLocks.held[name]
	if l == nil {
		l = &keyLock{turn: make(chan struct{}, 1)}
		keyLocks.held[name] = l
	}
	l.users++
	return l
}

func leaveLock(name lockName, l *keyLock) {
	keyLocks.Lock()
	defer keyLocks.Unlock()
	if l.users--; l.users == 0 {
		delete(keyLocks.held, name)
	}
}
