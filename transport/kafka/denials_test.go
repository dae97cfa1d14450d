package kafka_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport/kafka"
)

// countLooks returns a function that counts, from now on, the Metadata requests that name a topic, or with "" none.
func (r *rig) countLooks(topic string) func() int {
	before := len(r.sent.All())
	return func() int {
		return len(slices.DeleteFunc(r.sent.All()[before:], func(sent kafkatest.Request) bool {
			look, ok := sent.Request.(*kmsg.MetadataRequest)
			if !ok || topic == "" {
				return !ok || len(look.Topics) > 0
			}
			return !slices.ContainsFunc(look.Topics, func(t kmsg.MetadataRequestTopic) bool { return *t.Topic == topic })
		}))
	}
}

func TestAnIdlePublisherLooksForAHoldWithItsProbes(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.send(r.open(), "n", "a")
	looks, bare := r.countLooks(r.own("hold")), r.countLooks("")
	r.eventually("it has looked four times", func() bool { return looks() >= 4 })
	check.Equal(t, "at most one probe was a request of its own", bare() <= 1, true)
}

// A broker logs each denial, and an account of the first release may have rights on just the names that it knew.
func TestNamesThatTheAccountIsDeniedAreNotAskedForAgainAndAgain(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.cfg.Partitions = 1
	r.idleGroup("order_events")
	denied, all := []string{"order_events", r.own("hold")}, ask[*kmsg.MetadataResponse](r, &kmsg.MetadataRequest{})
	script(r, func(req *kmsg.MetadataRequest) kmsg.Response {
		answer := *all
		answer.Topics = nil
		for _, asked := range req.Topics {
			topic := kmsg.MetadataResponseTopic{Topic: asked.Topic, ErrorCode: kerr.UnknownTopicOrPartition.Code}
			if i := slices.IndexFunc(all.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == *asked.Topic }); i >= 0 {
				topic = all.Topics[i]
			} else if slices.Contains(denied, *asked.Topic) {
				topic.ErrorCode = kerr.TopicAuthorizationFailed.Code
			}
			answer.Topics = append(answer.Topics, topic)
		}
		return &answer
	})
	tr := r.open()
	c := r.join(tr, "g", "order_events")
	r.send(tr, "order_events", "a")
	r.expect(c, "a")

	real, marker, surveys := r.countLooks(denied[0]), r.countLooks(denied[1]), r.countLooks(r.own(deadTopic))
	r.eventually("there have been some surveys", func() bool { kafka.DoubtLayouts(r.ctx, tr); r.send(tr, "order_events", "b"); return surveys() >= 15 })
	if n := real() + marker(); n > 2 { // each is asked for again after a minute
		t.Errorf("there were %d more denials", n)
	}
	check.List(t, "problems", r.problems.All())
}

func TestAPublisherThatMayNotReadTheMarkerHeedsEachNewHold(t *testing.T) {
	r, s := hosted(t)
	user := r.cfg.Namespace
	r.create(r.topic("n"), 1)
	s.Allow(t, user, kmsg.ACLResourceTypeTopic, r.own(""), kmsg.ACLOperationWrite)
	r.logIn(kafka.OAuthBearer, "", hourToken(user))
	var tr *kafka.Transport
	r.eventually("the rights have arrived", func() bool { tr = r.open(); return tr.Publish(r.ctx, events("n", "k", "a")...) == nil })
	r.create(r.own("hold"), 1)
	r.write(r.own("hold"), "")
	r.eventually("it holds", func() bool { return !kafka.HeldSince(r.ctx, tr).IsZero() })
	first := kafka.HeldSince(r.ctx, tr)
	r.write(r.own("hold"), "")
	r.eventually("its hold begins again", func() bool { return kafka.HeldSince(r.ctx, tr).After(first) })
}
