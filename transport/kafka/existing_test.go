package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// These tests are of topics and consumer groups that others own.

// write sends records of the key "k" as a plain client does.
func (r *rig) write(topic string, bodies ...string) {
	r.Helper()
	client := r.client()
	defer client.Close()
	for _, body := range bodies {
		check.OK(r, client.ProduceSync(r.ctx, &kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte(body)}).FirstErr())
	}
}

// expectAll is expect in any order.
func (r *rig) expectAll(c transport.Consumer, bodies ...string) {
	r.Helper()
	var got []string
	for range bodies {
		got = append(got, string(r.expectAny(c).Body))
	}
	check.List(r, "bodies", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(bodies))...)
}

func TestATopicWithAnUnderscoreIsUsedUnderItsRealName(t *testing.T) {
	r := newRig(t)
	real := r.topic("order_events")
	r.create(real, 5)
	r.write(real, "before")
	tr := r.open()
	consumers := []transport.Consumer{r.join(tr, "g", "order_events"), r.join(tr, "wild", "*"), r.join(tr, "", "order_events"), r.subscribe(ordered("o", "order_events"))}
	r.write(real, "theirs")
	r.send(r.open(), "order_events", "ours")
	for _, c := range consumers {
		check.Equal(t, "topic", r.expect(c, "theirs", "ours").Topic, "order_events")
	}
	stored := r.read(real, 3)
	check.Equal(t, "the key's partition", stored[2].Partition, stored[0].Partition)
	check.Equal(t, "partitions of the escaped name", r.partitions(r.topic("order__5Fevents")), 0)
	check.List(t, "problems", r.problems.All())

	check.OK(t, consumers[3].Close(r.ctx))
	check.Names(t, r.registry().Change(r.ctx, transport.GroupChange{Group: "o", Partitions: 6}), "is 6", "has 5", "another program")
}

func TestOfTwinsTheEscapedOneIsWrittenAndBothAreRead(t *testing.T) {
	r := newRig(t)
	real, escaped := r.topic("order_events"), r.topic("order__5Fevents")
	r.create(real, 5)
	early := r.subscribe(ordered("early", "order_events"))
	r.create(escaped, 2)
	r.send(r.open(), "order_events", "ours")
	r.wantStored(escaped, "ours")
	r.expect(early, "ours")
	r.awaitProblem(fmt.Sprintf("%q and %q both exist", real, escaped))
	check.OK(t, early.Close(r.ctx))

	consumers := []transport.Consumer{r.join(r.open(), "g", "order_events"), r.subscribe(ordered("late", "order_events")), r.subscribe(ordered("early", "order_events"))}
	check.OK(t, r.client(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(r.ctx, &kgo.Record{Topic: real, Partition: 4, Value: []byte("theirs")}).FirstErr())
	for _, c := range consumers {
		r.postpone(r.hold(c, "theirs"))
		r.expect(c, "theirs")
	}
	r.send(r.open(), "order_events", "again")
	for _, c := range consumers {
		r.expect(c, "again")
	}
}

func TestAFailedPublishDoesNotSendTheNextEventsToTheOtherTwin(t *testing.T) {
	r := onKafka(t)
	real, escaped := r.topic("order_events"), r.topic("order__5Fevents")
	r.create(real, 1)
	r.create(escaped, 1, "max.message.bytes=1000")
	tr := r.open()
	r.send(tr, "order_events", "a")
	check.Is(t, tr.Publish(r.ctx, events("order_events", "k", strings.Repeat("x", 2000))...), transport.ErrPermanent)
	r.send(tr, "order_events", "b")
	r.write(escaped, "theirs")
	check.Equal(t, "the second record", string(r.read(escaped, 2)[1].Value), "b")
}

func TestAnEscapedTwinThatHasNoLeaderYetIsWaitedFor(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.SeedTopics(1, "order_events", "order__5Fevents")}})
	electing := ask[*kmsg.MetadataResponse](r, &kmsg.MetadataRequest{})
	for i, topic := range electing.Topics {
		if *topic.Topic == "order__5Fevents" {
			electing.Topics[i].ErrorCode, electing.Topics[i].Partitions = kerr.LeaderNotAvailable.Code, nil
		}
	}
	var answers atomic.Int32
	script(r, func(req *kmsg.MetadataRequest) kmsg.Response {
		if !slices.ContainsFunc(req.Topics, func(t kmsg.MetadataRequestTopic) bool { return *t.Topic == "order__5Fevents" }) || answers.Add(1) > 3 {
			return nil
		}
		return new(*electing)
	})
	r.send(r.open(), "order_events", "ours")
	r.write("order__5Fevents", "theirs")
	check.Equal(t, "the first record", string(r.read("order__5Fevents", 1)[0].Value), "ours")
}

func TestATopicUnderItsRealNameIsNotLookedUpForEachPublish(t *testing.T) {
	r := newRig(t)
	r.create(r.topic("order_events"), 1)
	tr, looks := r.open(), r.countLooks(r.topic("order__5Fevents"))
	const publishes = 30
	for range publishes {
		r.send(tr, "order_events", "a")
	}
	check.Equal(t, "there were few lookups of the escaped name", looks() < publishes/2, true)
}

func TestAGroupOfTheFirstReleaseReadsARealNameFromWhenItSubscribed(t *testing.T) {
	r := newRig(t)
	real, now := r.topic("order_events"), time.Now()
	r.create(real, 1)
	r.plantGroup(now.Add(-time.Hour), "g", "{}", "order_events", fmt.Sprintf(`{%q:[0]}`, r.topic("order__5Fevents")))
	check.OK(t, r.client().ProduceSync(r.ctx,
		&kgo.Record{Topic: real, Value: []byte("before"), Timestamp: now.Add(-2 * time.Hour)}, &kgo.Record{Topic: real, Value: []byte("since")},
	).FirstErr())
	r.expect(r.join(r.open(), "g", "order_events"), "since")
}

func TestAnExistingTopicOfAnyNameIsNeverCreated(t *testing.T) {
	r := newRig(t)
	name := "_." + r.cfg.Namespace + "..x__y."
	r.cfg.Existing = []kafka.Family{{Pattern: "legacy.*", Topic: name}}
	tr := r.open()
	check.Names(t, tr.Publish(r.ctx, events("legacy.a", "k", "a")...), name, "does not exist")
	check.Names(t, r.refusal(transport.Subscription{Group: "g", Topics: []string{"legacy.*"}, Prefetch: 1}), name, "does not exist")
	r.create(name, 2)
	c := r.subscribe(ordered("g", "legacy.*"))
	r.send(tr, "legacy.a", "a")
	check.Equal(t, "topic", r.expect(c, "a").Topic, "legacy.a")
	check.OK(t, c.Close(r.ctx))
	check.Names(t, r.registry().Change(r.ctx, transport.GroupChange{Group: "g", Partitions: 3}), "another program")
	check.OK(t, r.registry().Delete(r.ctx, "g"))
	r.wantStored(name, "a")
}

func TestAGroupGoesOnFromAnotherClientsOffsets(t *testing.T) {
	r := newRig(t)
	id := "spring " + r.cfg.Namespace
	r.create(r.topic("n"), 2)
	r.place(0, "done", "waiting")
	theirs := r.client(kgo.ConsumerGroup(id), kgo.ConsumeTopics(r.topic("n")), kgo.DisableAutoCommit())
	check.OK(t, theirs.CommitRecords(r.ctx, theirs.PollRecords(r.ctx, 1).Records()...))
	theirs.Close()
	r.place(1, "in a partition with no commit")

	r.cfg.GroupIDs = map[string]string{"g": id}
	c := r.subscribe(transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 9, Start: transport.Start{Oldest: true}})
	r.expectAll(c, "waiting", "in a partition with no commit")
	check.OK(t, c.Close(r.ctx))
	r.place(0, "next")
	check.Equal(t, "the backlog, for an operator", r.status().Backlog, 1)
	r.cfg.GroupIDs = nil
	check.Names(t, r.refusal(transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1}), id, r.groupID())
}

func TestAConsumerGroupThatAnotherClientBeganOutlastsARenameAndADelete(t *testing.T) {
	r := newRig(t)
	r.create(r.topic("n"), 1)
	r.place(0, "done")
	theirs := r.client(kgo.ConsumerGroup(r.groupID()), kgo.ConsumeTopics(r.topic("n")), kgo.DisableAutoCommit())
	check.OK(t, theirs.CommitRecords(r.ctx, theirs.PollRecords(r.ctx, 1).Records()...))
	theirs.Close()
	registry, left := r.registry(), []string{r.groupID(), r.own("groups"), r.topic("n")}

	r.idleGroup("n")
	check.Equal(t, "Delete would remove it", slices.Contains(r.shape("g").Objects, fmt.Sprintf("consumer group %q", r.groupID())), false)
	check.OK(t, registry.Delete(r.ctx, "g"))
	check.List(t, "objects after a delete", r.objects(), left...)

	r.idleGroup("n")
	check.OK(t, registry.Change(r.ctx, transport.GroupChange{Group: "g", NewName: "h"}))
	check.Names(t, registry.Change(r.ctx, transport.GroupChange{Group: "h", NewName: "g"}), r.groupID(), "already")
	check.OK(t, registry.Delete(r.ctx, "h"))
	check.List(t, "objects after a rename", r.objects(), left...)
}

func TestADeleteLeavesAConsumerGroupThatAnotherClientHasTakenOver(t *testing.T) {
	r := newRig(t)
	r.idleGroup("n")
	r.client(kgo.ConsumerGroup(r.groupID()), kgo.ConsumeTopics(r.topic("n")))
	r.awaitMembers(1)
	harm := r.count(kmsg.LeaveGroup, kmsg.DeleteGroups)
	check.OK(t, r.registry().Delete(r.ctx, "g"))
	check.Equal(t, "requests that drop its member or delete it", harm(), 0)
}

func TestOnlyANewGroupStartsInThePast(t *testing.T) {
	r := newRig(t)
	now := time.Now()
	r.create(r.topic("n"), 2)
	client := r.client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for i, body := range []string{"deleted", "old", "recent"} {
		check.OK(t, client.ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n"), Value: []byte(body), Timestamp: now.Add(time.Duration(i-3) * time.Hour)}).FirstErr())
	}
	r.deleteBefore(r.topic("n"), 1)
	r.idleGroup("n")
	from := func(group string, start transport.Start) transport.Consumer {
		return r.subscribe(transport.Subscription{Group: group, Topics: []string{"n"}, Prefetch: 9, Start: start, Ephemeral: group == ""})
	}
	oldest, hourAgo := transport.Start{Oldest: true}, transport.Start{At: now.Add(-time.Hour)}
	want := map[transport.Consumer][]string{
		from("oldest", oldest): {"old", "recent"}, from("", oldest): {"old", "recent"}, from("ancient", transport.Start{At: time.Unix(-9, 0)}): {"old", "recent"},
		from("at", hourAgo): {"recent"}, from("late", transport.Start{At: now}): nil, from("g", oldest): nil,
	}
	r.place(0, "new")
	for c, bodies := range want {
		r.expect(c, append(bodies, "new")...)
	}
	check.List(t, "problems", r.problems.All())
}

func TestAnAccountThatMayOnlyReadItsTopicAndGroupConsumes(t *testing.T) {
	r, s := hosted(t)
	user, topic := r.cfg.Namespace, r.topic("order_events")
	r.create(topic, 2)
	r.write(topic, "before")
	s.Allow(t, user, kmsg.ACLResourceTypeTopic, topic, kmsg.ACLOperationRead)
	s.Allow(t, user, kmsg.ACLResourceTypeGroup, r.groupID(), kmsg.ACLOperationRead)
	r.logIn(kafka.OAuthBearer, "", hourToken(user))
	reader := transport.Subscription{Group: "g", Topics: []string{"order_events"}, Prefetch: 1, ReadOnly: true}
	r.eventually("the rights have arrived", func() bool {
		c, err := r.open().Subscribe(r.ctx, reader)
		return err == nil && c.Close(r.ctx) == nil
	})
	r.write(topic, "flaky", "bad")

	var handled, dead check.Record[string]
	var failed atomic.Bool
	bus := r.bus()
	_, err := bus.Subscribe(r.ctx, eventbus.Subscription{
		Group: "g", Topics: reader.Topics, Retry: eventbus.RetryPolicy{Retries: new(1), Delays: []time.Duration{time.Millisecond}},
		ReadOnly: &eventbus.ReadOnly{DeadLetter: func(_ context.Context, d eventbus.Dead) error { dead.Add(string(d.Message.Body)); return nil }},
	}, func(_ context.Context, m *transport.Message) error {
		if string(m.Body) == "bad" || !failed.Swap(true) {
			return errors.New("no")
		}
		handled.Add(string(m.Body))
		return nil
	})
	check.OK(t, err)
	r.eventually("both are settled and committed", func() bool {
		status, err := bus.Group("g").Status(r.ctx)
		check.OK(t, err)
		return status.Backlog == 0
	})
	check.List(t, "handled and dead", append(handled.All(), dead.All()...), "flaky", "bad")
	check.Equal(t, fmt.Sprint(bus.Health().Reasons), bus.Health().Condition, eventbus.Healthy)
	check.OK(t, bus.Close(r.ctx))
	check.List(t, "objects", r.objects(), r.groupID(), topic)

	listed, err := r.registry().Groups(r.ctx)
	check.OK(t, err)
	check.List(t, "groups", listed.Names, "g")
	check.Names(t, r.registry().Unbind(r.ctx, "g", "order_events"), "ReadOnly")
	check.OK(t, r.registry().Delete(r.ctx, "g"))
	check.List(t, "objects", r.objects(), topic)
	reader.Topics = []string{"other_events"}
	check.Names(t, r.refusal(reader), r.topic("other_events"), "no ACL allows")
}
