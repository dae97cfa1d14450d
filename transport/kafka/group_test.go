package kafka_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// holdBoth returns a member that holds a delivery from each of two partitions. The second will move
// when another member joins.
func (r *rig) holdBoth() (tr *kafka.Transport, staying, moving *transport.Delivery) {
	r.cfg.Partitions = 2
	tr = r.open()
	c := r.join(tr, "g", "n")
	r.spread(tr, "n")
	staying, moving = r.receive(c), r.receive(c)
	if string(staying.Message.Body) != "0" {
		return tr, moving, staying
	}
	return tr, staying, moving
}

func TestAPartitionMovesOnlyOnceItsDeliveriesAreSettled(t *testing.T) {
	r := newRig(t)
	tr, staying, moving := r.holdBoth()
	young := r.join(r.open(), "g", "n")
	r.awaitMembers(2)
	beats := r.count(kmsg.Heartbeat)
	r.eventually("both members have acted on the rebalance", func() bool { return beats() >= 6 })

	check.OK(t, tr.Publish(r.ctx, events("n", moving.Message.Key, "next")...))
	r.ack(moving)
	r.expect(young, "next")
	r.ack(staying)
}

func TestAHandlerThatOutlastsARebalanceLosesItsClaim(t *testing.T) {
	r := newRig(t)
	r.cfg.RebalanceTimeout = time.Millisecond
	_, staying, moving := r.holdBoth()
	r.expect(r.join(r.open(), "g", "n"), "1")
	check.Is(t, context.Cause(moving.Claim), transport.ErrUnavailable)
	r.awaitProblem("RebalanceTimeout")
	r.ack(staying)
}

func TestAMemberThatCannotReachItsCoordinatorGivesUpItsClaims(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.cfg.SessionTimeout = 2 * time.Second
	_, held, _ := r.holdBoth()
	r.fake.Cluster().Fault( // joins that fail must not count as signs of life
		kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.RebalanceInProgress},
		kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.CoordinatorNotAvailable, Count: -1},
	)
	r.eventually("the claim ends", func() bool { return held.Claim.Err() != nil })
	r.awaitProblem("SessionTimeout")
}

func TestACrashedMembersPartitionsGoToAnother(t *testing.T) {
	r := newRig(t)
	r.cfg.SessionTimeout = 2 * time.Second
	tr, _, _ := r.holdBoth()
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	restore := r.Cut()
	_ = tr.Close(ended) // no goodbye gets through
	restore()
	c := r.join(r.open(), "g", "n")
	bodies := []string{string(r.receive(c).Message.Body), string(r.receive(c).Message.Body)}
	check.List(t, "bodies", slices.Sorted(slices.Values(bodies)), "0", "1")
}

func TestAClaimLastsThroughARebalanceThatWaitsForACrashedMember(t *testing.T) {
	r := onKafka(t)
	r.cfg.SessionTimeout = 5 * time.Second
	_, staying, _ := r.holdBoth()
	crashing, cut := r.openApart()
	r.join(crashing, "g", "other")
	r.awaitMembers(2)
	cut()

	successor := r.join(r.open(), "g", "other")
	r.send(r.open(), "other", "a")
	r.expect(successor, "a")
	r.ack(staying)
}

func TestAPatternThatAnotherMemberAddsIsNotPassedOver(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.cfg.Families = []kafka.Family{{Pattern: "post.*", Topic: "posts"}}
	tr := r.open()
	old := r.join(tr, "g", "post.created")
	r.send(tr, "post.liked", "unwanted")
	r.send(tr, "post.created", "a")
	r.expect(old, "a")
	r.fake.Cluster().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.CoordinatorNotAvailable, Count: -1}) // no rebalance tells of it
	r.join(r.open(), "g", "post.updated")
	r.send(tr, "post.updated", "b")
	r.send(tr, "post.created", "c")
	r.expect(old, "b", "c")
}

func TestCopiesThatWaitTogetherEachGetTheirOwnOutcome(t *testing.T) {
	r := newRig(t)
	r.create(r.own("dead.g"), 1, "max.message.bytes=5000")
	tr := r.open()
	c := r.join(tr, "g", "n")
	bodies := slices.Repeat([]string{"small"}, 50)
	bodies[25] = strings.Repeat("large", 2000)
	r.send(tr, "n", bodies...)
	errs := make([]error, len(bodies))
	var settling sync.WaitGroup
	for i := range bodies {
		d := r.receive(c)
		settling.Go(func() { errs[i] = d.Settle(r.ctx, transport.Settlement{Action: transport.DeadLetter}) })
	}
	settling.Wait()
	check.Is(t, errs[25], transport.ErrPermanent)
	check.OK(t, errors.Join(slices.Delete(errs, 25, 26)...))
	r.read(r.own("dead.g"), 49)
}

func TestARetryThatIsAFailureForgetsAPostponement(t *testing.T) {
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	r.postpone(r.receive(c))
	check.OK(t, r.receive(c).Settle(r.ctx, transport.Settlement{Action: transport.Retry, Retries: 1}))
	check.Equal(t, "PostponedAt", r.receive(c).PostponedAt, time.Time{})
}

func TestAddedPartitionsAreReadFromTheirStart(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	c := r.join(r.open(), "g", "n")
	r.grow(r.topic("n"), 2)
	r.place(1, "a")
	r.expect(c, "a")
}

func TestADroppedMemberJoinsAgain(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	d := r.receive(c)
	r.fake.Cluster().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.IllegalGeneration})
	r.expect(c, "a")
	check.Is(t, d.Settle(r.ctx, transport.Settlement{Action: transport.Ack}), transport.ErrUnavailable)
}

func TestAGroupGetsAllOfATopicMadeWhileItWasAwayAndNothingOlder(t *testing.T) {
	r := newRig(t)
	tr := r.open()
	r.send(tr, "post.old", "before")
	r.send(tr, "user.old", "before")
	check.OK(t, r.join(tr, "g", "post.*").Close(r.ctx))
	r.send(tr, "post.new", "a", "b")
	c := r.join(r.open(), "g", "post.*", "user.*")
	r.expect(c, "a", "b")
	for _, topic := range []string{"post.old", "user.old", "post.newest"} {
		r.send(tr, topic, topic)
		r.expect(c, topic)
	}
}

func TestMembersWithDifferentTopicsStarveNone(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 2
	tr := r.open()
	members := map[string]transport.Consumer{"a.x": r.join(r.open(), "g", "a.*", "missing.*"), "b": r.join(r.open(), "g", "b")}
	for topic, c := range members {
		r.spread(tr, topic)
		check.List(t, "topics", []string{r.receive(c).Message.Topic, r.receive(c).Message.Topic}, topic, topic)
	}
	r.awaitMembers(2)
	joins := r.count(kmsg.JoinGroup)
	beats := r.count(kmsg.Heartbeat)
	r.eventually("the members have had time to spin", func() bool { return beats() >= 6 })
	check.Equal(t, "joins", joins(), 0)
}

func TestHashMatchesOnlyItsNamespacesEvents(t *testing.T) {
	r := newRig(t)
	other, group := r.open(), r.cfg.Namespace
	names := []string{"first", r.topic("first"), "holdfast__retry.10ms." + group, r.own("dead." + group)}
	r.cfg.Namespace = "" // no other test has the default
	plain := r.open()
	consumers := map[*kafka.Transport]transport.Consumer{plain: r.join(plain, group, "#"), other: r.join(other, group, "#")}
	for _, round := range []string{"first", "second"} {
		for tr, c := range consumers {
			r.send(tr, round, tr.String())
			check.OK(t, r.receive(c).Settle(r.ctx, transport.Settlement{Action: transport.Retry, Retries: 1}))
			d := r.receive(c)
			check.Equal(t, "event", d.Message.Topic+string(d.Message.Body), round+tr.String())
			check.OK(t, d.Settle(r.ctx, transport.Settlement{Action: transport.DeadLetter}))
		}
	}
	for _, name := range names {
		check.Equal(t, name+" exists", r.partitions(name) > 0, true)
	}
}

func TestAFamilySharesOneKafkaTopicAndItsOrder(t *testing.T) {
	r := newRig(t)
	r.cfg.Families = []kafka.Family{{Pattern: "post.*", Topic: "posts"}, {Pattern: "user_created", Topic: "user_created"}}
	tr := r.open()
	all, some, legacy := r.join(tr, "all", "#.created", "post.updated"), r.join(tr, "some", "post.updated"), r.join(tr, "", "user_created")
	check.OK(t, tr.Publish(r.ctx, slices.Concat(events("post.created", "k", "1"), events("post.liked", "k", "2"), events("post.updated", "k", "3"))...))
	check.Equal(t, "topic", r.expect(all, "1", "3").Topic, "post.updated")
	r.expect(some, "3")
	r.read(r.topic("posts"), 3)

	r.create(r.topic("user_created"), 1)
	check.OK(t, r.client().ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("posts"), Value: []byte("untyped")}, &kgo.Record{Topic: r.topic("user_created")}).FirstErr())
	check.Equal(t, "topic", r.expect(some, "untyped").Topic, "posts")
	check.Equal(t, "topic", r.expect(legacy, "").Topic, "user_created")
	check.Names(t, tr.Publish(r.ctx, events("posts", "k", "x")...), `not in the family "post.*"`)
}

func TestAnEphemeralSubscriptionLeavesNothingBehind(t *testing.T) {
	r := newRig(t)
	r.create(r.topic("n"), 1)
	writes := r.count(kmsg.CreateTopics, kmsg.JoinGroup, kmsg.OffsetCommit)
	tr := r.open()
	c := r.join(tr, "", "n", "missing")
	r.send(tr, "n", "a")
	check.OK(t, r.receive(c).Settle(r.ctx, transport.Settlement{Action: transport.Retry}))
	check.OK(t, r.receive(c).Settle(r.ctx, transport.Settlement{Action: transport.DeadLetter}))
	check.OK(t, tr.Close(r.ctx))
	check.Equal(t, "requests that store something", writes(), 0)
}

func TestAbortedTransactionsAndMarkersAreNotDelivered(t *testing.T) {
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	producer := r.client(kgo.TransactionalID(r.own("tx")))
	for _, body := range []string{"aborted 1", "committed 1", "aborted 2", "committed 2"} {
		check.OK(t, producer.BeginTransaction())
		check.OK(t, producer.ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n"), Key: []byte("k"), Value: []byte(body)}).FirstErr())
		check.OK(t, producer.EndTransaction(r.ctx, kgo.TransactionEndTry(strings.HasPrefix(body, "committed"))))
	}
	r.send(tr, "n", "plain")
	r.expect(c, "committed 1", "committed 2", "plain")
}

func TestATransactionThatIsOpenAtTheFirstSubscribeIsDeliveredWhole(t *testing.T) {
	r := newRig(t)
	r.create(r.topic("n"), 1)
	tr, producer := r.open(), r.client(kgo.TransactionalID(r.own("tx")))
	r.send(tr, "n", "before")
	check.OK(t, producer.BeginTransaction())
	check.OK(t, producer.ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n"), Value: []byte("first")}).FirstErr())
	durable, ephemeral := r.join(tr, "g", "n"), r.join(tr, "", "n")
	check.OK(t, producer.ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n"), Value: []byte("second")}).FirstErr())
	check.OK(t, producer.EndTransaction(r.ctx, kgo.TryCommit))
	r.expect(durable, "first", "second")
	r.expect(ephemeral, "first", "second")
}

func TestEventsThatRetentionTookAreReported(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	tr := r.open()
	check.OK(t, r.join(tr, "g", "n").Close(r.ctx))
	r.send(tr, "n", "a", "b", "c")
	r.deleteBefore(r.topic("n"), 2)
	r.expect(r.join(tr, "g", "n"), "c")
	r.awaitProblem("offsets 0 to 1 of partition 0")
}
