package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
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

func TestAReadOnlyGroupKeepsAFamilysTopicThroughARollbackUntilItIsUnbound(t *testing.T) {
	r := newRig(t)
	r.cfg.Families = []kafka.Family{{Pattern: "post.*", Topic: "posts"}}
	r.create(r.topic("posts"), 1)
	tr, registry := r.open(), r.registry()
	deploy := func(topics ...string) transport.Consumer {
		return r.subscribe(transport.Subscription{Group: "g", Topics: topics, Prefetch: 9, ReadOnly: true})
	}
	publish := func() {
		r.send(tr, "post.c", "of no deploy")
		r.send(tr, "post.b", "b")
		r.send(tr, "post.a", "a")
	}
	old := deploy("post.a")
	r.send(tr, "post.a", "first")
	r.expect(old, "first")
	newer := deploy("post.a", "post.b") // it gets no partition, and so commits nothing
	r.eventually("the group has the newer topic", func() bool {
		answer := ask[*kmsg.OffsetFetchResponse](r, &kmsg.OffsetFetchRequest{Group: r.groupID()})
		return len(answer.Topics) > 0 && strings.Contains(*answer.Topics[0].Partitions[0].Metadata, "post.b")
	})
	check.OK(t, errors.Join(newer.Close(r.ctx), old.Close(r.ctx)))

	old = deploy("post.a")
	publish()
	r.expect(old, "b", "a")
	check.List(t, "topics", r.shape("g").Topics, "post.a", "post.b")
	check.Is(t, registry.Unbind(r.ctx, "g", "post.b"), transport.ErrInUse)
	check.OK(t, old.Close(r.ctx))
	for range 2 {
		check.OK(t, registry.Unbind(r.ctx, "g", "post.b"))
	}
	publish()
	r.expect(deploy("post.a"), "a")
}

func TestAMemberTellsOfAKafkaTopicThatNoneReadsAfterARollback(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	r.idleGroup("a", "b", "c.d")
	r.join(r.open(), "g", "a", "c.*")
	r.awaitProblem(`no member subscribes to ["b"]`)
}

func TestTakerFailsIfItCannotKnowTheOtherMembers(t *testing.T) {
	for name, answer := range map[string]kmsg.DescribeGroupsResponseGroup{
		"it is denied":      {ErrorCode: kerr.GroupAuthorizationFailed.Code},
		"no offer is shown": {State: "Stable", Members: []kmsg.DescribeGroupsResponseGroupMember{{MemberID: "other"}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := scripted(t, kafkatest.FakeOptions{})
			r.idleGroup("a", "dropped")
			check.OK(t, r.registry().Unbind(r.ctx, "g", "dropped"))
			script(r, func(*kmsg.DescribeGroupsRequest) kmsg.Response {
				return &kmsg.DescribeGroupsResponse{Groups: []kmsg.DescribeGroupsResponseGroup{answer}}
			})
			c := r.join(r.open(), "g", "a").(transport.Yielder)
			_, err := c.Coverage(r.ctx, "b")
			check.Equal(t, fmt.Sprint("the class of ", err), errors.Is(err, transport.ErrPermanent) || errors.Is(err, transport.ErrUnsupported), true)
			taker, err := c.Coverage(r.ctx, "dropped")
			check.OK(t, err)
			check.Equal(t, "the taker of an unbound topic", taker, transport.TopicUnbound)
		})
	}
}
