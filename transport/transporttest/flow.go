package transporttest

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

// journal is a handler that notes the numbers of a stream, unless it is told to fail.
type journal struct {
	failing atomic.Bool

	mu      sync.Mutex
	numbers []int
}

func (j *journal) handle(_ context.Context, m *transport.Message) error {
	if j.failing.Load() {
		return errors.New("its database is down")
	}
	n, err := strconv.Atoi(string(m.Body))
	j.mu.Lock()
	defer j.mu.Unlock()
	if !slices.Contains(j.numbers, n) {
		j.numbers = append(j.numbers, n)
	}
	return err
}

func (j *journal) all() []int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.numbers)
}

// wantStream waits until j has n events of a stream, and checks their order if the group has one.
func (r *rig) wantStream(j *journal, s eventbus.Subscription, n, keys int) {
	r.Helper()
	r.eventually("group "+s.Group+" has handled everything", func() bool { return len(j.all()) == n })
	last := map[int]int{}
	for _, number := range j.all() {
		if before, seen := last[number%keys]; s.Ordered && seen && before > number {
			r.Fatalf("group %s handled event %d after %d, which has the same key", s.Group, number, before)
		}
		last[number%keys] = number
	}
}

// groupsOf returns an unordered subscription and, if the transport has them, an ordered one.
func groupsOf(can transport.Capabilities) []eventbus.Subscription {
	quick := eventbus.RetryPolicy{Retries: new(0)}
	subs := []eventbus.Subscription{{Group: "loose", Topics: []string{"n"}, Retry: quick}}
	if can.MaxHold > 0 {
		subs = append(subs, eventbus.Subscription{Group: "ordered", Topics: []string{"n"}, Retry: quick, Ordered: true})
	}
	return subs
}

func inState(bus *eventbus.Bus, state eventbus.ConsumerState) func() bool {
	return func() bool {
		return !slices.ContainsFunc(bus.Health().Consumers, func(c eventbus.ConsumerHealth) bool { return c.State != state })
	}
}

func aPauseHolds(r *rig) {
	const events, keys = 40, 5
	t := r.Open()
	can, operator := t.Capabilities(), r.busOn(t, eventbus.Config{})
	if can.Coordinator == nil {
		r.wantUnsupported(operator.Group("loose").Pause(r.ctx()), "pause")
		return
	}
	r.wantError("pausing an unknown group", operator.Group("loose").Pause(r.ctx()), transport.ErrNoGroup)
	r.wantError("resuming an unknown group", operator.Group("loose").Resume(r.ctx()), transport.ErrNoGroup)

	subs := groupsOf(can)
	if can.CountsReturns {
		subs[0].DeliveryLimit = 1
	}
	journals := make([]journal, len(subs))
	join := func() *eventbus.Bus {
		member := r.bus(eventbus.Config{})
		for i, s := range subs {
			_, err := member.Subscribe(r.ctx(), s, journals[i].handle)
			r.must("Subscribe", err)
		}
		return member
	}
	member := join()
	r.eventually("new groups are running", inState(member, eventbus.ConsumerRunning))
	var pausing sync.WaitGroup
	for _, s := range subs {
		pausing.Go(func() {
			if err := operator.Group(s.Group).Pause(r.ctx()); err != nil {
				r.Errorf("Pause: %v", err)
			}
		})
	}
	pausing.Wait()
	r.eventually("the member has heard of the pause", inState(member, eventbus.ConsumerPaused))
	r.must("Publish", operator.Publish(eventbus.Confirmed(r.ctx()), stream(0, events/2, keys)...))
	r.must("Close", member.Close(r.ctx()))

	member = join()
	r.eventually("a new member is paused", inState(member, eventbus.ConsumerPaused))
	<-time.After(glance)
	r.Restart()()
	r.eventually("the broker takes events again", func() bool {
		return member.Publish(eventbus.Confirmed(r.ctx()), stream(events/2, events, keys)...) == nil
	})
	<-time.After(4 * glance)
	for i, s := range subs {
		r.eventually("the status says that the group is paused", func() bool {
			status, err := operator.Group(s.Group).Status(r.ctx())
			return can.Admin == nil || err == nil && status.Paused && status.Members > 0
		})
		if handled := journals[i].all(); len(handled) > 0 {
			r.Errorf("group %s handled %v while it was paused", s.Group, handled)
		}
		r.must("Resume", operator.Group(s.Group).Resume(r.ctx()))
	}
	for i, s := range subs {
		r.wantStream(&journals[i], s, events, keys)
	}
}

func aSuspendedMemberLeavesItsEvents(r *rig, ordered bool) {
	t := r.open()
	if ordered && t.Capabilities().MaxHold == 0 {
		r.Skip("the transport has no Ordered subscriptions")
	}
	c := r.subscribe(t, transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 10, Ordered: ordered})
	valve, ok := c.(transport.Suspender)
	if !ok {
		r.Skip("its consumers cannot be suspended")
	}
	r.send(t, "n", "done", "running", "held")
	r.ack(r.expect(c, "done"))
	running, held := r.expect(c, "running"), r.expect(c, "held")
	r.must("Suspend", valve.Suspend(r.ctx()))
	again := []string{"held", "later"}
	if ordered {
		if running.Claim.Err() == nil || held.Claim.Err() == nil {
			r.Error("an ordered delivery's Claim has outlasted Suspend")
		}
		again = []string{"running", "held", "later"}
	} else {
		r.settle(held, transport.Settlement{Action: transport.Release})
	}
	r.send(t, "n", "later")
	r.expectNothing(c)
	valve.Resume()
	for _, body := range again {
		d := r.receive(c)
		if got := string(d.Message.Body); ordered && got != body || !slices.Contains(again, got) {
			r.Fatalf("received %q after Resume, want %q", got, again)
		}
		r.ack(d)
	}
	if !ordered {
		r.ack(running)
	}
	r.expectNothing(c)
}

func membersHearEachOthersNotes(r *rig) {
	var heard [3]sync.Map
	var meetings [3]transport.Broadcast
	for i, group := range []string{"g", "g", "other"} {
		t := r.open()
		coordinator := t.Capabilities().Coordinator
		if coordinator == nil {
			_, err := r.busOn(t, eventbus.Config{}).Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: []string{"n"}, Rate: 1}, new(journal).handle)
			r.wantUnsupported(err, "Rate")
			return
		}
		r.join(t, group, "n")
		var err error
		meetings[i], err = coordinator.Join(r.ctx(), group, func(note []byte) { heard[i].Store(string(note), nil) })
		r.must("Join", err)
		defer meetings[i].Close()
	}
	has := func(i int, note string) bool { _, found := heard[i].Load(note); return found }
	for _, note := range []string{"before", "after"} {
		r.eventually("both members have heard the note", func() bool {
			meetings[0].Send([]byte(note))
			<-time.After(glance / 5)
			return has(0, note) && has(1, note)
		})
		if has(2, note) {
			r.Error("another group has heard the note")
		}
		r.Cut()()
	}
}

func anOutageUnderABreakerCostsNothing(r *rig) {
	const events, keys = 60, 12
	t := r.Open()
	can, member := t.Capabilities(), r.busOn(t, eventbus.Config{})
	subs := groupsOf(can)
	journals := make([]journal, len(subs))
	for i, s := range subs {
		journals[i].failing.Store(true)
		s.Breaker = &eventbus.Breaker{Failures: 1, Probes: []time.Duration{glance}}
		_, err := member.Subscribe(r.ctx(), s, journals[i].handle)
		if s.Ordered && errors.Is(err, transport.ErrUnsupported) {
			r.wantUnsupported(err, "Breaker")
			subs = subs[:i]
			break
		}
		r.must("Subscribe", err)
	}
	r.must("Publish", member.Publish(r.ctx(), stream(0, events, keys)...))
	r.eventually("the breakers are open", inState(member, eventbus.ConsumerBreakerOpen))
	r.eventually("they have probed", func() bool { return member.Stats().Released >= 6 })
	for i := range subs {
		journals[i].failing.Store(false)
	}
	for i, s := range subs { // with no retries, an attempt that counted would have left a dead letter
		r.wantStream(&journals[i], s, events, keys)
	}
}
