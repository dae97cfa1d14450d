package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/match"
	"github.com/holdfast/holdfast/transport"
)

// Exchange is an exchange besides the namespace's own. Events of its Topics are published to it, and
// subscriptions to them are bound to it.
type Exchange struct {
	// Name is empty for the [Default] kind.
	Name string

	// Kind is [Topic] when unset.
	Kind ExchangeKind

	// Topics are the patterns that go through it. With none, the exchange is only used by [Queue.Bindings].
	Topics []string

	// PerTopic makes an exchange for each topic, named Name followed by the topic.
	PerTopic bool

	// NameFrom says where its messages have their topic. Unset is [Config.NameFrom].
	NameFrom NameSource

	// RoutingKey, if set, is used instead of the topic, which NameFrom must then find elsewhere.
	RoutingKey string

	// Existing says that somebody else declares it, so it is only checked.
	Existing bool
}

// ExchangeKind is how an exchange routes.
type ExchangeKind string

// The kinds of exchange.
const (
	Topic   ExchangeKind = "topic"
	Direct  ExchangeKind = "direct"
	Fanout  ExchangeKind = "fanout"
	Headers ExchangeKind = "headers"
	Default ExchangeKind = "default" // the nameless exchange, whose routing key is a queue's name
)

// NameSource says which part of a message contains its topic. If that part is empty, the routing key is used.
type NameSource string

// The places for a topic, besides [Header].
const (
	RoutingKey   NameSource = "routing-key"
	TypeProperty NameSource = "type"
)

const headerSource = "header:"

// Header returns a [NameSource] that reads the topic from the named header.
func Header(name string) NameSource { return NameSource(headerSource + name) }

func (n NameSource) header() string {
	if name, ok := strings.CutPrefix(string(n), headerSource); ok {
		return name
	}
	return ""
}

func (n NameSource) validate() error {
	if name := n.header(); n == RoutingKey || n == TypeProperty || name != "" && len(name) <= maxShortString && !reserved(name) {
		return nil
	}
	return fmt.Errorf(`NameFrom %.300q must be "routing-key", "type", or "header:" and a name that is not reserved`, n)
}

const maxExchanges = 1000

// resolveExchanges checks the exchanges, fills in their defaults, and adds the namespace's own as the last.
func (c *Config) resolveExchanges() error {
	if len(c.Exchanges) > maxExchanges {
		return fmt.Errorf("there are %d Exchanges; the limit is %d", len(c.Exchanges), maxExchanges)
	}
	c.NameFrom = cmp.Or(c.NameFrom, RoutingKey)
	errs := []error{c.NameFrom.validate()}
	c.Exchanges = slices.Clone(c.Exchanges)
	for i := range c.Exchanges {
		e := &c.Exchanges[i]
		e.Kind, e.NameFrom, e.Topics = cmp.Or(e.Kind, Topic), cmp.Or(e.NameFrom, c.NameFrom), slices.Clone(e.Topics)
		if err := e.validate(c.Exchanges[:i]); err != nil {
			errs = append(errs, fmt.Errorf("in Exchanges[%d]: %w", i, err))
		}
	}
	if !slices.ContainsFunc(c.Exchanges, func(e Exchange) bool { return slices.Contains(e.Topics, "#") }) {
		c.Exchanges = append(c.Exchanges, Exchange{Name: c.Namespace, Kind: Topic, Topics: []string{"#"}, NameFrom: c.NameFrom})
	}
	return errors.Join(errs...)
}

func (e Exchange) validate(earlier []Exchange) error {
	for _, pattern := range e.Topics {
		if err := transport.ValidatePattern(pattern); err != nil {
			return err
		}
		for i, other := range earlier {
			if slices.ContainsFunc(other.Topics, func(outer string) bool { return covers(outer, pattern) }) {
				return fmt.Errorf("the Topics entry %q would get nothing, because Exchanges[%d] takes it first; remove the entry, or list its exchange earlier", pattern, i)
			}
		}
	}
	switch {
	case !slices.Contains([]ExchangeKind{Topic, Direct, Fanout, Headers, Default}, e.Kind):
		return fmt.Errorf("the Kind %q must be topic, direct, fanout, headers or default", e.Kind)
	case e.Kind == Default && (e.Name != "" || e.PerTopic):
		return errors.New("the default exchange has no Name, and there is only one")
	case e.Kind != Default && e.Name == "" && !e.PerTopic:
		return errors.New("the Name is empty")
	case len(e.Name) > maxShortString || len(e.RoutingKey) > maxShortString:
		return fmt.Errorf("the Name and the RoutingKey can be at most %d bytes", maxShortString)
	case e.RoutingKey != "" && e.NameFrom == RoutingKey && !e.PerTopic:
		return errors.New("with a fixed RoutingKey, NameFrom must find the topic in the type or a header")
	case e.Kind == Headers && strings.HasPrefix(e.NameFrom.header(), "x-"):
		return fmt.Errorf(`a headers exchange cannot route by %q: it ignores names that begin with "x-"`, e.NameFrom.header())
	case slices.ContainsFunc(earlier, func(other Exchange) bool {
		return other.Name == e.Name && other.PerTopic == e.PerTopic && (other.Kind != e.Kind || other.NameFrom != e.NameFrom)
	}):
		return fmt.Errorf("%q is listed twice, with another Kind or NameFrom", e.Name)
	}
	return e.NameFrom.validate()
}

// foreign reports whether e is somebody else's to declare.
func (e Exchange) foreign() bool { return e.Existing || strings.HasPrefix(e.Name, "amq.") }

func (e Exchange) declare(b *builder) {
	switch {
	case e.Kind == Default:
	case e.foreign():
		b.existing(func() { b.exchange(e.Name, e.Kind, nil) })
	default:
		b.exchange(e.Name, e.Kind, nil)
	}
}

// topicHeader is the header that a publisher must put the topic in, or "".
func (e Exchange) topicHeader() string {
	if e.Kind == Headers {
		return cmp.Or(e.NameFrom.header(), nameHeader)
	}
	return e.NameFrom.header()
}

func (e Exchange) carries(topic string) bool {
	return match.Any(e.Topics, topic)
}

// exchangeFor returns the exchange that topic is published to, under its full name.
func (c *Config) exchangeFor(topic string) Exchange {
	e := c.Exchanges[slices.IndexFunc(c.Exchanges, func(e Exchange) bool { return e.carries(topic) })]
	if e.PerTopic {
		e.Name += topic
	}
	return e
}

// fixedExchanges are those whose names are known before any event is.
func (c *Config) fixedExchanges() []Exchange {
	return slices.DeleteFunc(slices.Clone(c.Exchanges), func(e Exchange) bool { return e.PerTopic })
}

// topicOf finds the topic of a message, whichever client sent it.
func (c *Config) topicOf(d *amqp091.Delivery) string {
	if topic, ok := d.Headers[topicHeader].(string); ok {
		return topic
	}
	from := Exchange{NameFrom: c.NameFrom}
	if i := slices.IndexFunc(c.Exchanges, func(e Exchange) bool { return !e.PerTopic && e.Name == d.Exchange }); i >= 0 {
		from = c.Exchanges[i]
	} else {
		for _, e := range c.Exchanges {
			if topic, ok := strings.CutPrefix(d.Exchange, e.Name); ok && e.PerTopic && topic != "" && e.carries(topic) {
				return topic
			}
		}
	}
	if from.NameFrom == TypeProperty {
		return cmp.Or(d.Type, d.RoutingKey)
	}
	if header := from.topicHeader(); header != "" {
		return cmp.Or(text(d.Headers[header]), d.RoutingKey)
	}
	return d.RoutingKey
}
