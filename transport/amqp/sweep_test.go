package amqp_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// operator returns the group "g" as a process sees it that has none of the service's settings.
func (r *rig) operator() eventbus.Group {
	service := r.cfg
	defer func() { r.cfg = service }()
	r.cfg = amqp.Config{URLs: service.URLs, Namespace: service.Namespace}
	return r.bus(eventbus.Config{}).Group("g")
}

func (r *rig) list(g eventbus.Group, limit int) (dead []transport.Dead) {
	r.Helper()
	for d, err := range g.Dead(r.ctx(), eventbus.DeadFilter{Limit: limit}) {
		r.must(err)
		dead = append(dead, d)
	}
	return dead
}

func (r *rig) replayAll(g eventbus.Group, want int) {
	r.Helper()
	n, err := g.Replay(r.ctx(), eventbus.DeadFilter{All: true})
	r.must(err)
	check.Equal(r, "replayed", n, want)
}

func TestManyDeadLettersKeepTheirOrderThroughPartialListings(t *testing.T) {
	const n = 2500 // past the 2,000 that a quorum queue gives a consumer with no prefetch
	r := shared(t)
	r.join(r.open())
	ch := r.channel()
	for i := range n {
		r.must(ch.Publish("", r.name("dead.g"), false, false, amqp091.Publishing{MessageId: strconv.Itoa(i)}))
	}
	r.eventually("all are stored", func() bool { return r.depth(r.name("dead.g")) == n })
	g := r.operator()
	for _, limit := range []int{600, 1, n, 10, n} {
		dead := r.list(g, limit)
		check.Equal(t, "listed", len(dead), limit)
		for i, d := range dead {
			if d.Message.ID != strconv.Itoa(i) {
				t.Fatalf("in a listing of %d, dead letter %d is %s", limit, i, d.Message.ID)
			}
		}
	}
}

func TestASweepEndsWhenAnotherHoldsTheRest(t *testing.T) {
	r := shared(t)
	r.join(r.open())
	ch, g := r.channel(), r.operator()
	for range 600 {
		r.must(ch.Publish("", r.name("dead.g"), false, false, amqp091.Publishing{}))
	}
	r.eventually("all are stored", func() bool { return r.depth(r.name("dead.g")) == 600 })
	n, err := g.CountDead(r.ctx(), eventbus.DeadFilter{Progress: func(read, _ int) {
		if read == 1 {
			_, _, err := ch.Get(r.name("dead.g"), false)
			r.must(err)
		}
	}})
	r.must(err)
	check.Equal(t, "counted", n, 599)
}

func TestWhatTheBrokerDeadLetteredIsListedAndReplayed(t *testing.T) {
	r := shared(t)
	tr := r.unattended(amqp.Queue{Name: r.name("own"), TTL: 500 * time.Millisecond})
	r.must(r.channel().Publish(r.cfg.Namespace, "n", false, false, amqp091.Publishing{Body: []byte("plain"), Headers: amqp091.Table{
		"x-holdfast-queue": r.name("orphans"), "count": int32(7),
	}}))
	r.eventually("it has expired", func() bool { return r.depth(r.name("dead.g")) == 1 })
	g := r.operator()
	dead := r.list(g, 0)[0]
	check.Contains(t, dead.Cause, "expired")
	check.Equal(t, "the topic", dead.Message.Topic, "n")
	check.Equal(t, "the ID in another listing", r.list(g, 0)[0].Message.ID, dead.Message.ID)
	_, err := g.Status(r.ctx())
	r.refused(err, "a name of its own")

	c := r.join(tr)
	r.replayAll(g, 1)
	m := r.expect(c, "plain").Message
	check.List(t, "the replay", []string{m.ID, m.Topic, m.Headers["count"]}, dead.Message.ID, "n", "7")
}

func TestAReplayReturnsToItsKeysPartition(t *testing.T) {
	r := shared(t)
	tr, keys := r.open(), 16
	c, err := tr.Subscribe(r.ctx(), transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 100, Ordered: true, Partitions: 2})
	r.must(err)
	publish := func() {
		for key := range keys {
			r.must(tr.Publish(r.ctx(), &transport.Message{Topic: "n", Key: strconv.Itoa(key)}))
		}
	}
	publish()
	for range keys {
		r.settle(r.expect(c, ""), transport.DeadLetter)
	}
	r.must(c.Close(r.ctx()))
	publish()
	first, second := r.depth(r.name("group.g")), r.depth(r.name("partition.1.g"))
	g := r.operator()
	r.replayAll(g, keys)
	check.List(t, "the partitions", []int{r.depth(r.name("group.g")), r.depth(r.name("partition.1.g"))}, 2*first, 2*second)
	status, err := g.Status(r.ctx())
	r.must(err)
	check.Equal(t, "the status", status, transport.GroupStatus{Backlog: 2 * int64(keys)})
}

func TestADeadLetterMovedFromAnotherGroupIsReplayedToThisOne(t *testing.T) {
	r := shared(t)
	c, ch := r.join(r.open()), r.channel()
	others := []string{r.name("group.other"), r.name("partition.1.a.g"), r.name("dead.other")}
	for _, queue := range others {
		_, err := ch.QueueDeclare(queue, true, false, false, false, nil)
		r.must(err)
		r.must(ch.Publish("", r.name("dead.g"), false, false, amqp091.Publishing{Body: []byte("moved"), Headers: amqp091.Table{"x-holdfast-queue": queue}}))
	}
	r.eventually("all are stored", func() bool { return r.depth(r.name("dead.g")) == len(others) })
	r.replayAll(r.operator(), len(others))
	for _, queue := range others {
		check.Equal(t, "the depth of "+queue, r.depth(queue), 0)
		r.expect(c, "moved")
	}
}

func TestAReplayIntoAFullQueueKeepsTheDeadLetter(t *testing.T) {
	r := shared(t)
	r.fill(r.unattended(amqp.Queue{Type: amqp.Classic, MaxLength: 1, DeadLetterOverflow: true}))
	r.eventually("one has overflowed", func() bool { return r.depth(r.name("dead.g")) == 1 })
	g := r.operator()
	n, err := g.Replay(r.ctx(), eventbus.DeadFilter{All: true})
	check.Is(t, err, transport.ErrQuota)
	check.Equal(t, "replayed", n, 0)
	check.Equal(t, "the dead letter", string(r.list(g, 1)[0].Message.Body), "filler 1")
}
