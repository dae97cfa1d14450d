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

// These tests script answers that Apache Kafka gives only in states that a test cannot bring about at will.

var fetchKey, createKey = []kmsg.Key{kmsg.Fetch}, []kmsg.Key{kmsg.CreateTopics}

func TestEachRequestHasAVersionThatKafkaTakes(t *testing.T) {
	t.Parallel()
	for name, release := range map[string]*kversion.Versions{"2.4": kversion.V2_4_0(), "4.0": kversion.V4_0_0(), "newest": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			r := scripted(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.MaxVersions(release)}})
			dropped := map[kmsg.Key]int16{ // by Kafka 4.0: all below these
				kmsg.Produce: 3, kmsg.Fetch: 4, kmsg.ListOffsets: 1, kmsg.OffsetCommit: 2, kmsg.OffsetFetch: 1, kmsg.JoinGroup: 2, kmsg.CreateTopics: 2,
			}
			r.fake.Cluster().Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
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
	r := scripted(t, kafkatest.FakeOptions{Brokers: 2, With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	check.OK(t, r.fake.Cluster().MoveTopicPartition("n", 0, 0))
	tr, publisher := r.open(), r.open()
	c := r.join(tr, "", "n")
	r.send(publisher, "n", "a")
	r.expect(c, "a")
	r.fake.Cluster().ControlKey(int16(kmsg.Fetch), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if r.fake.Cluster().CurrentNode() != 0 || req.GetVersion() < 11 { // before that, only a leader answers
			return nil, nil, false
		}
		answer := req.ResponseKind().(*kmsg.FetchResponse)
		answer.Topics = []kmsg.FetchResponseTopic{{Topic: "n", Partitions: []kmsg.FetchResponseTopicPartition{{ErrorCode: kerr.OffsetOutOfRange.Code}}}}
		return answer, nil, true
	})
	r.send(publisher, "n", "b")
	r.expect(c, "b")
	check.OK(t, r.fake.Cluster().MoveTopicPartition("n", 0, 1))
	r.send(publisher, "n", "c")
	r.expect(c, "c")
}

func TestAThrottledFetchIsNoFault(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	var left atomic.Int32
	left.Store(2)
	r.fake.Cluster().ControlKey(int16(kmsg.Fetch), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.Cluster().KeepControl()
		answer := req.ResponseKind().(*kmsg.FetchResponse)
		answer.ThrottleMillis = 10
		return answer, nil, left.Add(-1) >= 0
	})
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	r.expect(c, "a")
}

func TestAThrottledPublisherWaitsAndHoldsUpNoOtherRequest(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	r.fake.Cluster().ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
		answer := produceAnswer(req, 0)
		answer.ThrottleMillis = int32(time.Hour.Milliseconds())
		return answer, nil, true
	})
	tr := r.open()
	r.send(tr, "n", "a")
	short, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
	defer cancel()
	check.Is(t, tr.Publish(short, events("n", "k", "b")...), transport.ErrUnavailable, transport.ErrNotSent)

	_, err := tr.Capabilities().Admin.Inspect(r.ctx, "g") // asks the broker, and does not wait
	check.Is(t, err, transport.ErrPermanent)
}

func TestANewTopicAsksForThreeReplicasAndOutwaitsMissingBrokers(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	asked := make(chan int16, 10)
	fenced := r.fake.Cluster().Fault(kfake.Fault{Keys: createKey, Err: kerr.InvalidReplicationFactor, Count: -1, When: func(req kmsg.Request) bool {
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
	r := scripted(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.BrokerConfigs(map[string]string{"log.retention.bytes": "1"})}})
	check.OK(t, r.fake.Cluster().CreateTopic("n", 1, map[string]string{"retention.bytes": "-1"}))
	check.OK(t, r.fake.Cluster().CreateTopic("holdfast__groups", 1, map[string]string{"retention.bytes": "-1"}))
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a", "b")
	for range 2 {
		check.OK(t, r.receive(c).Settle(r.ctx, transport.Settlement{Action: transport.DeadLetter}))
	}
	r.fake.Cluster().ApplyRetention()
	check.Equal(t, "dead letters", r.status().Dead, 2)
}

func TestABrokerThatCompactsByDefaultCompactsNoEvents(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.BrokerConfigs(map[string]string{"log.cleanup.policy": "compact"})}})
	r.idleGroup("n")
	for topic, want := range map[string]string{"n": "delete", r.own(deadTopic): "delete", r.own(replayTopic): "delete", r.own("groups"): "compact"} {
		got := ask[*kmsg.DescribeConfigsResponse](r, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"cleanup.policy"},
		}}}).Resources[0].Configs[0]
		check.Equal(t, "the policy of "+topic, *got.Value, want)
		check.Equal(t, "its source", got.Source, kmsg.ConfigSourceDynamicTopicConfig)
	}
}

func TestCreatingTopicsTimesOutOnlyIfNoneIsMade(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	cluster := r.fake.Cluster()
	script(r, func(req *kmsg.CreateTopicsRequest) kmsg.Response {
		if first := req.Topics[0].Topic; first != "never" {
			cluster.SleepControl(func() { check.OK(t, cluster.CreateTopic(first, 1, nil)) })
		}
		answer := &kmsg.CreateTopicsResponse{}
		for _, topic := range req.Topics {
			answer.Topics = append(answer.Topics, kmsg.CreateTopicsResponseTopic{Topic: topic.Topic, ErrorCode: kerr.RequestTimedOut.Code})
		}
		return answer
	})
	tr := r.open()
	check.OK(t, tr.Publish(r.ctx, append(events("a", "1", "x"), events("b", "2", "x")...)...))
	check.Is(t, tr.Publish(r.ctx, events("never", "k", "x")...), transport.ErrUnavailable, transport.ErrNotSent)
}
