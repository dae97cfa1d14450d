package kafka_test

import (
	"errors"
	"slices"
	"strconv"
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

func ordered(group string, topics ...string) transport.Subscription {
	return transport.Subscription{Group: group, Topics: topics, Prefetch: 100, Ordered: true, Ephemeral: group == ""}
}

func (r *rig) subscribe(s transport.Subscription) transport.Consumer {
	r.Helper()
	c, err := r.open().Subscribe(r.ctx, s)
	check.OK(r, err)
	return c
}

func (r *rig) refusal(s transport.Subscription) error {
	_, err := r.open().Subscribe(r.ctx, s)
	return err
}

// place writes records of the key "k" to a partition of topic "n", whatever the key's hash.
func (r *rig) place(partition int32, bodies ...string) {
	r.Helper()
	client := r.client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for _, body := range bodies {
		check.OK(r, client.ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n"), Partition: partition, Key: []byte("k"), Value: []byte(body)}).FirstErr())
	}
}

func (r *rig) hold(c transport.Consumer, body string) *transport.Delivery {
	r.Helper()
	d := r.receive(c)
	check.Equal(r, "body", string(d.Message.Body), body)
	return d
}

func (r *rig) postpone(d *transport.Delivery) {
	r.Helper()
	check.OK(r, d.Settle(r.ctx, transport.Settlement{Action: transport.Retry, PostponedAt: time.Now()}))
}

func TestOrderedNeedsOneKafkaTopic(t *testing.T) {
	r := newRig(t)
	r.cfg.Families = []kafka.Family{{Pattern: "user.admin", Topic: "admins"}, {Pattern: "user.#", Topic: "users"}, {Pattern: "post.*", Topic: "posts"}}
	for i, topics := range [][]string{{"n"}, {"post.*"}, {"post.created", "post.updated"}, {"user.*.x", "user.a.#"}} {
		r.subscribe(ordered("g"+strconv.Itoa(i), topics...))
	}
	for _, s := range []transport.Subscription{
		ordered("g", "a", "b"), ordered("g", "a.*"), ordered("g", "post.#"), ordered("g", "*.created"), ordered("g", "user.*"),
		ordered("", "post.*", "n"), ordered("g0", "other"),
	} {
		err := r.refusal(s)
		check.Is(t, err, transport.ErrUnsupported)
		check.Names(t, err, "Ordered", "Families")
	}
}

func TestOrderedPrefetchCountsEachPartition(t *testing.T) {
	for name, group := range map[string]string{"durable": "g", "ephemeral": ""} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.create(r.topic("n"), 2)
			s := ordered(group, "n")
			s.Prefetch = 2
			c := r.subscribe(s)
			r.place(0, "a", "b", "c")
			first := r.hold(c, "a")
			r.hold(c, "b")
			r.place(1, "x", "y", "z")
			r.expect(c, "x", "y", "z")
			r.postpone(first)
			bodies := []string{string(r.expectAny(c).Body), string(r.expectAny(c).Body)}
			check.List(t, "bodies", slices.Sorted(slices.Values(bodies)), "a", "c")
		})
	}
}

func (r *rig) expectAny(c transport.Consumer) *transport.Message {
	r.Helper()
	d := r.receive(c)
	r.ack(d)
	return d.Message
}

func TestAStuckKeyMovesWithItsPostponedEventsAndStartsFromTheOldest(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions, r.cfg.RebalanceTimeout = 2, 100*time.Millisecond
	old := r.subscribe(ordered("g", "n"))
	r.place(1, "postponed")
	r.postpone(r.hold(old, "postponed"))
	again := r.hold(old, "postponed")
	r.place(1, "done", "stuck", "next")
	r.expect(old, "done")
	stuck := r.hold(old, "stuck")
	check.Equal(t, "one claim for the key", again.Claim, stuck.Claim)

	young := r.subscribe(ordered("g", "n"))
	var bodies []string
	for range 3 {
		bodies = append(bodies, string(r.expectAny(young).Body))
		check.Equal(t, "the old claim has ended", stuck.Claim.Err() != nil, true)
	}
	check.List(t, "bodies", slices.DeleteFunc(bodies, func(body string) bool { return body == "postponed" }), "stuck", "next")

	for partition, owner := range []transport.Consumer{old, young} { // one of these is not where the key's hash points
		r.place(int32(partition), "late")
		r.postpone(r.hold(owner, "late"))
		r.expect(owner, "late")
	}
}

func TestASilentMembersClaimEndsBeforeAnotherGetsItsPartition(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.cfg.Partitions, r.cfg.SessionTimeout = 1, 3*time.Second
	old := r.subscribe(ordered("g", "n"))
	r.place(0, "a")
	held := r.hold(old, "a")

	// Only this member's requests to the coordinator go unanswered, so its transport stays connected.
	silenced := make(chan string, 1)
	var silent string
	r.fake.Cluster().ControlKey(int16(kmsg.Heartbeat), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.Cluster().KeepControl()
		id := req.(*kmsg.HeartbeatRequest).MemberID
		if silent == "" {
			silent = id
			silenced <- id
		}
		return nil, nil, id == silent
	})
	id := <-silenced
	r.fake.Cluster().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.CoordinatorNotAvailable, Count: -1, When: func(req kmsg.Request) bool {
		return req.(*kmsg.JoinGroupRequest).MemberID == id
	}})
	r.hold(r.subscribe(ordered("g", "n")), "a")
	check.Equal(t, "the old claim has ended", held.Claim.Err() != nil, true)
}

func TestPartitionsMakesTheTopicOrMustMatchIt(t *testing.T) {
	r := newRig(t)
	r.create(r.own("retry.10ms.narrow"), 1)
	s := ordered("g", "n")
	s.Partitions = 3
	r.subscribe(s)
	check.Equal(t, "partitions", r.partitions(r.topic("n")), 3)
	r.subscribe(ordered("g", "n"))
	s.Group, s.Partitions = "other", 4
	check.Names(t, r.refusal(s), "Partitions is 4", "has 3")
	check.Names(t, r.refusal(ordered("narrow", "n")), r.own("retry.10ms.narrow"), "3 Partitions")
}

func TestAddedPartitionsStopAnOrderedGroupUntilItIsReset(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	c, private := r.subscribe(ordered("g", "n")), r.subscribe(ordered("", "n"))
	r.place(0, "a")
	d := r.hold(c, "a")
	r.ack(d)
	r.grow(r.topic("n"), 2)
	r.awaitProblem(`group "g": stopped consuming`)
	r.eventually("the partition is given up", func() bool { return d.Claim.Err() != nil })
	check.Names(t, r.refusal(ordered("g", "n")), "Partitions", "from 1 to 2")

	r.expect(private, "a")
	r.place(1, "b")
	r.expect(private, "b")

	check.OK(t, c.Close(r.ctx))
	r.grow(r.own(replayTopic), 2)
	check.OK(t, r.client().ProduceSync(r.ctx, &kgo.Record{Topic: r.own("groups"), Key: []byte("g")}).FirstErr())
	r.expect(r.subscribe(ordered("g", "n")), "b")
}

func TestOfTwoFirstMembersThatDisagreeOneIsRefused(t *testing.T) {
	r := newRig(t)
	for i := range 5 {
		var errs [2]error
		var both sync.WaitGroup
		for j := range errs {
			s, tr := ordered("g"+strconv.Itoa(i), "n"), r.open()
			s.Ordered = j == 0
			both.Go(func() { _, errs[j] = tr.Subscribe(r.ctx, s) })
		}
		both.Wait()
		check.Names(t, errors.Join(errs[:]...), "Ordered")
		check.Equal(t, "one is admitted", slices.Contains(errs[:], nil), true)
	}
}
