package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// deploy starts a member of "g" that notes the events of its topics. Those of the key "flaky" fail once.
func (r *rig) deploy(s eventbus.Subscription, handled *sync.Map, topics ...string) {
	r.Helper()
	s.Group, s.Topics = "g", topics
	s.Retry = eventbus.RetryPolicy{Retries: new(1), Delays: []time.Duration{10 * time.Millisecond}}
	_, err := r.bus().Subscribe(r.ctx, s, func(ctx context.Context, m *transport.Message) error {
		if m.Key == "flaky" && eventbus.DeliveryFrom(ctx).Attempt == 1 {
			return errors.New("not yet")
		}
		handled.Store(string(m.Body), true)
		return nil
	})
	check.OK(r, err)
}

func (r *rig) awaitHandled(handled *sync.Map, msgs []*transport.Message) {
	r.Helper()
	for _, m := range msgs {
		r.eventually(string(m.Body)+" is handled", func() bool { _, ok := handled.Load(string(m.Body)); return ok })
	}
}

func TestARetryReachesTheMemberThatReadsItsKafkaTopic(t *testing.T) {
	r := newRig(t)
	r.under(field.Far)
	r.cfg.Partitions = 1
	var handled sync.Map
	r.deploy(eventbus.Subscription{}, &handled, "a")
	r.deploy(eventbus.Subscription{}, &handled, "b")
	msgs := append(events("a", "flaky", "a1", "a2"), events("b", "flaky", "b1", "b2")...)
	check.OK(t, r.open().Publish(r.ctx, msgs...))
	r.awaitHandled(&handled, msgs)
	check.Equal(t, "dead letters", r.status().Dead, 0)
}

func TestReadOnlyMembersPassOverNothingThatAnotherHandles(t *testing.T) {
	r := newRig(t)
	r.cfg.Families = []kafka.Family{{Pattern: "post.*", Topic: "posts"}}
	r.create(r.topic("posts"), 4)
	var handled sync.Map
	r.deploy(eventbus.Subscription{ReadOnly: &eventbus.ReadOnly{}}, &handled, "post.a")
	r.awaitMembers(1)
	r.deploy(eventbus.Subscription{ReadOnly: &eventbus.ReadOnly{}}, &handled, "post.a", "post.b")
	var msgs []*transport.Message
	for i := range 20 {
		msgs = append(msgs, events("post.b", fmt.Sprint(i), fmt.Sprint(i))...)
	}
	check.OK(t, r.open().Publish(r.ctx, msgs...))
	r.awaitHandled(&handled, msgs)
}
