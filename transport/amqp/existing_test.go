package amqp_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// theirQueue declares a queue as another team would, and makes it the Existing queue of a group.
func (r *rig) theirQueue(queueType, group string) string {
	r.Helper()
	name := "their " + r.cfg.Namespace // which is no valid topic
	_, err := r.channel().QueueDeclare(name, true, false, false, false, amqp091.Table{"x-queue-type": queueType})
	r.must(err)
	r.readBy(name, group)
	return name
}

func (r *rig) readBy(queue, group string) {
	r.cfg.NameFrom, r.cfg.Queues = amqp.TypeProperty, map[string]amqp.Queue{group: {Name: queue, Existing: true}}
}

func (r *rig) put(queue string, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		r.plainPublish("", queue, amqp091.Publishing{Type: "n", Body: []byte(body)})
	}
}

func (r *rig) take(c transport.Consumer, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		r.settle(r.expect(c, body), transport.Ack)
	}
}

func starting(group string, start transport.Start) transport.Subscription {
	sub := subscription(group, "n")
	sub.Start = start
	return sub
}

func TestAGroupOnAStreamGoesOnFromItsOldestUnsettledEvent(t *testing.T) {
	r := shared(t)
	stream := r.theirQueue("stream", "g")
	r.put(stream, "history")
	tr := r.open()
	r.visited(tr, subscription("g", "n"))
	r.put(stream, "a", "b", "c") // while it has no member

	c := r.subscribeAs(tr, starting("g", transport.Start{Oldest: true})) // which a group that exists ignores
	r.take(c, "a")
	r.expect(c, "b")
	r.take(c, "c")
	standby := r.subscribe(r.open(), "g", "n")
	r.put(stream, "d")
	r.take(c, "d")
	r.must(c.Close(r.ctx()))
	r.take(standby, "b", "c", "d")
	r.must(standby.Close(r.ctx()))

	r.put(stream, "e")
	r.must(r.command().Group("g").Rename(r.ctx(), "h"))
	r.readBy(stream, "h")
	r.take(r.subscribe(r.open(), "h", "n"), "e")
}

func TestAStreamGetsNoRetriesOrReplaysAndOutlastsItsGroup(t *testing.T) {
	r := shared(t)
	stream := r.theirQueue("stream", "g")
	tr := r.open()
	problems, c := r.problems(tr), r.subscribe(tr, "g", "n")
	r.put(stream, "a")
	for _, action := range []transport.Action{transport.Release, transport.Retry, transport.DeadLetter} {
		r.settle(r.expect(c, "a"), action)
	}
	g := r.bus(eventbus.Config{}).Group("g")
	r.eventually("it is a dead letter", func() bool { return r.depth(r.name("dead.g")) == 1 })
	r.replayAll(g, 1)
	r.take(c, "a")
	r.plainPublish(r.cfg.Namespace, "n", amqp091.Publishing{Body: []byte("n")})
	r.expectTopics(c, "n")
	check.Equal(t, "problems", problems("\n"), 0)
	r.must(c.Close(r.ctx()))
	r.must(r.command().Group("g").Forced().Delete(r.ctx()))
	check.List(t, "what is left", r.objectsOf("g"))
	r.take(r.subscribeAs(tr, starting("g", transport.Start{Oldest: true})), "a", "n")
}

func TestAnOrderedGroupStartsAtATimeInAStreamAndYieldsIt(t *testing.T) {
	r := shared(t)
	stream := r.theirQueue("stream", "g")
	r.cfg.Queues["g"] = amqp.Queue{Name: stream, Existing: true, Type: amqp.Stream}
	r.put(stream, "too old")
	at := time.Now().Truncate(time.Second).Add(time.Second)
	r.eventually("the next second has begun", func() bool { return time.Now().After(at) })
	r.put(stream, "a", "b")
	sub := starting("g", transport.Start{At: at})
	sub.Ordered = true
	first := r.subscribeAs(r.open(), sub)
	r.take(first, "a")
	d, second := r.expect(first, "b"), r.subscribeAs(r.open(), sub)
	r.must(first.(transport.Yielder).Yield(r.ctx(), "n", d))
	r.take(second, "b")
}

func TestWhatAQueueCannotGiveIsRefusedByName(t *testing.T) {
	r := shared(t)
	queue, oldest := r.theirQueue("quorum", "g"), transport.Start{Oldest: true}
	r.put(queue, "a")
	for _, group := range []string{"g", "own"} {
		_, err := r.open().Subscribe(r.ctx(), starting(group, oldest))
		r.refused(err, "Start", "stream")
		check.Is(t, err, transport.ErrUnsupported)
	}
	check.Equal(t, "returns after the looks at its type", r.expect(r.join(r.open()), "a").Returns, 0)
	r.cfg.Queues["g"] = amqp.Queue{Name: queue, Existing: true, Type: amqp.Stream}
	_, err := r.open().Subscribe(r.ctx(), subscription("g", "n"))
	r.refused(err, `"stream"`, "classic or quorum")

	r = newRig(t, r.node)
	r.theirQueue("stream", "g")
	sub := subscription("g", "n")
	sub.ReadOnly = true
	_, err = r.open().Subscribe(r.ctx(), sub)
	r.refused(err, "ReadOnly", "stream")
	r.cfg.Topology = amqp.LeaveAlone
	_, err = r.open().Subscribe(r.ctx(), subscription("g", "n"))
	check.Names(t, err, r.cfg.Namespace)
}

func TestAnAccountThatMayOnlyReadItsQueueGetsPastFailures(t *testing.T) {
	const failures = 300 // more than a prefetch
	r := shared(t)
	queue, user := r.theirQueue("quorum", "g"), r.cfg.Namespace
	r.node.AddUser(t, user, "secret", rabbittest.Rights{Configure: "^$", Write: "^$", Read: "^" + queue + "$"})
	r.cfg.URLs, r.cfg.Topology = []string{"amqp://" + user + ":secret@" + r.proxy.Addr()}, amqp.LeaveAlone
	ch := r.channel()
	for n := range failures + 1 {
		r.must(ch.Publish("", queue, false, false, amqp091.Publishing{Type: "n", Body: []byte(strconv.Itoa(n))}))
	}
	var dead, attempts atomic.Int64
	bus := r.bus(eventbus.Config{})
	_, err := bus.Subscribe(r.ctx(), eventbus.Subscription{
		Group: "g", Topics: []string{"n"}, Retry: oneQuickRetry,
		ReadOnly: &eventbus.ReadOnly{DeadLetter: func(context.Context, eventbus.Dead) error { dead.Add(1); return nil }},
	}, func(_ context.Context, m *transport.Message) error {
		if attempts.Add(1); string(m.Body) == strconv.Itoa(failures) {
			return nil
		}
		return errors.New("no")
	})
	r.must(err)
	r.eventually("all are settled", func() bool { return dead.Load() == failures && bus.Stats().Handled == 1 })
	check.Equal(t, "attempts", attempts.Load(), 2*failures+1)
	check.Equal(t, "problems", bus.Stats().Problems, 0)

	// While a quorum queue is behind, the broker keeps further acks in the channel, and forgets them if that closes.
	// A later event is delivered only once the queue has caught up. The second follows acks that crossed with the first.
	for n := range int64(2) {
		r.must(ch.Publish("", queue, false, false, amqp091.Publishing{Type: "n", Body: []byte(strconv.Itoa(failures))}))
		r.eventually("a later event is handled", func() bool { return bus.Stats().Handled == 2+n })
	}
	r.must(bus.Close(r.ctx()))
	r.awaitNoConsumer(queue)
	check.Equal(t, "what waits", r.depth(queue), 0)
}

func TestAnExistingQueueIsWrittenByNameAndOutlastsItsGroup(t *testing.T) {
	r := shared(t)
	queue := r.theirQueue("classic", "g")
	r.cfg.Exchanges = []amqp.Exchange{{Kind: amqp.Default, Topics: []string{"job.*"}, RoutingKey: queue}}
	tr := r.open()
	c := r.subscribe(tr, "g", "job.run", "n")
	r.emit(tr, "job.run", "n")
	r.expectTopics(c, "job.run", "n")
	r.must(c.Close(r.ctx()))
	r.awaitNoConsumer(queue)

	ops := r.command()
	r.must(ops.Group("g").Rename(r.ctx(), "h"))
	r.refused(ops.Group("h").SetOrdered(r.ctx(), 0), "Existing")
	check.List(t, "its topics", r.describe(ops.Group("h")).Topics, "job.run", "n")
	r.must(ops.Group("h").Delete(r.ctx()))
	r.emit(tr, "n", "job.stop")
	check.Equal(t, "what the queue has", string(r.only(queue).Body), "job.stop")
}

func TestAQueueWithANameOfItsOwnIsDeletedOnlyIfHoldfastDeclaredIt(t *testing.T) {
	r := shared(t)
	theirs, ours := r.theirQueue("quorum", "a"), r.name("named")
	r.cfg.Queues["b"] = amqp.Queue{Name: ours, Type: amqp.Classic}
	tr := r.open()
	r.visited(tr, subscription("a", "n"))
	r.visited(tr, subscription("b", "n"))
	_, err := r.channel().QueueDelete(r.name("registry"), false, false, false) // as the first release left them
	r.must(err)
	r.cfg.Topology, r.cfg.Queues = amqp.LeaveAlone, map[string]amqp.Queue{"a": {Name: theirs}, "b": {Name: ours}}
	registry := r.open().Capabilities().Registry
	r.must(errors.Join(registry.Delete(r.ctx(), "a"), registry.Delete(r.ctx(), "b")))
	check.List(t, "their depths", []int{r.depth(theirs), r.depth(ours), r.depth(r.name("dead.a"))}, 0, -1, -1)
}
