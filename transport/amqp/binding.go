package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/transport"
)

// Binding routes an exchange's messages to a group.
type Binding struct {
	Exchange string

	// Key is the routing key or pattern. Fanout and headers exchanges need none.
	Key string

	// Headers are what a message must have, on a headers exchange: all of them, or one with MatchAny.
	Headers  map[string]string
	MatchAny bool
}

func (b Binding) validate() error {
	if b.Exchange == "" || len(b.Exchange) > maxShortString || len(b.Key) > maxShortString {
		return fmt.Errorf("a binding needs an Exchange, and that and its Key can be at most %d bytes", maxShortString)
	}
	if b.MatchAny && len(b.Headers) == 0 {
		return errors.New("a binding has MatchAny but no Headers")
	}
	for name, value := range b.Headers {
		if name == "" || len(name) > maxShortString || strings.HasPrefix(name, "x-") || len(value) > maxArgBytes {
			return fmt.Errorf(`a binding cannot match the header %.300q: it is empty, too long, or begins with "x-", which the broker ignores`, name)
		}
	}
	return nil
}

// checkBindings refuses headers that an exchange of a known kind would ignore.
func (c *Config) checkBindings(bindings []Binding) error {
	for _, b := range bindings {
		for _, e := range c.Exchanges {
			if e.Name == b.Exchange && !e.PerTopic && e.Kind != Headers && len(b.Headers) > 0 {
				return fmt.Errorf("a binding has Headers, but %q is a %s exchange", e.Name, e.Kind)
			}
		}
	}
	return nil
}

func (b Binding) args() amqp091.Table {
	if len(b.Headers) == 0 {
		return nil
	}
	args := amqp091.Table{"x-match": "all"}
	if b.MatchAny {
		args["x-match"] = "any"
	}
	for name, value := range b.Headers {
		args[name] = value
	}
	return args
}

// source is an exchange that a group is bound to, and how.
type source struct {
	exchange Exchange
	binding  Binding
	pattern  string // that it is for; empty for a binding of the user's own
}

// serves returns the pattern that s is for. A binding of the user's own is for the one that is its key.
func (s source) serves() string { return cmp.Or(s.pattern, s.binding.Key) }

// sources returns the bindings that bring a group every event that is published under pattern.
func (c *Config) sources(pattern string) ([]source, error) {
	if !isWild(pattern) {
		return []source{c.exchangeFor(pattern).source(pattern)}, nil
	}
	var all []source
	for _, e := range c.Exchanges {
		for _, carried := range e.Topics {
			switch {
			case !overlap(strings.Split(carried, "."), strings.Split(pattern, ".")):
				continue
			case !isWild(carried):
				all = append(all, c.exchangeFor(carried).source(carried))
			case !e.PerTopic && (e.Kind == Topic || e.Kind == Fanout || e.Kind != Headers && e.RoutingKey != ""):
				all = append(all, e.source(pattern))
			default:
				return nil, fmt.Errorf("%w: the pattern %q cannot be bound on the %s exchange %q; list exact topics in the subscription or in the exchange's Topics, or give Queue.Bindings",
					transport.ErrUnsupported, pattern, e.Kind, e.Name)
			}
			if covers(carried, pattern) {
				return all, nil
			}
		}
	}
	return all, nil
}

func (e Exchange) source(pattern string) source {
	b := Binding{Exchange: e.Name}
	switch e.Kind {
	case Headers:
		b.Headers = map[string]string{e.topicHeader(): pattern}
	case Topic, Direct, Default:
		b.Key = cmp.Or(e.RoutingKey, pattern)
	}
	return source{exchange: e, binding: b}
}

// explicitSource finds the exchange of a user's binding. One that Exchanges does not list is not ours.
func (c *Config) explicitSource(b Binding) source {
	if i := slices.IndexFunc(c.Exchanges, func(e Exchange) bool { return e.Name == b.Exchange && !e.PerTopic }); i >= 0 {
		return source{exchange: c.Exchanges[i], binding: b}
	}
	return source{exchange: Exchange{Name: b.Exchange, Kind: Topic, Existing: true}, binding: b}
}

func isWild(pattern string) bool { return strings.ContainsAny(pattern, "*#") }

// covers reports whether all that inner matches, outer does. It may miss a case, which costs a binding.
func covers(outer, inner string) bool {
	prefix, open := strings.CutSuffix(outer, "#")
	return outer == inner || open && strings.HasPrefix(inner, prefix) || !strings.Contains(inner, "#") && transport.Match(outer, inner)
}

// overlap reports whether some topic matches both patterns, which are given as words.
func overlap(a, b []string) bool {
	// rest[j] says whether a[i:] and b[j:] overlap, for the row i that is being filled in.
	rest := make([]bool, len(b)+1)
	for i := len(a); i >= 0; i-- {
		below := slices.Clone(rest)
		for j := len(b); j >= 0; j-- {
			moreA, moreB := i < len(a), j < len(b)
			switch {
			case moreA && a[i] == "#" || moreB && b[j] == "#":
				rest[j] = moreA && below[j] || moreB && rest[j+1]
			case moreA && moreB:
				rest[j] = (a[i] == b[j] || a[i] == "*" || b[j] == "*") && below[j+1]
			default:
				rest[j] = !moreA && !moreB
			}
		}
	}
	return rest[0]
}
