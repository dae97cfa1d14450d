package bustest

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/core/match"
	"github.com/holdfast/holdfast/transport"
)

// stored is an event that a new group can start from.
type stored struct {
	msg     *transport.Message
	at      time.Time
	skipped time.Duration // by the clock, at that time
}

func (b *broker) remember(m *transport.Message) {
	if b.limits != nil {
		b.history = append(b.history, stored{m, time.Now(), b.ahead()})
	}
}

// rewind gives a new group the events that were stored since start. The memory broker cannot send to one group alone,
// so each event is published again, and taken away from the others.
func (g *group) rewind(start transport.Start) {
	b := g.b
	for _, old := range b.history {
		if old.at.Before(start.At) || !match.Any(g.sub.Topics, old.msg.Topic) {
			continue
		}
		m, shift := *old.msg, b.ahead()-old.skipped
		m.DeliverAt, m.ExpiresAt = earlier(m.DeliverAt, shift), earlier(m.ExpiresAt, shift)
		b.fail(b.Transport.Publish(context.Background(), &m))
		for _, other := range b.groups {
			switch {
			case !other.wasSent(m.Topic):
			case other == g:
				g.take()
			default:
				other.discard()
			}
		}
	}
}

// wasSent reports whether the memory broker has given g the event that was just published.
func (g *group) wasSent(topic string) bool {
	if g.sub.Ephemeral {
		return g.held < maxBacklog && match.Any(g.sub.Topics, topic)
	}
	status, _ := g.b.Transport.Capabilities().Admin.Inspect(context.Background(), g.name)
	return int(status.Backlog) > g.held
}

// discard acknowledges a delivery that is known to be there.
func (g *group) discard() {
	d, err := g.source.Receive(context.Background())
	if err == nil {
		err = d.Settle(context.Background(), transport.Settlement{Action: transport.Ack})
	}
	g.b.fail(err)
}
