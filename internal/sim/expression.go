package sim

import (
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/aws/smithy-go"

	"github.com/dynamooutbox/dynamo-outbox/internal/item"
)

// A scope is the placeholders of one action's expressions.
type scope struct {
	names  map[string]string
	values item.Item
	used   map[string]bool
}

func newScope(names map[string]string, values item.Item) *scope {
	return &scope{names, values, map[string]bool{}}
}

func unsupported(format string, args ...any) {
	panic("sim: the fakes do not understand " + fmt.Sprintf(format, args...))
}

func invalid(format string, args ...any) error {
	return &smithy.GenericAPIError{Code: "ValidationException", Message: fmt.Sprintf(format, args...), Fault: smithy.FaultClient}
}

func (s *scope) name(word string) string {
	if name, ok := s.names[word]; ok {
		s.used[word] = true
		return name
	}
	// Any other bare name might be a reserved word.
	if word != item.PK && word != item.LastSeq {
		unsupported("the name %q", word)
	}
	return word
}

// operands reads "name OP :value".
func (s *scope) operands(term string) (name, op string, value item.Item) {
	words := strings.Fields(term)
	if len(words) != 3 || s.values[words[2]] == nil {
		unsupported("%q", term)
	}
	s.used[words[2]] = true
	name = s.name(words[0])
	return name, words[1], item.Item{name: s.values[words[2]]}
}

// holds evaluates a condition on an item, which is nil if absent.
func (s *scope) holds(condition *string, it item.Item) bool {
	if condition == nil {
		return true
	}
	all := true
	for term := range strings.SplitSeq(*condition, " AND ") {
		all = s.term(term, it) && all
	}
	return all
}

func (s *scope) term(term string, it item.Item) bool {
	if function, arg, ok := strings.Cut(strings.TrimSuffix(term, ")"), "("); ok {
		if function != "attribute_exists" && function != "attribute_not_exists" {
			unsupported("%q", term)
		}
		return (it[s.name(arg)] != nil) == (function == "attribute_exists")
	}
	name, op, value := s.operands(term)
	if op != "=" && op != "<>" {
		unsupported("%q", term)
	}
	return reflect.DeepEqual(it[name], value[name]) == (op == "=")
}

// update returns a copy of it after "SET a = :a, ... REMOVE b, ...".
func (s *scope) update(expression string, it item.Item) item.Item {
	rest, ok := strings.CutPrefix(expression, "SET ")
	if !ok {
		unsupported("%q", expression)
	}
	it = maps.Clone(it)
	sets, removes, removing := strings.Cut(rest, " REMOVE ")
	for term := range strings.SplitSeq(sets, ", ") {
		_, op, value := s.operands(term)
		if op != "=" {
			unsupported("%q", term)
		}
		maps.Copy(it, value)
	}
	if removing {
		for word := range strings.SplitSeq(removes, ", ") {
			delete(it, s.name(word))
		}
	}
	return it
}

// spare is DynamoDB's answer to a placeholder that no expression used.
func (s *scope) spare() error {
	if len(s.used) != len(s.names)+len(s.values) {
		return invalid("an expression attribute name or value is unused")
	}
	return nil
}
