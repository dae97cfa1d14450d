package kafka_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
)

// These tests make kfake answer as Apache Kafka does, where by itself it would not.

var fetchKey, createKey = []kmsg.Key{kmsg.Fetch}, []kmsg.Key{kmsg.CreateTopics}

func TestEachRequestHasAVersionThatKafkaTakes(t *testing.T) {
	t.Parallel()
	for name, release := range map[string]*kversion.Versions{"2.4": kversion.V2_4_0(), "4.0": kversion.V4_0_0(), "newest": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.MaxVersions(release)}})
			dropped := map[kmsg.Key]int16{ // by Kafka 4.0: all below these
				kmsg.Produce: 3, kmsg.Fetch: 4, kmsg.ListOffsets: 1, kmsg.OffsetCommit: 2, kmsg.OffsetFetch: 1, kmsg.JoinGroup: 2, kmsg.CreateTopics: 2,
			}
			r.Cluster().Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
				newest, _ := release.LookupMaxKeyVersion(req.Key())
				if key, v := kmsg.Key(req.Key()), req.GetVersion(); v < dropped[key] || v > newest {
					t.Errorf("%s has version %d", key.Name(), v)
				}
				return nil, nil, false
			})
			tr := r.open()
			c := r.join(tr, "g", "n")
			r.send(tr, "n", "a")
			r.expect(c, "a")
			check.OK(t, c.Close(r.ctx))
			status, err := tr.Capabilities().Admin.Inspect(r.ctx, "g")
			check.OK(t, err)
			check.Equal(t, "status", status, transport.GroupStatus{})
		})
	}
}

func TestAFormerLeaderThatLagsCausesNoRereading(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{Brokers: 2, With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	check.OK(t, r.Cluster().MoveTopicPartition("n", 0, 0))
	tr, publisher := r.open(), r.open()
	c := r.join(tr, "", "n")
	r.send(publisher, "n", "a")
	r.expect(c, "a")
	r.Cluster().ControlKey(int16(kmsg.Fetch), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if r.Cluster().CurrentNode() != 0 || req.GetVersion() < 11 { // before that, only a leader answers
			return nil, nil, false
		}
		answer := req.ResponseKind().(*kmsg.FetchResponse)
		answer.Topics = []kmsg.FetchResponseTopic{{Topic: "n", Partitions: []kmsg.FetchResponseTopicPartition{{ErrorCode: kerr.OffsetOutOfRange.Code}}}}
		return answer, nil, true
	})
	r.send(publisher, "n", "b")
	r.expect(c, "b")
	check.OK(t, r.Cluster().MoveTopicPartition("n", 0, 1))
	r.send(publisher, "n", "c")
	r.expect(c, "c")
}

func TestAThrottledFetchIsNoFault(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{})
	var left atomic.Int32
	left.Store(2)
	r.Cluster().ControlKey(int16(kmsg.Fetch), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.Cluster().KeepControl()
		answer := req.ResponseKind().(*kmsg.FetchResponse)
		answer.ThrottleMillis = 10
		return answer, nil, left.Add(-1) >= 0
	})
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	r.expect(c, "a")
}

func TestAThrottledPublisherWaitsAndLeavesItsConnectionAlone(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	r.Cluster().ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
		answer := req.ResponseKind().(*kmsg.ProduceResponse)
		answer.ThrottleMillis = int32(time.Hour.Milliseconds())
		answer.Topics = []kmsg.ProduceResponseTopic{{Topic: "n", Partitions: []kmsg.ProduceResponseTopicPartition{{}}}}
		return answer, nil, true
	})
	tr := r.open()
	r.send(tr, "n", "a")
	short, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
	defer cancel()
	check.Is(t, tr.Publish(short, events("n", "k", "b")...), transport.ErrUnavailable, transport.ErrNotSent)

	_, err := tr.Capabilities().Admin.Inspect(r.ctx, "g") // asks the broker, and does not wait
	check.Is(t, err, transport.ErrPermanent)
	check.Equal(t, "another connection was made", r.Links[0].Accepted() > 1, true)
}

func TestAConnectionIsReplacedBeforeItsLoginExpires(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{With: []kfake.Opt{
		kfake.EnableSASL(), kfake.Superuser("PLAIN", "app", "secret"), kfake.SeedTopics(1, "n"),
		kfake.BrokerConfigs(map[string]string{"connections.max.reauth.ms": "200"}),
	}})
	r.cfg.URLs = []string{"kafka://app:secret@" + r.Addrs()[0]}
	tr := r.open()
	check.OK(t, tr.Connect(r.ctx))
	r.eventually("new logins are made", func() bool {
		r.send(tr, "n", "a")
		return r.Links[0].Accepted() >= 4
	})
}

func TestAJoinThatCouldNeverSucceedIsRefusedAtSubscribe(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{})
	sub := transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1}
	for _, r.cfg.SessionTimeout = range []time.Duration{5 * time.Second, time.Hour} {
		_, err := r.open().Subscribe(r.ctx, sub)
		check.Is(t, err, transport.ErrPermanent)
		check.Names(t, err, "SessionTimeout is "+r.cfg.SessionTimeout.String(), "group.min.session.timeout.ms")
	}
	r.cfg.SessionTimeout = 0
	r.Cluster().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	_, err := r.open().Subscribe(r.ctx, sub)
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, `group "g"`, "may not read")
}

func TestANewTopicAsksForThreeReplicasAndOutwaitsMissingBrokers(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{})
	asked := make(chan int16, 10)
	fenced := r.Cluster().Fault(kfake.Fault{Keys: createKey, Err: kerr.InvalidReplicationFactor, Count: -1, When: func(req kmsg.Request) bool {
		asked <- req.(*kmsg.CreateTopicsRequest).Topics[0].ReplicationFactor
		return true
	}})
	tr := r.open()
	check.Is(t, tr.Publish(r.ctx, events("n", "k", "a")...), transport.ErrUnavailable, transport.ErrNotSent)
	check.Equal(t, "replicas first asked for", <-asked, 3)
	fenced.Remove()
	r.send(tr, "n", "a")

	r.cfg.Replicas = 2
	check.Is(t, r.open().Publish(r.ctx, events("other", "k", "a")...), transport.ErrPermanent)
}

func TestTheBrokersLimitOnSizeDeletesNoDeadLetter(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.BrokerConfigs(map[string]string{"log.retention.bytes": "1"})}})
	check.OK(t, r.Cluster().CreateTopic("n", 1, map[string]string{"retention.bytes": "-1"}))
	check.OK(t, r.Cluster().CreateTopic("holdfast__groups", 1, map[string]string{"retention.bytes": "-1"}))
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a", "b")
	for range 2 {
		check.OK(t, r.receive(c).Settle(r.ctx, transport.Settlement{Action: transport.DeadLetter}))
	}
	r.Cluster().ApplyRetention()
	check.Equal(t, "dead letters", r.status().Dead, 2)
}

func TestACompactedTopicRefusesOnlyTheEventWithNoKeyAndSaysWhy(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	r.Cluster().ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.Cluster().KeepControl()
		var batch kmsg.RecordBatch
		var first kmsg.Record
		if batch.ReadFrom(req.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records) != nil || first.ReadFrom(batch.Records) != nil || first.Key != nil {
			return nil, nil, false
		}
		answer := req.ResponseKind().(*kmsg.ProduceResponse)
		answer.Topics = []kmsg.ProduceResponseTopic{{Topic: "n", Partitions: []kmsg.ProduceResponseTopicPartition{{
			ErrorCode: kerr.InvalidRecord.Code, ErrorMessage: new("some records were rejected"),
			ErrorRecords: []kmsg.ProduceResponseTopicPartitionErrorRecord{{ErrorMessage: new("a compacted topic needs a key")}},
		}}}}
		return answer, nil, true
	})
	errs := transport.Outcomes(r.open().Publish(r.ctx, append(events("n", "", "a"), events("n", "k", "b")...)...), 2)
	check.Is(t, errs[0], transport.ErrPermanent)
	check.Names(t, errs[0], "needs a key")
	check.OK(t, errs[1])
}

func TestACommitCoversNothingUnsettledAfterAPartitionIsReadAgain(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	tr := r.open()
	c := r.join(tr, "g", "n")
	// As after an unclean election, while "c" and "d" are still queued.
	r.Cluster().Fault(kfake.Fault{Keys: fetchKey, Topic: "n", Err: kerr.OffsetOutOfRange, When: func(req kmsg.Request) bool {
		return req.(*kmsg.FetchRequest).Topics[0].Partitions[0].FetchOffset == 4
	}})
	r.send(tr, "n", "a", "b", "c", "d")
	r.expect(c, "a", "b")
	r.awaitProblem("read again from its start")
	beats := r.Cluster().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Observe: true, Count: -1})
	check.OK(t, beats.Wait(r.ctx, 2)) // time for a fetch from the start
	check.OK(t, c.Close(r.ctx))
	r.expect(r.join(tr, "g", "n"), "a", "b", "c", "d")
}
