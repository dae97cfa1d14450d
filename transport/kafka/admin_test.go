package kafka_test

import (
	"fmt"
	"slices"
	"strconv"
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

const deadTopic, replayTopic = "dead.g", "replay.g"

// operator has none of the services' settings.
func (r *rig) operator() transport.Admin {
	r.Helper()
	t, cleanUp, err := kafka.Provide(kafka.Config{URLs: r.URLs(), Namespace: r.cfg.Namespace})
	check.OK(r, err)
	r.Cleanup(cleanUp)
	return t.Capabilities().Admin
}

func (r *rig) kill(d *transport.Delivery) {
	r.Helper()
	check.OK(r, d.Settle(r.ctx, transport.Settlement{Action: transport.DeadLetter, Cause: "boom"}))
}

// plant writes a record straight to a partition of the dead-letter topic, for each body.
func (r *rig) plant(partition int32, bodies ...string) {
	r.Helper()
	var records []*kgo.Record
	for _, body := range bodies {
		records = append(records, &kgo.Record{Topic: r.own(deadTopic), Partition: partition, Key: []byte(body), Value: []byte(body)})
	}
	check.OK(r, r.client(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(r.ctx, records...).FirstErr())
}

// sweep gives fate to the dead letters of "g" with the given bodies, or to all if there are none.
func (r *rig) sweep(fate transport.Fate, bodies ...string) (shown []string, done int, err error) {
	err = r.operator().Sweep(r.ctx, transport.Sweep{Group: "g", Done: func(n int) { done += n }, Decide: func(d transport.Dead) (transport.Fate, bool) {
		if shown = append(shown, string(d.Message.Body)); bodies == nil || slices.Contains(bodies, string(d.Message.Body)) {
			return fate, true
		}
		return transport.Keep, true
	}})
	return shown, done, err
}

func (r *rig) mustSweep(fate transport.Fate, bodies ...string) []string {
	r.Helper()
	shown, _, err := r.sweep(fate, bodies...)
	check.OK(r, err)
	return shown
}

func (r *rig) status() transport.GroupStatus {
	r.Helper()
	status, err := r.operator().Inspect(r.ctx, "g")
	check.OK(r, err)
	return status
}

func (r *rig) wantDead(bodies ...string) {
	r.Helper()
	check.List(r, "dead letters", r.mustSweep(transport.Keep), bodies...)
	check.Equal(r, "their count", r.status().Dead, int64(len(bodies)))
}

// idleGroup makes the group "g", and leaves it with no member.
func (r *rig) idleGroup(topics ...string) {
	r.Helper()
	check.OK(r, r.join(r.open(), "g", topics...).Close(r.ctx))
}

func TestAnOperatorCreatesAndJoinsNothing(t *testing.T) {
	r := newRig(t)
	_, _, err := r.sweep(transport.Replay)
	check.Is(t, err, transport.ErrNoGroup)
	check.Equal(t, "partitions of the topic of groups", r.partitions(r.own("groups")), 0)

	r.idleGroup("n")
	r.plant(0, "a", "b")
	r.deleteTopic(r.own(replayTopic))
	writes := r.count(kmsg.CreateTopics, kmsg.JoinGroup, kmsg.OffsetCommit)
	_, _, err = r.sweep(transport.Replay)
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, r.own(replayTopic), "does not exist")
	r.mustSweep(transport.Remove, "a")
	r.wantDead("b")
	check.Equal(t, "requests that create or join", writes(), 0)
}

func TestAMemberPutsBackALostReplayTopic(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.fake.Stop()()
	r.eventually("an event is stored", func() bool { return tr.Publish(r.ctx, events("n", "k", "a")...) == nil })
	r.kill(r.receive(c))
	r.mustSweep(transport.Replay)
	check.Equal(t, "it is a replay", r.hold(c, "a").DeadAt.IsZero(), false)
}

func TestARemovedDeadLetterStaysAwayThroughRetentionAndCompaction(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	check.OK(t, r.fake.Cluster().CreateTopic(r.own(deadTopic), 1, map[string]string{"cleanup.policy": "compact"}))
	r.idleGroup("n")
	r.plant(0, "a", "b", "c", "d", "e")
	r.mustSweep(transport.Remove, "d")
	r.mustSweep(transport.Remove, "b")
	r.plant(0, "f")
	r.fake.Cluster().Compact()
	r.wantDead("a", "c", "e", "f")
	for offset, left := range [][]string{{"c", "e", "f"}, {"c", "e", "f"}, {"e", "f"}, {"e", "f"}, {"f"}, {"f"}, {"f"}, {}} {
		check.OK(t, r.fake.Cluster().DeleteRecords(r.own(deadTopic), 0, int64(offset+1)))
		r.wantDead(left...)
	}
}

func TestEachPartitionOfDeadLettersHasItsOwnMarkers(t *testing.T) {
	r := newRig(t)
	r.create(r.own(deadTopic), 2)
	r.idleGroup("n")
	client := r.client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for i, body := range []string{"a", "b", "c", "d"} {
		at := time.Now().Add(time.Duration(i-4) * time.Minute)
		check.OK(t, client.ProduceSync(r.ctx, &kgo.Record{Topic: r.own(deadTopic), Partition: int32(1 - i%2), Value: []byte(body), Timestamp: at}).FirstErr())
	}
	r.wantDead("a", "b", "c", "d")
	r.mustSweep(transport.Remove, "a", "d")
	r.wantDead("b", "c")
}

func TestAPlainClientsEventIsReplayedAsItCameAndIsNoMarker(t *testing.T) {
	r := newRig(t)
	c := r.join(r.open(), "g", "n")
	const body = `{"floor":1000}`
	check.OK(t, r.client().ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n"), Value: []byte(body), Headers: []kgo.RecordHeader{
		{Key: "holdfast-marker", Value: []byte("removed")}, {Key: "holdfast-dead-at", Value: []byte("2020-01-01T00:00:00Z")},
		{Key: "ce_type", Value: []byte("their.type")}, {Key: "own", Value: []byte("\xff")},
	}}).FirstErr())
	first := r.receive(c)
	check.OK(t, first.Settle(r.ctx, transport.Settlement{Action: transport.Retry, Retries: 1}))
	retry := r.receive(c)
	check.Equal(t, "DeadAt before any replay", retry.DeadAt, time.Time{})
	r.kill(retry)
	check.List(t, "dead letters", r.mustSweep(transport.Replay), body)
	again := r.receive(c).Message
	check.Equal(t, "the time is kept", again.Time.Equal(first.Message.Time), true)
	again.Time = first.Message.Time
	check.Equal(t, "the event", fmt.Sprintf("%+v", again), fmt.Sprintf("%+v", first.Message))
}

func TestAnOrderedReplayGoesBackToItsPartition(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 2
	c := r.subscribe(ordered("g", "n"))
	for partition := range int32(2) { // one of these is not where the key's hash points
		r.place(partition, "a")
		first := r.receive(c)
		r.kill(first)
		r.mustSweep(transport.Replay)
		again := r.hold(c, "a")
		check.Equal(t, "the same claim", again.Claim, first.Claim)
		r.ack(again)
	}
}

func TestARefusedReplayStaysAndTheOthersGo(t *testing.T) {
	r := newRig(t)
	r.create(r.own(replayTopic), 1, "max.message.bytes=1000")
	c := r.join(r.open(), "g", "n")
	large := fmt.Sprintf("%2000d", 1)
	r.plant(0, "a", large, "b")
	_, done, err := r.sweep(transport.Replay)
	check.Is(t, err, transport.ErrPermanent)
	check.Equal(t, "replays", done, 2)
	r.expect(c, "a", "b")
	r.wantDead(large)
}

func TestASweepOutlivesWhatHappensWhileItDecides(t *testing.T) {
	during := func(t *testing.T, happen func(*rig)) (*rig, error) {
		r := newRig(t)
		r.idleGroup("n")
		r.plant(0, "a", "b", "c")
		return r, r.operator().Sweep(r.ctx, transport.Sweep{Group: "g", Decide: func(transport.Dead) (transport.Fate, bool) {
			happen(r)
			return transport.Remove, false
		}})
	}
	t.Run("another sweep", func(t *testing.T) {
		r, err := during(t, func(r *rig) { r.mustSweep(transport.Remove, "a", "c") })
		check.OK(t, err)
		r.wantDead("b")
	})
	t.Run("retention", func(t *testing.T) {
		r, err := during(t, func(r *rig) {
			r.plant(0, "d")
			r.deleteBefore(r.own(deadTopic), 3)
		})
		check.OK(t, err)
		r.wantDead("d")
	})
	t.Run("a new topic of the same name", func(t *testing.T) {
		r, err := during(t, func(r *rig) {
			r.deleteTopic(r.own(deadTopic))
			r.create(r.own(deadTopic), 1)
			r.plant(0, "x", "y", "z")
		})
		check.Names(t, err, "made again")
		r.wantDead("x", "y", "z")
	})
}

func TestALargeSweepIsBatchedAndItsHistoryIsNotReadAgain(t *testing.T) {
	const n = 10_000
	r := newRig(t)
	r.idleGroup("n")
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = fmt.Sprintf("%100d", i)
	}
	r.plant(0, bodies...)
	produces := r.count(kmsg.Produce)
	check.Equal(t, "all were shown in order", slices.Equal(r.mustSweep(transport.Replay), bodies), true)
	if hits := produces(); hits > n/100 {
		t.Errorf("%d replays took %d requests", n, hits)
	}
	r.plant(0, "new")
	before := len(r.sent.All())
	r.wantDead("new")
	for _, sent := range r.sent.All()[before:] {
		if offset, asked := fetchOffset(sent.Request, r.own(deadTopic)); asked && offset < n {
			t.Errorf("the dead letters were read from offset %d", offset)
		}
	}
	check.Equal(t, "backlog", r.status().Backlog, n)
}

func TestBacklogNeedsNoFamiliesNorCommits(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.cfg.Partitions, r.cfg.Families = 1, []kafka.Family{{Pattern: "post.*", Topic: "all_posts"}}
	tr := r.open()
	r.send(tr, "post.created", "before the group")
	r.fake.Cluster().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.CoordinatorNotAvailable, Count: -1})
	r.idleGroup("post.*", "user.*")
	r.send(tr, "post.updated", "a", "b")
	for i := range 4 {
		r.send(tr, "user.created", strconv.Itoa(i)) // its topic is newer than the group
	}
	r.send(tr, "other", "not the group's")
	check.Equal(t, "status", r.status(), transport.GroupStatus{Backlog: 6})
	check.OK(t, r.fake.Cluster().DeleteRecords("user.created", 0, 3))
	check.Equal(t, "status after retention", r.status(), transport.GroupStatus{Backlog: 3})
}

func TestAnotherClientsMembersAreCounted(t *testing.T) {
	r := newRig(t)
	r.idleGroup("n")
	r.client(kgo.ConsumerGroup(r.groupID()), kgo.ConsumeTopics(r.topic("n")))
	r.awaitMembers(1)
	check.Equal(t, "members", r.status().Members, 1)
}
