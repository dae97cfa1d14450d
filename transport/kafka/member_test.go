package kafka_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
)

// These tests are of a member whose coordinator is in trouble.

func (r *rig) awaitBeats(n int) {
	r.Helper()
	beats := r.count(kmsg.Heartbeat)
	r.eventually("there have been more heartbeats", func() bool { return beats() >= n })
}

func TestACoordinatorThatStallsForABrokersFencingCancelsAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	t.Run("ordered", func(t *testing.T) { outlastsAStall(t, true) })
	t.Run("unordered", func(t *testing.T) { outlastsAStall(t, false) })
}

func outlastsAStall(t *testing.T, inOrder bool) {
	r, sub := scripted(t, kafkatest.FakeOptions{}), ordered("g", "n")
	sub.Ordered = inOrder
	tr, cluster := r.producing(), r.fake.Cluster()
	c := r.subscribe(sub)
	r.send(tr, "n", "acknowledged", "held")
	first, held := r.receive(c), r.receive(c)

	stall, cancel := context.WithTimeout(r.ctx, 10*time.Second) // the fencing, and the time for the news to spread
	defer cancel()
	for _, key := range []kmsg.Key{kmsg.Heartbeat, kmsg.OffsetCommit, kmsg.JoinGroup} {
		cluster.ControlKey(int16(key), func(req kmsg.Request) (kmsg.Response, error, bool) {
			if beat, ok := req.(*kmsg.HeartbeatRequest); stall.Err() == nil && (!ok || beat.Version == 0) { // the transport's
				cluster.SleepControl(func() { <-stall.Done() })
			}
			return nil, nil, false
		})
	}
	r.ack(first)
	// Kafka hears a heartbeat whose answer must wait. kfake does not, so another client sends it again.
	sent, echo := r.sent.All(), r.client()
	beat := *sent[slices.IndexFunc(sent, func(s kafkatest.Request) bool { return s.Key() == int16(kmsg.Heartbeat) })].Request.(*kmsg.HeartbeatRequest)
	r.eventually("the stall is over", func() bool {
		_, err := beat.RequestWith(r.ctx, echo)
		check.OK(t, err)
		return stall.Err() != nil
	})
	r.awaitBeats(2)
	r.ack(held)
	r.send(tr, "n", "next")
	r.expect(c, "next")
	check.List(t, "problems", r.problems.All())
}

func TestAMemberKeepsItsPlaceWhileTheTopicOfGroupsCannotBeRead(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.cfg.SessionTimeout = 3 * time.Second
	var synced atomic.Bool
	script(r, func(*kmsg.SyncGroupRequest) kmsg.Response { synced.Store(true); return nil })
	leaderless := r.fake.Cluster().Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.ListOffsets, kmsg.Fetch}, Topic: r.own("groups"), Err: kerr.LeaderNotAvailable, Count: -1,
		When: func(kmsg.Request) bool { return synced.Load() },
	})
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	check.OK(t, leaderless.Wait(r.ctx, 1))
	joins := r.count(kmsg.JoinGroup)
	r.awaitBeats(10)
	leaderless.Remove()
	r.expect(c, "a")
	check.Equal(t, "joins", joins(), 0)
}

func TestAnOrderedMemberTrustsNoCoordinatorThatStoresNothing(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.cfg.SessionTimeout = 3 * time.Second
	c := r.subscribe(ordered("g", "n"))
	r.place(0, "a")
	held := r.hold(c, "a")
	r.awaitBeats(8)
	check.OK(t, held.Claim.Err())
	r.fake.Cluster().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.CoordinatorNotAvailable, Count: -1})
	r.eventually("the claim ends", func() bool { return held.Claim.Err() != nil })
}

func TestWhatWasSettledJustBeforeAnOutageDoesNotComeAgain(t *testing.T) {
	r := newRig(t)
	r.cfg.SessionTimeout = time.Minute
	tr := r.producing()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "settled", "held")
	settled, held := r.receive(c), r.receive(c)
	r.Silence()
	r.ack(settled)
	restore := r.Cut()
	r.eventually("the claim ends", func() bool { return held.Claim.Err() != nil })
	restore()
	r.expect(c, "held")
}

func TestAMemberThatAFullGroupTurnsAwaySaysSoAndJoinsOnceThereIsRoom(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	full := r.fake.Cluster().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupMaxSizeReached, Count: -1})
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.awaitProblem("group.max.size")
	full.Remove()
	r.send(tr, "n", "a")
	r.expect(c, "a")
}

func TestAnOrderedMemberDeliversNothingUntilItsCoordinatorHasStoredACommit(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	deposed := r.fake.Cluster().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.CoordinatorNotAvailable, Count: -1})
	c := r.subscribe(ordered("g", "n"))
	r.place(0, "a")
	check.OK(t, deposed.Wait(r.ctx, 4))
	for _, sent := range r.sent.All() {
		if _, asked := fetchOffset(sent.Request, "n"); asked {
			t.Fatal("the member has begun to read")
		}
	}
	deposed.Remove()
	r.expect(c, "a")
}

func TestAnIdleMemberLeavesACoordinatorThatTheClusterHasFenced(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{Brokers: 2})
	r.join(r.open(), "g", "n")
	r.awaitBeats(2)
	fenced, view := r.fake.Cluster().CoordinatorFor("g"), ask[*kmsg.MetadataResponse](r, &kmsg.MetadataRequest{})
	view.Brokers = slices.DeleteFunc(view.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == fenced })
	lookups := r.count(kmsg.FindCoordinator)
	script(r, func(*kmsg.MetadataRequest) kmsg.Response { return new(*view) })
	r.eventually("the member keeps asking who coordinates", func() bool { return lookups() >= 3 })
}

func TestAnotherGroupsStuckCommitCancelsNothingOfAnOrderedGroup(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.cfg.SessionTimeout = 4 * time.Second
	tr, cluster := r.producing(), r.fake.Cluster()
	c, err := tr.Subscribe(r.ctx, ordered("g", "n"))
	check.OK(t, err)
	r.send(tr, "n", "b")
	held := r.receive(c)
	stuck, free := context.WithCancel(r.ctx)
	defer free()
	cluster.ControlKey(int16(kmsg.OffsetCommit), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if req.(*kmsg.OffsetCommitRequest).Group == "other" {
			cluster.SleepControl(func() { <-stuck.Done() })
		}
		return nil, nil, false
	})
	r.join(tr, "other", "n")
	r.awaitBeats(30) // of both members, and so for longer than a session
	r.ack(held)
}
