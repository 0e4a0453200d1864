package emulator

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-lambda-go/events"
)

// table is the front's copy of one table.
type table struct {
	primary   *index
	indexes   map[string]*index // by name; the primary's is empty
	ttl       string
	streamARN string // empty without a stream
	stream    []events.DynamoDBEventRecord
}

// index holds the items that have its keys, in the order of Scan and Query.
type index struct {
	keys      []string // partition key, then sort key if any
	tableKeys []string
	types     map[string]string // of key attributes: S, N or B
	projected []string          // nil means every attribute
	global    bool
	rows      []*row
}

type row struct {
	at   position
	item []byte // JSON
}

// position places an item in an index. It needs only the item's keys, so a page
// can resume after an item that has since gone.
type position struct {
	hash uint32    // of the partition key; a segment is a range of these
	keys [4]scalar // the index's partition and sort key, then the table's
}

// scalar is the value of a key attribute.
type scalar struct {
	number float64
	text   string
}

func (a scalar) compare(b scalar) int {
	return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.text, b.text))
}

func (a position) compare(b position) int {
	if a.hash != b.hash {
		return cmp.Compare(a.hash, b.hash)
	}
	return slices.CompareFunc(a.keys[:], b.keys[:], scalar.compare)
}

func (a scalar) hash() uint32 { return crc32.ChecksumIEEE([]byte(a.text)) }

func parseScalar(value object, kind string) (scalar, bool) {
	text, ok := value[kind].(string)
	switch kind {
	case "N":
		n, err := strconv.ParseFloat(text, 64)
		return scalar{n, text}, err == nil
	case "B":
		raw, err := base64.StdEncoding.DecodeString(text)
		return scalar{text: string(raw)}, ok && err == nil
	}
	return scalar{text: text}, ok
}

func newTable(description object) *table {
	types := map[string]string{}
	for _, d := range objects(description["AttributeDefinitions"]) {
		types[get[string](d, "AttributeName")] = get[string](d, "AttributeType")
	}
	t := &table{indexes: map[string]*index{}, streamARN: get[string](description, "LatestStreamArn")}
	add := func(d object, global bool) *index {
		x := &index{keys: keyNames(d), tableKeys: keyNames(description), types: types, global: global}
		if p := get[object](d, "Projection"); p != nil && p["ProjectionType"] != "ALL" {
			x.projected = slices.Concat(x.keys, x.tableKeys)
			for _, name := range get[[]any](p, "NonKeyAttributes") {
				x.projected = append(x.projected, name.(string))
			}
		}
		t.indexes[get[string](d, "IndexName")] = x
		return x
	}
	t.primary = add(description, false)
	for _, d := range objects(description["GlobalSecondaryIndexes"]) {
		add(d, true)
	}
	for _, d := range objects(description["LocalSecondaryIndexes"]) {
		add(d, false)
	}
	return t
}

func keyNames(description object) []string {
	names := []string{""}
	for _, key := range objects(description["KeySchema"]) {
		if name := get[string](key, "AttributeName"); key["KeyType"] == "HASH" {
			names[0] = name
		} else {
			names = append(names[:1], name)
		}
	}
	return names
}

// locate reports false for an item that lacks one of the index's keys.
func (x *index) locate(item object) (at position, ok bool) {
	for i, names := range [][]string{x.keys, x.tableKeys} {
		for j, name := range names {
			if at.keys[2*i+j], ok = parseScalar(get[object](item, name), x.types[name]); !ok {
				return at, false
			}
		}
	}
	at.hash = at.keys[0].hash()
	return at, true
}

func (x *index) search(at position) (int, bool) {
	return slices.BinarySearchFunc(x.rows, at, func(r *row, at position) int { return r.at.compare(at) })
}

// load returns the item with this key, or nil.
func (t *table) load(key object) []byte {
	at, _ := t.primary.locate(key)
	if i, found := t.primary.search(at); found {
		return t.primary.rows[i].item
	}
	return nil
}

// store puts after, or nothing if it is nil, in the place of key. It returns the
// name of the stream event, which is empty if nothing changed.
func (t *table) store(key, after object) string {
	old, data := t.load(key), encode(after)
	if bytes.Equal(old, data) || old == nil && after == nil {
		return ""
	}
	before := decode(old)
	for _, x := range t.indexes {
		if at, ok := x.locate(before); ok {
			i, _ := x.search(at)
			x.rows = slices.Delete(x.rows, i, i+1)
		}
		if at, ok := x.locate(after); ok {
			i, _ := x.search(at)
			x.rows = slices.Insert(x.rows, i, &row{at, data})
		}
	}
	switch {
	case old == nil:
		return "INSERT"
	case after == nil:
		return "REMOVE"
	}
	return "MODIFY"
}

// expired returns the keys of the items whose TTL has passed.
func (t *table) expired(now time.Time) (keys []object) {
	if t.ttl == "" {
		return nil
	}
	for _, r := range t.primary.rows {
		item := decode(r.item)
		if ttl, ok := parseScalar(get[object](item, t.ttl), "N"); ok && ttl.number < float64(now.Unix()) {
			keys = append(keys, pick(item, t.primary.keys))
		}
	}
	return keys
}

// pick returns a copy of item with only the named attributes, or all if names is nil.
func pick(item object, names []string) object {
	item = maps.Clone(item)
	maps.DeleteFunc(item, func(name string, _ any) bool { return names != nil && !slices.Contains(names, name) })
	return item
}
