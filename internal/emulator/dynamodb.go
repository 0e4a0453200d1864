package emulator

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

const tokenLifetime = 10 * time.Minute

// database keeps an ordered copy of kumo's items, from which come Query, Scan
// and the stream. mu makes a write to kumo and to the copy one step.
type database struct {
	mu      sync.RWMutex
	tables  map[string]*table
	tokens  window[[sha256.Size]byte]
	records int64 // ever made, which numbers them
}

// action is what a request does to one item.
type action struct {
	verb  string // Get, Put, Update, Delete or ConditionCheck
	table string
	item  object // its key, or for a Put all of it
	spec  object // the part of the request that describes it
}

func actionsOf(operation string, in object) []action {
	var all []action
	add := func(verb, table string, spec object) {
		field := "Key"
		if verb == "Put" {
			field = "Item"
		}
		all = append(all, action{verb, table, get[object](spec, field), spec})
	}
	switch operation {
	case "GetItem", "PutItem", "UpdateItem", "DeleteItem":
		add(strings.TrimSuffix(operation, "Item"), get[string](in, "TableName"), in)
	case "TransactGetItems", "TransactWriteItems":
		for _, member := range objects(in["TransactItems"]) {
			for verb := range member {
				spec := get[object](member, verb)
				add(verb, get[string](spec, "TableName"), spec)
			}
		}
	case "BatchWriteItem":
		for table, members := range get[object](in, "RequestItems") {
			for _, member := range objects(members) {
				for kind := range member {
					add(strings.TrimSuffix(kind, "Request"), table, get[object](member, kind))
				}
			}
		}
	case "BatchGetItem":
		tables := get[object](in, "RequestItems")
		for table := range tables {
			for _, key := range objects(get[object](tables, table)["Keys"]) {
				add("Get", table, object{"Key": key})
			}
		}
	}
	return all
}

func (e *Emulator) dynamoRequest(operation string, body []byte) request {
	in := decode(body)
	actions := actionsOf(operation, in)
	req := request{service: "dynamodb", operation: operation}
	for _, a := range actions {
		name := operation
		if strings.HasPrefix(operation, "Transact") {
			name = a.verb + "Item"
		}
		req.needs = append(req.needs, Need{Action: "dynamodb:" + name, Resource: a.table})
	}
	name := get[string](in, "TableName")
	if len(actions) == 0 {
		need := Need{Action: "dynamodb:" + operation, Resource: name}
		if index := get[string](in, "IndexName"); index != "" {
			need.Resource += "/index/" + index
		}
		req.needs = []Need{need}
	}
	req.run = func(context.Context) ([]byte, error) {
		if in == nil {
			return nil, refuse("SerializationException", "the request is not a JSON object")
		}
		if err := e.localize(in); err != nil {
			return nil, err
		}
		switch {
		case len(actions) > 0:
			return e.act(operation, in, actions)
		case operation == "Query", operation == "Scan":
			return e.readPage(operation, name, in)
		}
		return e.manageTable(operation, name, in)
	}
	return req
}

var placeholder = regexp.MustCompile(`[#:]\w+`)

// localize rewrites a request for kumo: table names get the emulator's prefix,
// and name placeholders one length, since kumo substitutes them as plain text
// and would find #1 inside #10.
func (e *Emulator) localize(spec object) error {
	if name, ok := spec["TableName"].(string); ok {
		spec["TableName"] = e.prefix + name
	}
	var parts []object
	for _, member := range objects(spec["TransactItems"]) {
		for verb := range member {
			parts = append(parts, get[object](member, verb))
		}
	}
	if tables := get[object](spec, "RequestItems"); tables != nil {
		renamed := object{}
		for name, part := range tables {
			renamed[e.prefix+name] = part
			parts = append(parts, get[object](tables, name))
		}
		spec["RequestItems"] = renamed
	}
	for _, part := range parts {
		if err := e.localize(part); err != nil {
			return err
		}
	}
	return renamePlaceholders(spec)
}

func renamePlaceholders(spec object) error {
	names := get[object](spec, "ExpressionAttributeNames")
	given := slices.AppendSeq(slices.Sorted(maps.Keys(names)), maps.Keys(get[object](spec, "ExpressionAttributeValues")))
	used, renamed := map[string]bool{}, object{}
	for field, value := range spec {
		if text, ok := value.(string); ok && strings.HasSuffix(field, "Expression") {
			spec[field] = placeholder.ReplaceAllStringFunc(text, func(p string) string {
				used[p] = true
				if name, ok := names[p]; ok {
					p = fmt.Sprintf("#n%04d", slices.Index(given, p))
					renamed[p] = name
				}
				return p
			})
		}
	}
	for _, p := range given {
		if !used[p] {
			return invalid("%s is defined but unused in expressions", p)
		}
		delete(used, p)
	}
	for p := range used {
		return invalid("%s is used in an expression but not defined", p)
	}
	if len(renamed) > 0 {
		spec["ExpressionAttributeNames"] = renamed
	}
	return nil
}

func invalid(format string, args ...any) error { return refuse("ValidationException", format, args...) }

func (db *database) table(name string) (*table, error) {
	if t := db.tables[name]; t != nil {
		return t, nil
	}
	return nil, refuse("ResourceNotFoundException", "Requested resource not found: Table: %s not found", name)
}

func (e *Emulator) manageTable(operation, name string, in object) ([]byte, error) {
	e.db.mu.Lock()
	defer e.db.mu.Unlock()
	if operation == "ListTables" {
		return encode(object{"TableNames": slices.Sorted(maps.Keys(e.db.tables))}), nil
	}
	// Under the prefix, kumo's own expiry finds nothing to delete behind the
	// stream's back. DeleteExpired does that job.
	ttl := get[object](in, "TimeToLiveSpecification")
	ttlName := get[string](ttl, "AttributeName")
	if ttl != nil {
		ttl["AttributeName"] = e.prefix + ttlName
	}
	reply, err := e.kumo(dynamoTarget, operation, in)
	if err != nil {
		return nil, err
	}
	switch operation {
	case "CreateTable":
		e.db.tables[name] = newTable(get[object](decode(reply), "TableDescription"))
	case "DeleteTable":
		delete(e.db.tables, name)
	case "UpdateTimeToLive":
		if !get[bool](ttl, "Enabled") {
			ttlName = ""
		}
		e.db.tables[name].ttl = ttlName
	}
	return reply, nil
}

func (e *Emulator) dropTables() {
	e.db.mu.Lock()
	defer e.db.mu.Unlock()
	for name := range e.db.tables {
		_, _ = e.kumo(dynamoTarget, "DeleteTable", object{"TableName": e.prefix + name})
	}
	clear(e.db.tables)
}

// act serves the operations that name their items.
func (e *Emulator) act(operation string, in object, actions []action) ([]byte, error) {
	lock := sync.Locker(&e.db.mu)
	if actions[0].verb == "Get" {
		lock = e.db.mu.RLocker()
	}
	lock.Lock()
	defer lock.Unlock()
	if err := e.db.check(actions); err != nil {
		return nil, err
	}
	token := get[string](in, "ClientRequestToken")
	if token == "" || actions[0].verb == "Get" {
		return e.apply(operation, in, actions)
	}
	sum := sha256.Sum256(encode(in))
	if first, ok := e.db.tokens.get(token, e.Now()); ok {
		if first != sum {
			return nil, refuse("IdempotentParameterMismatchException", "the token was used for a different request")
		}
		return []byte("{}"), nil
	}
	reply, err := e.apply(operation, in, actions)
	if err == nil {
		e.db.tokens.put(token, sum, e.Now().Add(tokenLifetime))
	}
	return reply, err
}

// check refuses up front what would make kumo apply half a batch, or one item twice.
func (db *database) check(actions []action) error {
	type target struct {
		table *table
		key   position
	}
	seen := map[target]bool{}
	for _, a := range actions {
		t, err := db.table(a.table)
		if err != nil {
			return err
		}
		key, ok := t.primary.locate(a.item)
		if !ok || a.verb != "Put" && len(a.item) != len(t.primary.keys) {
			return invalid("The provided key element does not match the schema")
		}
		if seen[target{t, key}] {
			return invalid("The request cannot include multiple operations on one item")
		}
		seen[target{t, key}] = true
	}
	return nil
}

// apply has kumo do the actions, then brings the copy and the stream up to date.
func (e *Emulator) apply(operation string, in object, actions []action) ([]byte, error) {
	reply, err := e.kumo(dynamoTarget, operation, in)
	if err != nil {
		e.db.explain(err, actions)
		return nil, err
	}
	for _, a := range actions {
		t, after := e.db.tables[a.table], a.item
		switch a.verb {
		case "Get", "ConditionCheck":
			continue
		case "Delete":
			after = nil
		case "Update":
			got, err := e.kumo(dynamoTarget, "GetItem", object{"TableName": e.prefix + a.table, "Key": a.item})
			if err != nil {
				return nil, err
			}
			after = get[object](decode(got), "Item")
		}
		if change := t.store(a.item, after); change != "" {
			e.record(t, change, a.item)
		}
	}
	return reply, nil
}

// explain completes a failed condition's error as DynamoDB gives it.
func (db *database) explain(err error, actions []action) {
	failure, ok := errors.AsType[*apiError](err)
	if !ok {
		return
	}
	addItem := func(to object, a action) {
		if get[string](a.spec, "ReturnValuesOnConditionCheckFailure") == "ALL_OLD" {
			if old := db.tables[a.table].load(a.item); old != nil {
				to["Item"] = decode(old)
			}
		}
	}
	if failure.code == "ConditionalCheckFailedException" {
		addItem(failure.fields, actions[0])
	}
	var codes []string
	for i, reason := range objects(failure.fields["CancellationReasons"]) {
		switch reason["Code"] {
		case "":
			reason["Code"] = "None"
		case "ConditionalCheckFailed":
			reason["Message"] = "The conditional request failed"
			addItem(reason, actions[i])
		}
		codes = append(codes, get[string](reason, "Code"))
	}
	failure.message = strings.Replace(failure.message, "CancellationReason", strings.Join(codes, ", "), 1)
}

// DeleteExpired does at once what TTL does in its own time.
func (e *Emulator) DeleteExpired() error {
	e.db.mu.Lock()
	defer e.db.mu.Unlock()
	for name, t := range e.db.tables {
		for _, key := range t.expired(e.Now()) {
			in := object{"TableName": e.prefix + name, "Key": key}
			if _, err := e.apply("DeleteItem", in, []action{{verb: "Delete", table: name, item: key}}); err != nil {
				return fmt.Errorf("emulator: %w", err)
			}
		}
	}
	return nil
}
