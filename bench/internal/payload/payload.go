// Package payload holds what the benchmark and its programs share: event data, names and jobs.
package payload

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
)

var words = strings.Fields(`oak steel linen cotton ceramic glass copper walnut wool canvas small large
	round folding wide narrow blue green amber grey lamp chair table shelf kettle blanket mirror basket
	bottle jacket cable frame cushion planter notebook speaker`)

// Variety is how many different orders a run uses.
const Variety = 16

// Order returns an order of exactly size bytes (at least 100) as JSON: random
// identifiers, amounts and words under repeating names, so that it compresses
// as business data does.
func Order(seed uint64, size int) json.RawMessage {
	r := rand.New(rand.NewPCG(seed, uint64(size)))
	word := func() string { return words[r.IntN(len(words))] }
	b := fmt.Appendf(nil, `{"orderId":"%016x","currency":"EUR","total":%d,"lines":[`, r.Uint64(), r.IntN(1e6))
	const ending = `],"note":""}`
	for comma := ""; ; comma = "," {
		line := fmt.Sprintf(`%s{"lineId":"%016x","sku":"SKU-%06d","name":"%s %s %s","quantity":%d,"unitPrice":%d.%02d,"gift":%t}`,
			comma, r.Uint64(), r.IntN(1e6), word(), word(), word(), 1+r.IntN(9), r.IntN(300), r.IntN(100), r.IntN(8) == 0)
		if len(b)+len(line)+len(ending) > size {
			break
		}
		b = append(b, line...)
	}
	b = append(b, `],"note":"`...)
	for len(b) < size-2 {
		b = append(b, word()+" "...)
	}
	return append(b[:size-2], `"}`...)
}
