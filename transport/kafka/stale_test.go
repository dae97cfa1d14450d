package kafka_test

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
)

// These tests script brokers that know less than the cluster does, and logs that are not as they were.

// script has answer decide each request of a kind. It returns nil to leave one to kfake.
func script[R kmsg.Request](r *rig, answer func(R) kmsg.Response) {
	var kind R
	cluster := r.fake.Cluster()
	cluster.ControlKey(kind.Key(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := answer(req.(R))
		if response != nil {
			response.SetVersion(req.GetVersion())
		}
		return response, nil, response != nil
	})
}

func TestAStartingBrokerThatListsNoBrokersIsOnlyUnavailable(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	r.cfg.NoCreateTopics = true
	tr := r.open()
	check.OK(t, tr.Connect(r.ctx))
	var started atomic.Bool
	script(r, func(req *kmsg.MetadataRequest) kmsg.Response {
		if started.Load() {
			return nil
		}
		answer := &kmsg.MetadataResponse{ControllerID: -1}
		for _, topic := range req.Topics {
			answer.Topics = append(answer.Topics, kmsg.MetadataResponseTopic{Topic: topic.Topic, ErrorCode: kerr.UnknownTopicOrPartition.Code})
		}
		return answer
	})
	check.Is(t, tr.Publish(r.ctx, events("n", "k", "a")...), transport.ErrUnavailable, transport.ErrNotSent)
	started.Store(true)
	r.eventually("publishing works", func() bool { return tr.Publish(r.ctx, events("n", "k", "a")...) == nil })
}

func TestABrokerThatIsCutOffFromItsControllerHoldsNothingUp(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{Brokers: 2, With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	cluster := r.fake.Cluster()
	check.OK(t, cluster.MoveTopicPartition("n", 0, 0))
	r.cfg.URLs = r.cfg.URLs[:1]
	tr := r.open()
	c := r.join(tr, "", "n")
	r.send(tr, "n", "a")
	r.expect(c, "a")

	// Broker 0 goes on saying that it leads, and that nothing is new.
	last := ask[*kmsg.MetadataResponse](r, &kmsg.MetadataRequest{})
	script(r, func(*kmsg.MetadataRequest) kmsg.Response {
		if cluster.CurrentNode() != 0 {
			return nil
		}
		return new(*last)
	})
	script(r, func(*kmsg.FetchRequest) kmsg.Response {
		if cluster.CurrentNode() != 0 {
			return nil
		}
		return &kmsg.FetchResponse{}
	})
	check.OK(t, cluster.MoveTopicPartition("n", 0, 1))
	r.send(tr, "n", "b")
	r.expect(c, "b")

	produces := cluster.Fault(kfake.Fault{Keys: produceKey, Nodes: []int32{0}, Observe: true, Count: -1})
	asked := r.count(kmsg.Metadata)
	r.eventually("each broker has been the contact again", func() bool {
		r.send(tr, "n", "c")
		return asked() > 20
	})
	check.Equal(t, "batches for the deposed leader", produces.Hits(), 0)
}

func TestOneOffsetOutOfRangeFromAStaleLeaderCausesNoRereading(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	tr := r.producing()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "b")
	r.expect(c, "b")
	check.OK(t, r.fake.Cluster().Fault(kfake.Fault{Keys: fetchKey, Topic: "n", Err: kerr.OffsetOutOfRange}).Wait(r.ctx, 1))
	r.send(tr, "n", "c")
	r.expect(c, "c")
	check.List(t, "problems", r.problems.All())
	for _, sent := range r.sent.All() {
		if fetch, ok := sent.Request.(*kmsg.FetchRequest); ok && fetch.Topics[0].Partitions[0].CurrentLeaderEpoch < 0 {
			t.Fatal("a fetch did not name its leader's epoch")
		}
	}
}

func TestACommitCoversNothingUnsettledAfterAPartitionIsReadAgain(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	tr := r.open()
	c := r.join(tr, "g", "n")
	var shrunk atomic.Bool // as after an unclean election, while "c" and "d" are still queued
	script(r, func(req *kmsg.ListOffsetsRequest) kmsg.Response {
		if req.Topics[0].Topic != "n" || !shrunk.Load() {
			return nil
		}
		return &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{Topic: "n", Partitions: []kmsg.ListOffsetsResponseTopicPartition{{}}}}}
	})
	r.fake.Cluster().Fault(kfake.Fault{Keys: fetchKey, Topic: "n", Err: kerr.OffsetOutOfRange, When: func(req kmsg.Request) bool {
		offset, _ := fetchOffset(req, "n")
		shrunk.Store(offset == 4)
		return offset == 4
	}})
	r.send(tr, "n", "a", "b", "c", "d")
	r.expect(c, "a", "b")
	r.awaitProblem("read again from its start")
	shrunk.Store(false)
	r.awaitBeats(2) // time for a fetch from the start
	check.OK(t, c.Close(r.ctx))
	r.expect(r.join(tr, "g", "n"), "a", "b", "c", "d")
}

func TestAnEmptyBatchThatCompactionLeftIsPassedInOneFetch(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	empty := (&kmsg.RecordBatch{Length: 49, Magic: 2, LastOffsetDelta: 999, ProducerID: 7}).AppendTo(nil)
	binary.BigEndian.PutUint32(empty[17:], crc32.Checksum(empty[21:], crc32.MakeTable(crc32.Castagnoli)))
	var offsets check.Record[int64]
	script(r, func(req *kmsg.FetchRequest) kmsg.Response {
		offset, _ := fetchOffset(req, "n")
		if offsets.Add(offset); offset >= 1000 {
			return nil
		}
		return &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{Topic: "n", Partitions: []kmsg.FetchResponseTopicPartition{{
			HighWatermark: 1001, LastStableOffset: 1001, RecordBatches: empty,
		}}}}}
	})
	tr := r.open()
	c := r.join(tr, "", "n")
	r.send(tr, "n", append(slices.Repeat([]string{"compacted"}, 1000), "kept")...)
	r.expect(c, "kept")
	check.List(t, "the first offsets fetched", offsets.All()[:2], 0, 1000)
}

func TestALeaderThatIsBehindCausesNoRereadingWhileAnotherBrokerIsUnheard(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{Brokers: 2, With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	check.OK(t, r.fake.Cluster().MoveTopicPartition("n", 0, 0))
	tr := r.open()
	c := r.join(tr, "", "n")
	r.send(tr, "n", "a")
	r.expect(c, "a")
	r.Links[1].Cut()
	script(r, func(*kmsg.ListOffsetsRequest) kmsg.Response {
		return &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{Topic: "n", Partitions: []kmsg.ListOffsetsResponseTopicPartition{{}}}}}
	})
	behind := r.fake.Cluster().Fault(kfake.Fault{Keys: fetchKey, Topic: "n", Err: kerr.OffsetOutOfRange, Count: 3})
	check.OK(t, behind.Wait(r.ctx, 3))
	r.send(tr, "n", "b")
	r.expect(c, "b")
}

// answerOnce gives an answer to the next Metadata request for just these topics.
func (r *rig) answerOnce(answer *kmsg.MetadataResponse, topics ...string) {
	var done atomic.Bool
	script(r, func(req *kmsg.MetadataRequest) kmsg.Response {
		if !slices.EqualFunc(req.Topics, topics, func(t kmsg.MetadataRequestTopic, name string) bool { return *t.Topic == name }) || done.Swap(true) {
			return nil
		}
		return answer
	})
	r.Cleanup(func() { check.Equal(r, "whether the answer was asked for", done.Load(), true) })
}

func twins(t *testing.T) *rig {
	return scripted(t, kafkatest.FakeOptions{Brokers: 2, With: []kfake.Opt{kfake.SeedTopics(1, "order_events", "order__5Fevents")}})
}

func TestAStaleBrokerDoesNotHideTheEscapedTwin(t *testing.T) {
	r := twins(t)
	stale := ask[*kmsg.MetadataResponse](r, &kmsg.MetadataRequest{})
	for i, topic := range stale.Topics {
		if *topic.Topic == "order__5Fevents" {
			stale.Topics[i].ErrorCode, stale.Topics[i].Partitions = kerr.UnknownTopicOrPartition.Code, nil
		}
	}
	r.answerOnce(stale, "order__5Fevents", "order_events")
	r.send(r.open(), "order_events", "ours")
	r.write("order__5Fevents", "theirs")
	check.Equal(t, "the first record", string(r.read("order__5Fevents", 1)[0].Value), "ours")
}

func TestAReadOnlyMemberChoosesTheSameTwinAfterAFailedLookup(t *testing.T) {
	r := twins(t)
	r.answerOnce(&kmsg.MetadataResponse{ControllerID: -1}, "order_events")
	sub := ordered("g", "order_events")
	sub.ReadOnly, sub.Partitions = true, 7 // the refusal names the topic that it chose
	check.Names(t, r.refusal(sub), `"order_events": refused: Partitions is 7`)
}

// withBacklog has a group "g" that has handled "a" and not "b". The lists of all topics lack "n" until the function is called.
func withBacklog(t *testing.T) (r *rig, catchUp func()) {
	r = scripted(t, kafkatest.FakeOptions{Brokers: 2, With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	tr := r.open()
	c := r.join(tr, "g", "n", "other")
	r.send(tr, "n", "a")
	r.expect(c, "a")
	check.OK(t, c.Close(r.ctx))
	r.send(tr, "n", "b")
	check.OK(t, tr.Close(r.ctx))

	stale := ask[*kmsg.MetadataResponse](r, &kmsg.MetadataRequest{})
	stale.Topics = slices.DeleteFunc(stale.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == "n" })
	var caughtUp atomic.Bool
	script(r, func(req *kmsg.MetadataRequest) kmsg.Response {
		if caughtUp.Load() || req.Topics != nil {
			return nil
		}
		return new(*stale)
	})
	return r, func() { caughtUp.Store(true) }
}

func TestAStaleListOfTopicsCostsARenamedGroupNoOffset(t *testing.T) {
	r, catchUp := withBacklog(t)
	check.OK(t, r.registry().Change(r.ctx, transport.GroupChange{Group: "g", NewName: "new"}))
	catchUp()
	r.expect(r.join(r.open(), "new", "n"), "b")
}

func TestAStaleListOfTopicsCostsAnUnboundPatternNoBacklog(t *testing.T) {
	r, catchUp := withBacklog(t)
	check.OK(t, r.registry().Unbind(r.ctx, "g", "n"))
	catchUp()
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "c")
	r.expect(c, "b", "c")
}

func TestAStaleListOfTopicsHidesNoBacklog(t *testing.T) {
	r, _ := withBacklog(t)
	status, err := r.open().Capabilities().Admin.Inspect(r.ctx, "g")
	check.OK(t, err)
	check.Equal(t, "the backlog", status.Backlog, 1)
}
