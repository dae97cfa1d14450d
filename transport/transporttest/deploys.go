package transporttest

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

const topicA, topicB, topicC = "deploy.a", "deploy.b", "deploy.c"

func (r *rig) needYielder() {
	r.Helper()
	c := r.join(r.open(), "probe", "probe")
	r.must("Close", c.Close(r.ctx()))
	if _, yields := c.(transport.Yielder); !yields {
		r.Skip("the transport's consumers are no Yielders")
	}
}

func (r *rig) replica(s eventbus.Subscription, h eventbus.Handler) *eventbus.Bus {
	r.Helper()
	bus := r.bus(eventbus.Config{})
	_, err := bus.Subscribe(r.ctx(), s, h)
	r.must("Subscribe", err)
	return bus
}

// Each member lacks a topic that another has, so none can do without the others.
func aNewTopicReachesItsMembers(r *rig, ordered bool) {
	r.needYielder()
	const total = 1000
	l, retried := newLedger(), atomic.Bool{}
	for _, topics := range [][]string{{topicA, topicC}, {topicA, topicB}} {
		s := eventbus.Subscription{Group: "g", Topics: topics, Ordered: ordered, Concurrency: 4, Retry: eventbus.RetryPolicy{Retries: new(0)}}
		r.replica(s, func(ctx context.Context, m *transport.Message) error {
			retried.CompareAndSwap(false, eventbus.DeliveryFrom(ctx).Attempt > 1)
			return l.record(ctx, m)
		})
	}
	var msgs []*transport.Message
	for n := range total {
		topic := []string{topicB, topicA}[n%2]
		if n >= total*9/10 {
			topic = topicC
		}
		msgs = append(msgs, numbered(topic, n, 15))
	}
	r.must("Publish", r.open().Publish(r.ctx(), msgs...))
	r.awaitAll(total, l)
	if retried.Load() {
		r.Error("an event spent an attempt on a member that has no handler for it")
	}
	if r.deadLetters("g", 0); ordered {
		r.must("order", l.inOrder())
	}
}

func anOrphanedTopicIsDeadLettered(r *rig) {
	r.needYielder()
	l := newLedger()
	newer := r.replica(eventbus.Subscription{Group: "g", Topics: []string{topicA, topicB}}, l.record)
	r.must("Close", newer.Close(r.ctx()))
	r.replica(eventbus.Subscription{Group: "g", Topics: []string{topicA}, UnmatchedWait: time.Second}, l.record)
	r.must("Publish", r.open().Publish(r.ctx(), numbered(topicB, 1, 1), numbered(topicA, 0, 1)))
	r.awaitAll(1, l)
	if dead := r.deadLetters("g", 1)[0]; dead.Message.Topic != topicB || !strings.Contains(dead.Cause, "no handler") {
		r.Errorf("the dead letter is of topic %q, with the cause %q", dead.Message.Topic, dead.Cause)
	}
}

// week is a service under steady load. Event n has topic n%3.
type week struct {
	*rig
	ops, publisher *eventbus.Bus
	sub            eventbus.Subscription
	replicas       []*eventbus.Bus

	retiring    atomic.Bool
	issued      atomic.Int64 // how many events have been given to Publish
	orderedFrom atomic.Int64 // the first event whose order counts; 0 is none
	all, inLine *ledger
	owed        map[string]int // by topic, the first event that the service must handle
}

var weekTopics = []string{topicA, topicB, topicC}

// aWeekOfDeploys takes the steps that docs/reference/groups.md gives.
func aWeekOfDeploys(r *rig) {
	w := &week{rig: r, ops: r.operator(), publisher: r.bus(eventbus.Config{}), all: newLedger(), inLine: newLedger()}
	w.sub, w.owed = eventbus.Subscription{Group: "billing", Concurrency: 4}, map[string]int{}
	w.start(topicA, topicC)
	stopLoad := w.load()
	w.catchUp()

	w.roll(topicA, topicB, topicC) // add a topic
	w.catchUp()
	w.roll(topicA, topicC) // roll back
	w.goOn()
	w.roll(topicA, topicB, topicC) // add it again
	w.catchUp()

	delete(w.owed, topicC) // drop another
	w.roll(topicA, topicB)
	w.poll("no member subscribes to the topic", func() bool { return !slices.Contains(w.describe(w.group()).Served, topicC) })
	w.must("Unbind", w.group().Unbind(w.ctx(), topicC))
	w.catchUp()

	w.whileStopped(func() {
		w.must("Rename", w.group().Rename(w.ctx(), "invoicing"))
		w.sub.Group = "invoicing"
	})
	w.whileStopped(func() {
		w.must("SetOrdered", w.group().SetOrdered(w.ctx(), 0))
		w.sub.Ordered = true
		w.orderedFrom.Store(w.issued.Load())
	})
	w.whileStopped(func() {
		w.sub.Partitions = w.describe(w.group()).Partitions + 3
		w.must("SetOrdered with more partitions", w.group().SetOrdered(w.ctx(), w.sub.Partitions))
	})

	w.retiring.Store(true)
	w.catchUp()
	last := int(w.issued.Load())
	w.must("Flush", w.publisher.Flush(w.ctx()))
	for _, topic := range w.sub.Topics { // retire
		w.must("Unbind", w.group().Forced().Unbind(w.ctx(), topic))
	}
	w.awaitOwed(last - 1) // the very last may not have been accepted before the Flush
	w.poll("the backlog is drained", func() bool { return w.describe(w.group()).Backlog == 0 })
	w.stop()
	w.must("Delete", w.group().Delete(w.ctx())) // it refuses a group with dead letters
	w.wantGone(w.ops, "billing")
	w.wantGone(w.ops, "invoicing")
	w.wantGroups(w.ops)
	stopLoad()
	if w.must("order", w.inLine.inOrder()); w.inLine.count() == 0 {
		w.Error("no event was checked for its order")
	}
}

func (w *week) group() eventbus.Group { return w.ops.Group(w.sub.Group) }

func (w *week) load() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; <-time.After(20 * time.Millisecond) {
			n := int(w.issued.Add(1) - 1)
			if err := w.publisher.Publish(ctx, numbered(weekTopics[n%3], n, 10)); err != nil && ctx.Err() == nil {
				w.Errorf("Publish of event %d: %v", n, err)
				return
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	w.Cleanup(stop)
	return stop
}

// handle fails a few events once, so that there are retries to carry over.
func (w *week) handle(ctx context.Context, m *transport.Message) error {
	n, _ := strconv.ParseInt(string(m.Body), 10, 64)
	if n%41 == 0 && !w.retiring.Load() && eventbus.DeliveryFrom(ctx).Attempt == 1 {
		return errors.New("not yet")
	}
	if from := w.orderedFrom.Load(); from > 0 && n >= from {
		_ = w.inLine.record(ctx, m) // the next call has the same error
	}
	return w.all.record(ctx, m)
}

func (w *week) add(topics []string) {
	w.Helper()
	w.sub.Topics = topics
	w.replicas = append(w.replicas, w.replica(w.sub, w.handle))
	for _, topic := range topics {
		if _, bound := w.owed[topic]; !bound {
			w.owed[topic] = int(w.issued.Load())
		}
	}
}

func (w *week) start(topics ...string) { w.Helper(); w.add(topics); w.add(topics) }

func (w *week) removeOldest() {
	w.Helper()
	w.must("Close", w.replicas[0].Close(w.ctx()))
	w.replicas = w.replicas[1:]
}

func (w *week) stop() {
	w.Helper()
	w.removeOldest()
	w.removeOldest()
	w.awaitNoMember(w.group())
}

// roll replaces the replicas one at a time, so that both deploys run together for a while.
func (w *week) roll(topics ...string) {
	w.Helper()
	for range 2 {
		w.add(topics)
		w.goOn()
		w.removeOldest()
	}
}

// goOn waits until some more events have been published.
func (w *week) goOn() {
	w.Helper()
	until := w.issued.Load() + 30
	w.eventually("the publisher goes on", func() bool { return w.issued.Load() >= until })
}

func (w *week) whileStopped(change func()) {
	w.Helper()
	w.stop()
	w.goOn()
	change()
	w.goOn()
	w.start(w.sub.Topics...)
	w.catchUp()
}

// catchUp waits until each event so far that the service is owed has been handled.
func (w *week) catchUp() {
	w.Helper()
	w.goOn()
	w.awaitOwed(int(w.issued.Load()))
}

func (w *week) awaitOwed(total int) {
	w.Helper()
	next := 0
	defer func() {
		if next < total {
			w.Errorf("event %d of %d, of topic %s, was lost", next, total, weekTopics[next%3])
		}
	}()
	w.eventually("every event is accounted for", func() bool {
		for ; next < total; next++ {
			if from, owed := w.owed[weekTopics[next%3]]; owed && next >= from && w.all.times(next) == 0 {
				return false
			}
		}
		return true
	})
}
