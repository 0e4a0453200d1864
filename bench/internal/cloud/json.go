package cloud

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"
	"strconv"
)

// raw is compact JSON, as the SDK writes it. Walking it in place costs a small
// part of what decoding it would.
type raw []byte

// end returns the index just past the value that starts at i.
func (r raw) end(i int) int {
	for depth := 0; ; i++ {
		switch r[i] {
		case '"':
			i = r.closingQuote(i)
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case ' ', '\n':
			panic("JSON is not compact")
		default:
			if depth == 0 {
				return i + bytes.IndexAny(r[i:], ",}]")
			}
		}
		if depth == 0 {
			return i + 1
		}
	}
}

func (r raw) closingQuote(i int) int {
	for {
		n := bytes.IndexByte(r[i+1:], '"')
		if n < 0 {
			panic("JSON string does not end")
		}
		i += n + 1
		slashes := 0
		for r[i-1-slashes] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return i
		}
	}
}

// members yields an object's names and values.
func (r raw) members() iter.Seq2[[]byte, raw] {
	return func(yield func([]byte, raw) bool) {
		for i := 1; i < len(r)-1; {
			colon := r.end(i)
			end := r.end(colon + 1)
			if !yield(r[i+1:colon-1], r[colon+1:end]) {
				return
			}
			i = end + 1
		}
	}
}

func (r raw) elements() []raw {
	var all []raw
	for i := 1; i < len(r)-1; {
		end := r.end(i)
		all = append(all, r[i:end])
		i = end + 1
	}
	return all
}

// get returns an object's member, or nil.
func (r raw) get(name string) raw {
	for n, v := range r.members() {
		if string(n) == name {
			return v
		}
	}
	return nil
}

// only splits an object of one member, such as an attribute value.
func (r raw) only() (string, raw) {
	colon := r.end(1)
	return string(r[2 : colon-1]), r[colon+1 : len(r)-1]
}

// params indexes a request's members, and panics on one that is not known.
func (r raw) params(known ...string) map[string]raw {
	p := map[string]raw{}
	for name, v := range r.members() {
		i := slices.Index(known, string(name))
		if i < 0 {
			panic(unsupported("parameter", name))
		}
		p[known[i]] = v
	}
	return p
}

// text decodes a string.
func (r raw) text() string {
	if r == nil {
		return ""
	}
	if bytes.IndexByte(r, '\\') < 0 {
		return string(r[1 : len(r)-1])
	}
	var s string
	if err := json.Unmarshal(r, &s); err != nil {
		panic(err)
	}
	return s
}

// number decodes an integer, quoted or not.
func (r raw) number() int64 {
	if r == nil {
		return 0
	}
	n, err := strconv.ParseInt(string(bytes.Trim(r, `"`)), 10, 64)
	if err != nil {
		panic(err)
	}
	return n
}

// textLen is len(r.text()) without the copy.
func (r raw) textLen() int {
	if bytes.Contains(r, []byte(`\u`)) || bytes.Contains(r, []byte(`\\`)) {
		return len(r.text())
	}
	return len(r) - 2 - bytes.Count(r, []byte(`\`))
}

// put writes the parts, which together continue a JSON text.
func put(out *bytes.Buffer, before string, value []byte, after string) {
	out.WriteString(before)
	out.Write(value)
	out.WriteString(after)
}

// closeList drops the comma that put left after a list's last element.
func closeList(out *bytes.Buffer, closing string) {
	if bytes.HasSuffix(out.Bytes(), []byte(",")) {
		out.Truncate(out.Len() - 1)
	}
	out.WriteString(closing)
}
