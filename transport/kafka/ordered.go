package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/internal/driver/mismatch"
	"github.com/holdfast/holdfast/transport"
)

// maxHold is well within Kafka's default retention of a week. There is no ack timeout to keep to, since
// heartbeats do not wait for handlers.
const maxHold = limits.KafkaMaxHold

// order is what all the members of a group must agree on. It is zero for a group that is not ordered.
// It is stored as JSON beside the group's [bindings], with the group alone as its key.
type order struct {
	Topic      string `json:"topic,omitempty"` // the one Kafka topic of events
	Partitions int32  `json:"partitions,omitempty"`
}

// lane returns the partition of events that a partition of any of the group's topics is read with.
func (o order) lane(index int32) int32 { return index % max(o.Partitions, 1) }

// prefer makes an ordered consumer's twin its topic, if it has the given name.
func (c *consumer) prefer(name string) {
	if name != "" && name == c.twin {
		c.order.Topic, c.twin = c.twin, c.order.Topic
	}
}

// countPartitions fixes a durable, ordered consumer's topic and its number of partitions, and creates the topic if
// need be. Of a topic's two names, it keeps to the one that its group began with.
func (c *consumer) countPartitions(ctx context.Context, s *session, spec topicSpec) error {
	asked := c.sub.Partitions
	if spec.partitions != 0 {
		spec.partitions = cmp.Or(asked, spec.partitions)
	}
	s.doubtLayout(spec.name)
	s.doubtLayout(spec.real)
	switch {
	case spec.real == "":
	case c.sub.ReadOnly: // all its members must choose alike, even if the escaped one appears between them
		found, err := s.existing(ctx, spec.real)
		if err != nil {
			return err
		}
		if len(found) > 0 {
			spec = topicSpec{name: spec.real}
		}
	default:
		g, err := s.group(ctx, c.sub.Group, time.Now())
		if err != nil {
			return err
		}
		if g.order.Topic == spec.real {
			spec = topicSpec{name: spec.real}
		}
	}
	l, err := s.ensure(ctx, spec)
	if err == nil && asked != 0 && asked != len(l.leaders) {
		l.err = fmt.Errorf("%w: Partitions is %d, but it has %d; leave Partitions unset, or add partitions with \"holdfast group order\"", transport.ErrPermanent, asked, len(l.leaders))
	}
	c.prefer(cmp.Or(l.alias, spec.name))
	c.order.Partitions = int32(len(l.leaders))
	return spec.blame(l)
}

// agree refuses c unless its order and its ID are its group's. Of two first members, the one that stores its own
// first decides.
func (c *consumer) agree(ctx context.Context, s *session) error {
	own := orderRecord(c.sub.Group, c.order, standing{ID: c.t.names.groupIDs[c.sub.Group]})
	for stored := false; ; stored = true {
		g, err := s.group(ctx, c.sub.Group, time.Now())
		if err != nil {
			return err
		}
		if len(g.head.value) == 0 {
			if err := s.storeAll(ctx, own); err != nil {
				return err
			}
			continue
		}
		if err := json.Unmarshal(g.head.value, new(order)); err != nil {
			return aboutTopic(s.t.names.bindings(), fmt.Errorf("%w: the record with the key %q is unreadable: %w", transport.ErrPermanent, g.name, err))
		}
		refusal := g.admits(c)
		if stored && refusal != nil { // or compaction would leave the loser's
			if err := s.storeAll(ctx, g.head); err != nil {
				return err
			}
		}
		return refusal
	}
}

// admits returns why c cannot be a member of g.
func (g *storedGroup) admits(c *consumer) error {
	switch n := c.t.names; {
	case len(g.head.value) == 0:
		return nil
	case g.renaming():
		return g.halfRenamed()
	case g.id(n) != n.groupID(g.name):
		return fmt.Errorf("%w: by GroupIDs, group %q has the ID %q, but it was made with %q", transport.ErrPermanent, g.name, n.groupID(g.name), g.id(n))
	}
	return c.order.conflict(g.name, g.order)
}

func (o order) conflict(group string, theirs order) error {
	switch {
	case o == theirs:
		return nil
	case o.Topic == "" || theirs.Topic == "":
		return fmt.Errorf("%w: group %q: %s", transport.ErrPermanent, group, mismatch.Ordered(o.Topic != ""))
	case o.Topic != theirs.Topic:
		return notOneTopic(fmt.Sprintf("group %q reads Kafka topic %q and not %q", group, theirs.Topic, o.Topic))
	}
	return fmt.Errorf("group %q: %w; order the group with Partitions of %d", group, theirs.repartitioned(o.Partitions), o.Partitions)
}

func (o order) repartitioned(now int32) error {
	return fmt.Errorf("%w: the Partitions of Kafka topic %q went from %d to %d, which moves keys and breaks their order",
		transport.ErrPermanent, o.Topic, o.Partitions, now)
}

func notOneTopic(why string) error {
	return fmt.Errorf("%w: Ordered holds within one Kafka topic, but %s; put the topics in one of Config.Families", transport.ErrUnsupported, why)
}

// checkRetryTopic refuses one that lacks a partition for each of the events'.
func (o order) checkRetryTopic(name string, partitions int32) error {
	if partitions >= o.Partitions {
		return nil
	}
	return aboutTopic(name, fmt.Errorf("%w: it has %d partitions, but an Ordered group's retries and replays need the events' %d Partitions",
		transport.ErrPermanent, partitions, o.Partitions))
}

// guardOrder empties a durable group's topics while its events have another number of partitions, which
// stops it: a key's old and new events may then be with two members. An ephemeral consumer has nothing
// to come back to, and goes on. Both tell the observer.
func (c *consumer) guardOrder(s *session, was, now map[string]int32) {
	known, count := c.order, now[c.order.Topic]
	if c.sub.Ephemeral {
		known.Partitions = was[known.Topic]
	}
	switch {
	case count == 0 || known.Partitions == 0:
	case count == known.Partitions:
		c.halted = false
	case c.sub.Ephemeral:
		c.report(s, known.repartitioned(count))
	default:
		if !c.halted {
			c.report(s, fmt.Errorf("stopped consuming: %w", known.repartitioned(count)))
		}
		c.halted = true
	}
	if c.halted {
		clear(now)
	}
}

// withRetries adds, to an ordered member's share, the partitions of its other topics that are in the same lanes.
func (m *member) withRetries(share []partition) []partition {
	if !m.c.sub.Ordered {
		return share
	}
	all := share
	for name, count := range m.offered {
		for _, p := range share {
			if m.c.tiers[name] != 0 && p.index < count {
				all = append(all, partition{name, p.index})
			}
			for i := p.index; name == m.c.twin && i < count; i += m.c.order.Partitions {
				all = append(all, partition{name, i})
			}
		}
	}
	return all
}
