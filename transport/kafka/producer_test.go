package kafka_test

import (
	"bytes"
	"context"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// stamped returns events as a bus does: with an ID and a time that each attempt repeats.
func stamped(bodies ...string) []*transport.Message {
	msgs := events("n", "k", bodies...)
	for i, m := range msgs {
		m.ID, m.Time = bodies[i][:1], noon
	}
	return msgs
}

// producing returns a transport that has stored "a" in the topic "n", which has one partition.
func (r *rig) producing() *kafka.Transport {
	r.cfg.Partitions = 1
	tr := r.open()
	r.send(tr, "n", "a")
	return tr
}

func start(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func TestABatchWhoseAnswerIsLostIsStoredOnce(t *testing.T) {
	for name, end := range map[string]func(*rig, context.CancelFunc){
		"the connection times out": func(*rig, context.CancelFunc) {},
		"the caller gives up":      func(_ *rig, giveUp context.CancelFunc) { giveUp() },
		"an outage follows": func(r *rig, _ context.CancelFunc) {
			defer r.Cut()()
			before := r.Links[0].Accepted()
			r.eventually("the transport has tried to connect again", func() bool { return r.Links[0].Accepted() > before+5 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			tr := r.producing()
			r.Links[0].LoseAnswers()
			ctx, giveUp := context.WithCancel(r.ctx)
			defer giveUp()
			first := start(func() error { return tr.Publish(ctx, stamped("b", "c")...) })
			r.wantStored(r.topic("n"), "a", "b", "c")
			end(r, giveUp)
			if err := <-first; err != nil {
				check.Equal(t, "it may have arrived", transport.MayHaveArrived(transport.Outcomes(err, 2)[0]), true)
				r.eventually("publishing works", func() bool { return tr.Publish(r.ctx, stamped("b", "c", "d")...) == nil })
			} else {
				r.send(tr, "n", "d")
			}
			r.wantStored(r.topic("n"), "a", "b", "c", "d")
		})
	}
}

func TestATimedOutBatchThatArrivesAfterItsRetryIsNotStored(t *testing.T) {
	r := newRig(t)
	tr := r.producing()
	release := r.Links[0].Delay()
	r.eventually("publishing works", func() bool { return tr.Publish(r.ctx, stamped("b")...) == nil })
	r.send(tr, "n", "c")
	check.OK(t, tr.Close(r.ctx))
	release()
	r.eventually("the broker has had all that was held up", func() bool { return r.Links[0].Open() == 0 })
	r.send(r.open(), "n", "d")
	r.wantStored(r.topic("n"), "a", "b", "c", "d")
}

// batchesSent returns the headers of the batches for the topic "n".
func (r *rig) batchesSent() (all []kmsg.RecordBatch) {
	for _, sent := range r.sent.All() {
		if produce, ok := sent.Request.(*kmsg.ProduceRequest); ok && produce.Topics[0].Topic == r.topic("n") {
			check.Equal(r, "acks", produce.Acks, -1)
			all = append(all, firstBatch(produce))
		}
	}
	return all
}

func TestSeveralBatchesOfAPartitionAreInFlightAndKeepTheirOrder(t *testing.T) {
	r := newRig(t)
	tr := r.producing()
	before := len(r.batchesSent())
	r.Links[0].LoseAnswers()
	var bodies []string
	for _, letter := range "bcdefgh" { // one to a batch
		bodies = append(bodies, strings.Repeat(string(letter), 300_000))
	}
	r.eventually("publishing works", func() bool { return tr.Publish(r.ctx, stamped(bodies...)...) == nil })
	var sequences []int32
	for _, batch := range r.batchesSent()[before:][:6] {
		sequences = append(sequences, batch.FirstSequence)
	}
	check.List(t, "what went out with no answer, and the first retry", sequences, 1, 2, 3, 4, 5, 1)
	r.send(tr, "n", "i")
	var letters []byte
	for _, record := range r.read(r.topic("n"), 9) {
		letters = append(letters, record.Value[0])
	}
	check.Equal(t, "stored", string(letters), "abcdefghi")
}

func TestABrokerThatHasLostTheProducersPlaceCostsNoEvent(t *testing.T) {
	for _, code := range []*kerr.Error{kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerEpoch} {
		t.Run(code.Message, func(t *testing.T) {
			r := scripted(t, kafkatest.FakeOptions{})
			tr := r.producing()
			old := r.batchesSent()[0].ProducerID
			r.fake.Cluster().Fault(kfake.Fault{Keys: produceKey, Err: code, Count: -1, When: func(req kmsg.Request) bool {
				return firstBatch(req).ProducerID == old
			}})
			r.send(tr, "n", "b", "c")
			r.wantStored("n", "a", "b", "c")
		})
	}
}

func TestAProducerThatIsDeniedIdempotenceSaysSoOnceAndGoesOn(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.fake.Cluster().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, TopLevel: true, Err: kerr.ClusterAuthorizationFailed, Count: -1})
	r.send(r.producing(), "n", "b")
	r.wantStored("n", "a", "b")
	check.Equal(t, "reports", len(r.problems.All()), 1)
	r.awaitProblem("IdempotentWrite")
	check.Equal(t, "a batch has a producer ID", slices.ContainsFunc(r.batchesSent(), func(b kmsg.RecordBatch) bool { return b.ProducerID >= 0 }), false)
}

func TestTheRightToWriteBringsIdempotenceAtOnce(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	noRights := r.fake.Cluster().Fault(
		kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, TopLevel: true, Err: kerr.ClusterAuthorizationFailed, Count: -1},
		kfake.Fault{Keys: produceKey, Err: kerr.TopicAuthorizationFailed, Count: -1},
	)
	tr := r.open()
	check.Is(t, tr.Publish(r.ctx, stamped("a")...), transport.ErrPermanent)
	noRights.Remove()
	r.send(tr, "n", "b")
	check.Equal(t, "the second batch has a producer ID", r.batchesSent()[1].ProducerID >= 0, true)
	check.Equal(t, "reports, which are of the ACL alone", len(r.problems.All()), 1)
}

func TestABrokerThatDeniesTheIdempotenceThatAnotherGaveIsNotAskedAgainAndAgain(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	tr := r.producing()
	r.fake.Cluster().Fault(kfake.Fault{Keys: produceKey, Err: kerr.ClusterAuthorizationFailed, Count: -1, When: func(req kmsg.Request) bool {
		return firstBatch(req).ProducerID >= 0
	}})
	r.send(tr, "n", "b")
	r.wantStored("n", "a", "b")
	r.awaitProblem("IdempotentWrite")
}

func TestABatchThatAlwaysUpsetsItsBrokerDoesNotBlockItsPartition(t *testing.T) {
	for name, hangUp := range map[string]error{"an unknown error": nil, "a hang-up": io.EOF} {
		t.Run(name, func(t *testing.T) {
			r := scripted(t, kafkatest.FakeOptions{})
			tr, cluster := r.producing(), r.fake.Cluster()
			cluster.ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
				cluster.KeepControl()
				return produceAnswer(req, kerr.UnknownServerError.Code), hangUp, bytes.Contains(firstBatch(req).Records, []byte("poison"))
			})
			check.Is(t, tr.Publish(r.ctx, stamped("poison")...), transport.ErrUnavailable)
			for range 2 {
				_ = tr.Publish(r.ctx, stamped("b")...) // it may fail behind the other
			}
			r.send(tr, "n", "c")
		})
	}
}

func TestABatchInDoubtIsNoPartOfAClusterThatCameBackEmpty(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.cfg.Partitions = 1
	tr := r.open()
	r.fake.Cluster().Fault(kfake.Fault{Keys: produceKey, Err: kerr.RequestTimedOut})
	check.Is(t, tr.Publish(r.ctx, stamped("a")...), transport.ErrUnavailable)
	old, before := r.batchesSent()[0].ProducerID, r.Links[0].Accepted()
	restart := r.fake.Stop()
	r.eventually("the transport has tried to connect again", func() bool { return r.Links[0].Accepted() > before+5 })
	restart()
	script(r, func(*kmsg.InitProducerIDRequest) kmsg.Response { return &kmsg.InitProducerIDResponse{ProducerID: old} })
	r.eventually("publishing works", func() bool { return tr.Publish(r.ctx, stamped("a")...) == nil })
	r.send(tr, "n", "b")
	r.send(tr, "n", "c")
	r.wantStored("n", "a", "b", "c")
}

func firstBatch(produce kmsg.Request) (batch kmsg.RecordBatch) {
	_ = batch.ReadFrom(produce.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records) // a broker would refuse a bad one
	return batch
}

func produceAnswer(req kmsg.Request, code int16) *kmsg.ProduceResponse {
	answer := req.ResponseKind().(*kmsg.ProduceResponse)
	answer.Topics = []kmsg.ProduceResponseTopic{{Topic: "n", Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: code}}}}
	return answer
}
