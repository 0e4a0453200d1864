package outbox

import (
	"context"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
)

// keyLocks queues the commits of this process on each key. Racing for a
// counter instead would cancel all but one transaction, and each is charged.
var keyLocks = struct {
	sync.Mutex
	held map[lockName]*keyLock
}{held: map[lockName]*keyLock{}}

type lockName struct {
	place
	key string
}

// A place tells apart tables of one name, so that a stall in one Region does not hold up another.
type place struct{ region, endpoint, table string }

func placeOf(db DynamoDB, table string) place {
	if client, ok := db.(interface{ Options() dynamodb.Options }); ok {
		o := client.Options()
		return place{o.Region, aws.ToString(o.BaseEndpoint), table}
	}
	return place{table: table}
}

type keyLock struct {
	turn  chan struct{}
	users int
}

// lockKeys takes the locks of keys, which must be sorted so that two commits cannot deadlock.
func lockKeys(ctx context.Context, table place, keys []string) (unlock func(), err error) {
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
