package kafka

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

// Publish implements [transport.Publisher].
func (t *Transport) Publish(ctx context.Context, msgs ...*transport.Message) error {
	call := window.Join(ctx, t, partitionOrder{})
	can := t.Capabilities()
	can.Check = nil // route is that check
	admitted, errs := event.Admit(msgs, can)
	all, outs, size := make([]*outgoing, 0, len(msgs)), make([]outgoing, len(msgs)), 0
	refused := map[string]bool{} // by key
	for i, m := range admitted {
		var to home
		if errs[i] == nil {
			to, errs[i] = t.route(m)
		}
		switch step := call.Step(i); {
		case errs[i] != nil && m != nil:
			refused[m.Key] = true
		case errs[i] != nil:
		case refused[m.Key] && !step.May(nil): // it could not enter its stream, and would take its whole batch back with it
			errs[i] = window.ErrBehind
		default:
			outs[i] = outgoing{to: t.eventTopic(to), outcome: &errs[i], step: step}
			all, size = append(all, &outs[i]), size+m.Size()+usualHeaderBytes
		}
	}
	if len(all) == 0 {
		return transport.JoinOutcomes(errs)
	}
	enc := newEncoder(size)
	for i, m := range admitted {
		if errs[i] == nil {
			outs[i].encoded = enc.encode(m, t.names.inFamily(m.Topic))
		}
	}
	s, err := t.loop.Current(ctx)
	if err != nil {
		for _, o := range all {
			*o.outcome = event.NotSent(err)
		}
	} else {
		s.watchHolds()
		(&sending{s: s, events: true, era: s.holds.last.Load().era}).run(ctx, call, all)
	}
	return transport.JoinOutcomes(errs)
}

// partitionOrder is the rule of a partition's [stream]. The events of one key and one topic go to one partition.
type partitionOrder struct{}

func (partitionOrder) Order(earlier, next *transport.Message) window.Order {
	if earlier.Topic == next.Topic {
		return window.Dependent
	}
	return window.Unkept
}

// route returns the Kafka topic for a valid message, or why Kafka could not carry it.
func (t *Transport) route(m *transport.Message) (home, error) {
	if len(m.Body) > t.cfg.MaxBodyBytes {
		return home{}, fmt.Errorf("%w: the body is %d bytes; MaxBodyBytes is %d; send a smaller body, or raise MaxBodyBytes and the broker's message.max.bytes", transport.ErrPermanent, len(m.Body), t.cfg.MaxBodyBytes)
	}
	return t.names.home(m.Topic)
}
