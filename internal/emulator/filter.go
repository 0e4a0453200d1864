package emulator

import (
	"encoding/json"
	"slices"
	"strings"
)

// filterPolicy lets a message through if each named attribute meets one of its rules.
type filterPolicy map[string][]filterRule

type filterRule struct {
	text   string
	prefix bool
}

// parseFilterPolicy refuses what it cannot apply, since a filter that was
// ignored would let a test pass for the wrong reason.
func parseFilterPolicy(subscription map[string]string) (filterPolicy, error) {
	text := subscription["FilterPolicy"]
	if text == "" {
		return nil, nil
	}
	unsupported := badParameter(`FilterPolicy: the local stack filters only on message attributes, by exact string or prefix, as in {"type":["a",{"prefix":"b"}]}`)
	var lists map[string][]any
	if json.Unmarshal([]byte(text), &lists) != nil || subscription["FilterPolicyScope"] == "MessageBody" {
		return nil, unsupported
	}
	policy := filterPolicy{}
	for name, list := range lists {
		if len(list) == 0 || name == "$or" {
			return nil, unsupported
		}
		for _, rule := range list {
			o, prefix := rule.(object)
			if prefix && len(o) == 1 {
				rule = o["prefix"]
			}
			text, ok := rule.(string)
			if !ok {
				return nil, unsupported
			}
			policy[name] = append(policy[name], filterRule{text, prefix})
		}
	}
	return policy, nil
}

func (p filterPolicy) allows(attributes map[string]string) bool {
	for name, rules := range p {
		value, ok := attributes[name]
		if !ok || !slices.ContainsFunc(rules, func(r filterRule) bool {
			return value == r.text || r.prefix && strings.HasPrefix(value, r.text)
		}) {
			return false
		}
	}
	return true
}
