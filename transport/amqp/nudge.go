package amqp

import (
	"context"
	"slices"

	"github.com/rabbitmq/amqp091-go"
)

// An operator reaches members by the queues that show that they are alive. One that misses a nudge binds all its topics
// again, and records them when it reconnects.

// unboundType is a nudge whose ID is a member's and whose body is a pattern. This is a stored format.
const unboundType = "holdfast.unbound"

// nudge has members record their groups again when they next bind them.
func (s *session) nudge(ctx context.Context, members map[string]member) {
	var outs []outgoing
	for _, m := range members {
		outs = append(outs, outgoing{key: m.Alive, Publishing: amqp091.Publishing{Type: catalogType}})
	}
	s.sendNudges(ctx, outs)
}

// dissuade keeps the members that subscribe to pattern from binding it again, as they would within a minute.
func (s *session) dissuade(ctx context.Context, members map[string]member, pattern string) error {
	var outs []outgoing
	for key, m := range members {
		if slices.Contains(m.Topics, pattern) {
			outs = append(outs, outgoing{key: m.Alive, Publishing: amqp091.Publishing{Type: unboundType, MessageId: memberOf(key), Body: []byte(pattern)}})
		}
	}
	if len(outs) == 0 {
		return nil
	}
	s.sendNudges(ctx, outs)
	return letRoute(ctx) // and a member that is binding them now finish
}

func (s *session) sendNudges(ctx context.Context, outs []outgoing) {
	ctx, cancel := context.WithTimeout(ctx, presencePatience)
	defer cancel()
	_ = s.sendCopies(ctx, outs)
}

func (h *herald) heed(nudge *amqp091.Delivery) {
	if nudge.Type != unboundType {
		h.outdated.Store(true)
		return
	}
	for _, c := range h.s.t.consumers.All() {
		if g, pattern := c.group, string(nudge.Body); g.member == nudge.MessageId && slices.Contains(g.Topics, pattern) {
			g.unbound.Store(pattern, true)
		}
	}
}
