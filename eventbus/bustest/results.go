package bustest

import (
	"context"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/transport"
)

// Dead is a dead letter with its group.
type Dead struct {
	eventbus.Dead
	Group string
}

// Published returns the values of topic that the broker has accepted so far, in order. It fails the test if
// one cannot be decoded.
func Published[V any](b *Bus, topic eventbus.Topic[V]) []V {
	b.t.Helper()
	return decode(b, topic, b.Messages(topic.Name()))
}

// DeadLettered returns the values of topic that are in dead letters now, once for each group that gave up.
// It fails the test if one cannot be decoded: [Bus.DeadLetters] has those too.
func DeadLettered[V any](b *Bus, topic eventbus.Topic[V]) []V {
	b.t.Helper()
	var msgs []*eventbus.Message
	for _, d := range b.DeadLetters(topic.Name()) {
		msgs = append(msgs, d.Message)
	}
	return decode(b, topic, msgs)
}

// Messages returns copies of the events that the broker has accepted so far, in order, for a topic or a
// pattern. They include delayed events and requests, but not the duplicates of [Faults].
func (b *Bus) Messages(pattern string) (msgs []*eventbus.Message) {
	b.t.Helper()
	b.checkPattern(pattern)
	b.broker.mu.Lock()
	defer b.broker.mu.Unlock()
	for _, m := range b.broker.published {
		if transport.Match(pattern, m.Topic) {
			msgs = append(msgs, m.Clone())
		}
	}
	return msgs
}

// DeadLetters returns the dead letters of a topic or a pattern: group by group, and oldest first in each.
func (b *Bus) DeadLetters(pattern string) (dead []Dead) {
	b.t.Helper()
	b.checkPattern(pattern)
	b.broker.mu.Lock()
	defer b.broker.mu.Unlock()
	for _, g := range b.broker.groups {
		for _, d := range b.broker.DeadLetters(g.sub.Group) {
			b.broker.priorities.restore(d.Message)
			if foreign.Recall(&d); transport.Match(pattern, d.Message.Topic) {
				dead = append(dead, Dead{d, g.name})
			}
		}
	}
	return dead
}

// checkPattern keeps a mistyped pattern from passing for "nothing happened".
func (b *Bus) checkPattern(pattern string) {
	b.t.Helper()
	if err := transport.ValidatePattern(pattern); err != nil {
		b.t.Fatalf("bustest: %v", err)
	}
}

func decode[V any](b *Bus, topic eventbus.Topic[V], msgs []*eventbus.Message) (values []V) {
	b.t.Helper()
	route := topic.Route(func(_ context.Context, v V) error { values = append(values, v); return nil })
	for _, m := range msgs {
		plain, err := m, error(nil)
		if p := inside.Of(b).Payload; p != nil {
			plain, err = p.Unpack(context.Background(), m)
		}
		if err == nil {
			m, err = plain, route.Handler(context.Background(), plain)
		}
		if err != nil {
			b.t.Fatalf("bustest: event %q: %s", m.ID, b.cfg.Bus.Redact.View(m).Text(err.Error()))
		}
	}
	return values
}
