// Package emulator serves DynamoDB, SQS and SNS FIFO topics on one local
// endpoint, with faults on demand.
//
// kumo stores the items and messages and evaluates expressions. This package
// stands in front of it and adds what an outbox needs and kumo lacks. It checks
// no signature or permission, and its behaviour is no evidence of AWS's.
package emulator

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

// The account and region of every resource, and the secret of every caller.
const (
	Account   = "000000000000"
	Region    = "us-east-1"
	SecretKey = "local"
)

const servesOnly = "the local stack serves only DynamoDB, SQS and part of SNS"

// maxRequest is DynamoDB's limit, the largest of the three services'.
const maxRequest = 16 << 20

// Emulator is one account's tables, topics and queues. It shares none with
// another Emulator, and is safe for concurrent use.
type Emulator struct {
	// URL is the endpoint of all three services.
	URL string

	server *http.Server
	client *http.Client
	// prefix starts this emulator's names inside kumo, which has one set of
	// tables and queues for the whole process.
	prefix string
	ahead  atomic.Int64 // of the real clock, in nanoseconds

	db     database
	queues queues
	topics topics
	faults faults
	calls  calls

	mu      sync.Mutex
	changed chan struct{}
}

// Start serves on addr, or on a free loopback port if addr is empty.
func Start(addr string) (*Emulator, error) {
	listener, err := net.Listen("tcp", cmp.Or(addr, "127.0.0.1:0"))
	if err != nil {
		return nil, fmt.Errorf("emulator: %w", err)
	}
	at := *listener.Addr().(*net.TCPAddr)
	if at.IP.IsUnspecified() {
		at.IP = net.IPv4(127, 0, 0, 1)
	}
	e := &Emulator{
		URL:     "http://" + at.String(),
		client:  newClient(),
		prefix:  strings.ToLower(rand.Text()[:10]),
		changed: make(chan struct{}),
		db:      database{tables: map[string]*table{}},
		queues:  queues{leases: map[string][]*lease{}},
		topics:  topics{byARN: map[string]*topic{}},
		faults:  faults{named: map[string]func(){}},
		calls:   calls{counts: map[Call]int{}, needs: map[Need]bool{}},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", e.serveAWS)
	mux.HandleFunc("/faults", e.serveFaults)
	mux.HandleFunc("/faults/{name...}", e.serveFaults)
	e.server = &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go e.server.Serve(listener) //nolint:errcheck // It ends only with Close.
	return e, nil
}

// Close cuts every connection and frees the tables and queues.
func (e *Emulator) Close() {
	_ = e.server.Close()
	e.client.CloseIdleConnections()
	e.dropTables()
	e.dropQueues()
}

// Config points SDK clients at the emulator, and reads nothing from the
// environment. caller is the access key ID, by which calls are counted and
// faults aimed.
func (e *Emulator) Config(caller string) aws.Config {
	return aws.Config{
		Region:       Region,
		BaseEndpoint: aws.String(e.URL),
		Credentials:  credentials.NewStaticCredentialsProvider(caller, SecretKey, ""),
		HTTPClient:   e.client,
	}
}

// Advance moves the emulator's clock on, for deduplication, request tokens,
// visibility timeouts and DeleteExpired.
func (e *Emulator) Advance(d time.Duration) {
	e.ahead.Add(int64(d))
	e.signal()
}

// Now is the emulator's clock.
func (e *Emulator) Now() time.Time { return time.Now().Add(time.Duration(e.ahead.Load())) }

// Changed returns a channel that is closed at the next write, publish or change
// of faults. Take it before looking at the state that you wait for.
func (e *Emulator) Changed() <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.changed
}

func (e *Emulator) signal() {
	e.mu.Lock()
	defer e.mu.Unlock()
	close(e.changed)
	e.changed = make(chan struct{})
}

// request is one AWS call, decoded.
type request struct {
	service, operation string
	needs              []Need
	run                func(context.Context) ([]byte, error)
}

func (e *Emulator) serveAWS(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if err != nil {
		http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		return
	}
	var req request
	switch target, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), "."); {
	case target == dynamoTarget:
		req = e.dynamoRequest(operation, body)
	case target == sqsTarget:
		req = e.sqsRequest(operation, body, r.Host)
	case strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded"):
		req = e.snsRequest(body)
	default: // Most other services read their errors as JSON.
		respond(w, "", nil, refuse("UnknownOperationException", servesOnly))
		return
	}
	_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	caller, _, _ := strings.Cut(credential, "/")
	e.calls.record(caller, req)
	reply, err := e.runWithFaults(r.Context(), caller, req)
	respond(w, req.service, reply, err)
}
