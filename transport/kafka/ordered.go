package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// maxHold is well within Kafka's default retention of a week. There is no ack timeout to keep to, since
// heartbeats do not wait for handlers.
const maxHold = 24 * time.Hour

// order is what all the members of a group must agree on. It is zero for a group that is not ordered.
// It is stored as JSON beside the group's [bindings], with the group alone as its key.
type order struct {
	Topic      string `json:"topic,omitempty"` // the one Kafka topic of events
	Partitions int32  `json:"partitions,omitempty"`
}

// countPartitions fixes a durable, ordered consumer's number of partitions, and creates its topic if
// need be.
func (c *consumer) countPartitions(ctx context.Context, s *session) error {
	spec, asked := c.t.eventTopic(c.order.Topic), c.sub.Partitions
	spec.partitions = cmp.Or(asked, spec.partitions)
	s.doubtLayout(spec.name)
	l, err := s.ensure(ctx, spec)
	if err == nil && asked != 0 && asked != len(l.leaders) {
		err = fmt.Errorf("%w: Partitions is %d, but it has %d", transport.ErrPermanent, asked, len(l.leaders))
	}
	c.order.Partitions = int32(len(l.leaders))
	return aboutTopic(spec.name, err)
}

// agree refuses c unless its order is its group's. Of two first members, the one that stores its own
// first decides.
func (c *consumer) agree(ctx context.Context, s *session) error {
	topic, key := c.t.bindingsTopic(), []byte(c.sub.Group)
	for stored := false; ; stored = true {
		records, err := s.groupRecords(ctx, c.sub.Group)
		if err != nil {
			return err
		}
		var first []byte
		for _, r := range records {
			if string(r.key) == c.sub.Group && (len(first) == 0 || len(r.value) == 0) {
				first = r.value
			}
		}
		if len(first) == 0 {
			own, _ := json.Marshal(c.order) // strings and numbers always encode
			if err := s.store(ctx, topic, record{key: key, value: own}); err != nil {
				return err
			}
			continue
		}
		var theirs order
		if err := json.Unmarshal(first, &theirs); err != nil {
			return aboutTopic(topic.name, fmt.Errorf("%w: the record with the key %q is unreadable: %w", transport.ErrPermanent, key, err))
		}
		if stored && theirs != c.order { // or compaction would leave the loser's
			if err := s.store(ctx, topic, record{key: key, value: first}); err != nil {
				return err
			}
		}
		return c.order.conflict(c.sub.Group, theirs)
	}
}

func (o order) conflict(group string, theirs order) error {
	switch {
	case o == theirs:
		return nil
	case o.Topic == "" || theirs.Topic == "":
		return fmt.Errorf("%w: Ordered is %t, but group %q was made with %t", transport.ErrPermanent, o.Topic != "", group, theirs.Topic != "")
	case o.Topic != theirs.Topic:
		return notOneTopic(fmt.Sprintf("group %q reads Kafka topic %q and not %q", group, theirs.Topic, o.Topic))
	}
	return fmt.Errorf("group %q: %w", group, theirs.repartitioned(o.Partitions))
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

// withRetries adds, to an ordered member's share, the same partitions of its retry topics.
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
		}
	}
	return all
}
