package transporttest

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

const (
	entityKeys, entityVersions = 100, 50
	entityRun                  = 5 * entityKeys // events that are published, and shuffled, together
)

var retryForever = middleware.RetryPolicy{Retries: new(-1), Delays: []time.Duration{10 * time.Millisecond}}

// versions returns every version of every key, in order.
func versions(keys, each int) (msgs []*transport.Message) {
	for n := range keys * each {
		msgs = append(msgs, &transport.Message{Topic: "n", Key: strconv.Itoa(n % keys), Version: int64(n/keys + 1)})
	}
	return msgs
}

// entities is the database that replicas share. It fails one attempt in twenty.
type entities struct {
	rig       *rig
	exclusive bool // two live replicas must never work on one key at once

	mu         sync.Mutex
	luck       *rand.Rand
	last       map[string]int64
	applied    int
	running    map[string]*replica
	overlapped bool
}

type replica struct {
	transport transport.Transport
	killed    bool // guarded by the entities' lock
	applied   int
}

func newEntities(r *rig, exclusive bool) *entities {
	return &entities{rig: r, exclusive: exclusive, luck: rand.New(rand.NewPCG(1, 2)), last: map[string]int64{}, running: map[string]*replica{}}
}

func (e *entities) with(f func() bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return f()
}

func (e *entities) start(s eventbus.Subscription) *replica {
	rep := &replica{transport: e.rig.Open()}
	s.Group, s.Topics, s.Concurrency, s.Retry = "g", []string{"n"}, 8, retryForever
	_, err := e.rig.busOn(rep.transport, eventbus.Config{}).Subscribe(e.rig.ctx(), s, func(ctx context.Context, m *transport.Message) error {
		if !e.with(func() bool { return e.begin(rep, m) }) {
			return errors.New("killed")
		}
		pace.Sleep(ctx, 200*time.Microsecond) // the work
		if !e.with(func() bool { return e.commit(rep, m) }) {
			return errors.New("bad luck")
		}
		return nil
	})
	e.rig.must("Subscribe", err)
	return rep
}

func (e *entities) begin(rep *replica, m *transport.Message) bool {
	if rep.killed {
		return false
	}
	if last := e.last[m.Key]; m.Version > last+1 {
		e.rig.Errorf("version %d of key %s was handled when the last was %d", m.Version, m.Key, last)
	}
	if other := e.running[m.Key]; e.exclusive && other != nil && !other.killed {
		e.rig.Errorf("two events of key %s were handled at once", m.Key)
	}
	e.running[m.Key] = rep
	e.overlapped = e.overlapped || len(e.running) > 1
	return true
}

func (e *entities) commit(rep *replica, m *transport.Message) bool {
	if e.running[m.Key] == rep {
		delete(e.running, m.Key)
	}
	if rep.killed || e.luck.IntN(20) == 0 {
		return false
	}
	if m.Version == e.last[m.Key]+1 {
		e.last[m.Key]++
		e.applied++
		rep.applied++
	}
	return true
}

// churn runs three replicas over msgs, kills the busiest, and adds another. It publishes the next run
// when no more than backlog events are unapplied.
func (e *entities) churn(s eventbus.Subscription, msgs []*transport.Message, backlog int) {
	r := e.rig
	replicas := []*replica{e.start(s), e.start(s), e.start(s)}
	publisher, sent := r.open(), 0
	publishUpTo := func(end int) {
		for ; sent < end; sent += entityRun {
			e.awaitApplied("the replicas catch up", sent-backlog)
			r.must("Publish", publisher.Publish(r.ctx(), msgs[sent:sent+entityRun]...))
		}
	}
	publishUpTo(len(msgs) / 2)
	e.awaitApplied("the replicas are at work", 20)

	victim := replicas[0]
	e.with(func() bool {
		for _, rep := range replicas {
			if rep.applied > victim.applied {
				victim = rep
			}
		}
		victim.killed = true
		return true
	})
	_ = victim.transport.Close(r.within(0)) // no time for goodbyes, and its bus is not told
	publishUpTo(backlog)                    // only what needs no wait, so that the new replica joins before the others have caught up
	e.start(s)
	publishUpTo(len(msgs))

	for done := 0; done < len(msgs); { // in steps, because a slow machine is no failure
		done = min(done+len(msgs)/10, len(msgs))
		e.awaitApplied("every key has its last version", done)
	}
	if !e.with(func() bool { return e.overlapped }) {
		r.Error("different keys never ran at once")
	}
	r.deadLetters("g", 0)
}

func (e *entities) awaitApplied(what string, n int) {
	e.rig.Helper()
	e.rig.eventually(what, func() bool { return e.with(func() bool { return e.applied >= n }) })
}

func (r *rig) needOrder() {
	if r.open().Capabilities().MaxHold == 0 {
		r.Skip("Capabilities.MaxHold is 0")
	}
}

func orderedReplicasKeepOrder(r *rig) {
	r.needOrder()
	newEntities(r, true).churn(eventbus.Subscription{Ordered: true}, versions(entityKeys, entityVersions), entityKeys*entityVersions)
}

func (e *entities) gate() []middleware.Handle {
	gate, err := middleware.NewVersionGate(middleware.VersionGateConfig{
		Delay: 200 * time.Millisecond,
		Store: middleware.VersionColumn(func(_ context.Context, key string) (int64, error) {
			e.mu.Lock()
			defer e.mu.Unlock()
			return e.last[key], nil
		}),
	})
	e.rig.must("NewVersionGate", err)
	return []middleware.Handle{gate.Handle}
}

// shuffle mixes each run of the given length.
func shuffle(msgs []*transport.Message, run int) []*transport.Message {
	luck := rand.New(rand.NewPCG(3, 4))
	for from := 0; from < len(msgs); from += run {
		part := msgs[from:min(from+run, len(msgs))]
		luck.Shuffle(len(part), func(i, j int) { part[i], part[j] = part[j], part[i] })
	}
	return msgs
}

func theVersionGateSortsAShuffledStream(r *rig) {
	e := newEntities(r, false)
	// Each early event goes back through the broker until its turn comes, so the work grows with the backlog's square.
	e.churn(eventbus.Subscription{Middleware: e.gate()}, shuffle(versions(entityKeys, entityVersions), entityRun), entityRun/5)
}

func theVersionGateWorksWhenOrdered(r *rig) {
	r.needOrder()
	e, msgs := newEntities(r, true), shuffle(versions(3, 5), 15)
	e.start(eventbus.Subscription{Ordered: true, Middleware: e.gate()})
	r.must("Publish", r.open().Publish(r.ctx(), msgs...))
	r.eventually("every key has its last version", func() bool { return e.with(func() bool { return e.applied == len(msgs) }) })
}

// stuckKey subscribes an ordered handler under which event 0 fails until it is freed.
func (r *rig) stuckKey(topics ...string) (bus *eventbus.Bus, seen *ledger, free func(), err error) {
	r.needOrder()
	bus, seen = r.bus(eventbus.Config{Retry: retryForever}), newLedger()
	var freed atomic.Bool
	_, err = bus.Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: topics, Ordered: true}, func(ctx context.Context, m *transport.Message) error {
		if string(m.Body) == "0" && !freed.Load() {
			return errors.New("stuck")
		}
		return seen.record(ctx, m)
	})
	return bus, seen, func() { freed.Store(true) }, err
}

func anOrderedKeyHoldsBackNoOther(r *rig) {
	const keys, total = 100, 200 // so that some share a partition with the stuck one
	bus, seen, free, err := r.stuckKey("n")
	r.must("Subscribe", err)
	r.must("Publish", bus.Publish(r.ctx(), stream(0, total, keys)...))
	r.eventually("the other keys are done", func() bool { return seen.count() >= total-2 })
	if seen.times(keys) > 0 {
		r.Error("an event passed the one of its key that was being retried")
	}
	free()
	r.awaitAll(total, seen)
	r.must("order", seen.inOrder())
}

func anOrderedKeySurvivesALostConnection(r *rig) {
	const total = 300
	bus, seen, free, err := r.stuckKey("n")
	r.must("Subscribe", err)
	r.must("Publish", bus.Publish(r.ctx(), stream(0, total, 1)...))
	r.eventually("the first event is being retried", func() bool { return bus.Stats().Retried > 0 })
	end := r.Cut()
	r.eventually("the outage is noticed", func() bool { return bus.Stats().Outages > 0 })
	end()
	free()
	r.awaitAll(total, seen)
	r.must("order", seen.inOrder())
}

func orderHoldsAcrossTopics(r *rig) {
	const total = 100
	bus, seen, free, err := r.stuckKey("post.created", "post.updated")
	if errors.Is(err, transport.ErrUnsupported) && strings.Contains(err.Error(), "Ordered") {
		return
	}
	r.must("Subscribe", err)
	for n := range total {
		r.must("Publish", bus.Publish(r.ctx(), numbered([]string{"post.created", "post.updated"}[n%2], n, 3)))
	}
	free()
	r.awaitAll(total, seen)
	r.must("order", seen.inOrder())
}

// A transport that accepts such a change must keep a key with one member all the same.
func aChangeThatBreaksOrderIsRefused(r *rig) {
	r.needOrder()
	t := r.open()
	first := transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 100, Ordered: true, Partitions: 4}
	c := r.subscribe(t, first)
	r.must("Publish", t.Publish(r.ctx(), stream(0, 20, 20)...))
	for range 20 {
		r.receive(c)
	}
	repartitioned, unordered := first, first
	repartitioned.Partitions, unordered.Partitions, unordered.Ordered = 5, 0, false
	for setting, s := range map[string]transport.Subscription{"Partitions": repartitioned, "Ordered": unordered} {
		other, err := r.open().Subscribe(r.ctx(), s)
		if err == nil {
			r.must("Publish", t.Publish(r.ctx(), stream(20, 40, 20)...))
			r.expectNothing(other)
			r.must("Close", other.Close(r.ctx()))
		} else if errors.Is(err, transport.ErrUnavailable) || !strings.Contains(err.Error(), setting) {
			r.Errorf("got %v, want a refusal that names %s", err, setting)
		}
	}
}
