package transporttest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

// admin returns an operator's own connection.
func (r *rig) admin() transport.Admin {
	r.Helper()
	admin := r.open().Capabilities().Admin
	if admin == nil {
		r.Skip("the transport has no Admin")
	}
	return admin
}

func (r *rig) listWith(admin transport.Admin) func(group string) []transport.Dead {
	return func(group string) (dead []transport.Dead) {
		r.must("Sweep", admin.Sweep(r.ctx(), transport.Sweep{Group: group, Decide: func(d transport.Dead) (transport.Fate, bool) {
			dead = append(dead, d)
			return transport.Keep, true
		}}))
		return dead
	}
}

// bury gives the group "g" n dead letters, whose bodies count from 0, and returns its consumer.
func (r *rig) bury(n int) transport.Consumer {
	r.Helper()
	t := r.open()
	c := r.join(t, "g", "n")
	r.must("Publish", t.Publish(r.ctx(), stream(0, n, 1)...))
	for range n {
		r.settle(r.receive(c), transport.Settlement{Action: transport.DeadLetter, Retries: 3, Cause: "boom"})
	}
	r.awaitDead(t.Capabilities().Admin, n)
	return c
}

func (r *rig) awaitDead(admin transport.Admin, n int) {
	r.Helper()
	r.eventually("the dead letters are stored", func() bool {
		status, err := admin.Inspect(r.ctx(), "g")
		return err == nil && status.Dead == int64(n)
	})
}

// sweep returns the bodies of the dead letters that it was shown, and the total that Done was told.
func (r *rig) sweep(admin transport.Admin, fate func(body int) transport.Fate) (bodies []int, done int) {
	r.Helper()
	r.must("Sweep", admin.Sweep(r.ctx(), transport.Sweep{Group: "g", Done: func(n int) { done += n }, Decide: func(d transport.Dead) (transport.Fate, bool) {
		n, _ := strconv.Atoi(string(d.Message.Body))
		bodies = append(bodies, n)
		return fate(n), true
	}}))
	return bodies, done
}

func all(fate transport.Fate) func(int) transport.Fate {
	return func(int) transport.Fate { return fate }
}

func (r *rig) wantDead(admin transport.Admin, want ...int) {
	r.Helper()
	if got, done := r.sweep(admin, all(transport.Keep)); !slices.Equal(got, want) || done != 0 {
		r.Fatalf("a listing showed the dead letters %v and changed %d, want %v and none", got, done, want)
	}
}

func (r *rig) awaitStatus(admin transport.Admin, want transport.GroupStatus) {
	r.Helper()
	var got transport.GroupStatus
	var err error
	defer func() {
		if got != want {
			r.Logf("the last status was %+v, with error %v; want %+v", got, err, want)
		}
	}()
	r.eventually("the status is right", func() bool {
		got, err = admin.Inspect(r.ctx(), "g")
		return err == nil && got == want
	})
}

func inspectCounts(r *rig) {
	admin := r.admin()
	first := r.bury(2)
	t := r.open()
	second := r.join(t, "g", "n")
	r.awaitStatus(admin, transport.GroupStatus{Members: 2, Dead: 2})
	r.must("Close", errors.Join(first.Close(r.ctx()), second.Close(r.ctx())))
	r.send(t, "n", "a", "b", "c")
	r.send(t, "other", "not the group's")
	r.awaitStatus(admin, transport.GroupStatus{Backlog: 3, Dead: 2})
}

func anUnknownGroupIsNamed(r *rig) {
	admin := r.admin()
	for range 2 {
		_, err := admin.Inspect(r.ctx(), "g")
		r.wantError("Inspect", err, transport.ErrNoGroup)
		err = admin.Sweep(r.ctx(), transport.Sweep{Group: "g", Decide: func(transport.Dead) (transport.Fate, bool) { return transport.Keep, true }})
		r.wantError("Sweep", err, transport.ErrNoGroup)
		r.join(r.open(), "g2", "n") // the second time, the namespace is in use
	}
	r.join(r.open(), "g", "n")
	r.wantDead(admin)
}

func listingLeavesDeadLetters(r *rig) {
	admin := r.admin()
	c := r.bury(5)
	for range 22 { // more than the delivery limit that any broker has by default
		r.wantDead(admin, 0, 1, 2, 3, 4)
		shown := 0
		r.must("Sweep", admin.Sweep(r.ctx(), transport.Sweep{Group: "g", Decide: func(transport.Dead) (transport.Fate, bool) {
			shown++
			return transport.Keep, shown < 2
		}}))
		if shown != 2 {
			r.Fatalf("a sweep that was told to stop at 2 dead letters showed %d", shown)
		}
	}
	r.deadLetters("g", 5)
	r.expectNothing(c)
}

func aReplayGoesToItsGroup(r *rig, ordered bool) {
	admin, t, sent := r.admin(), r.open(), fullMessage()
	if ordered && t.Capabilities().MaxHold == 0 {
		r.Skip("the transport has no ordered groups")
	}
	s := transport.Subscription{Group: "g", Topics: []string{sent.Topic}, Prefetch: 10, Ordered: ordered}
	c, other := r.subscribe(t, s), r.join(t, "other", sent.Topic)
	r.must("Publish", t.Publish(r.ctx(), sent))
	r.ack(r.receive(other))
	d := r.receive(c)
	if !d.DeadAt.IsZero() {
		r.Errorf("a first delivery has DeadAt %v", d.DeadAt)
	}
	r.settle(d, transport.Settlement{Action: transport.DeadLetter, Retries: 3, Cause: "boom"})

	for round := range 2 { // a replayed event can die and be replayed again
		r.awaitDead(admin, 1)
		if round == 1 { // and waits for a group that has no member
			r.must("Close", c.Close(r.ctx()))
		}
		var dead transport.Dead
		r.must("Sweep", admin.Sweep(r.ctx(), transport.Sweep{Group: "g", Decide: func(d transport.Dead) (transport.Fate, bool) {
			dead, dead.Message = d, d.Message.Clone()
			clear(d.Message.Body)
			clear(d.Message.Headers)
			return transport.Replay, true
		}}))
		if dead.Cause != "boom" || dead.Attempts != 4 || dead.Time.IsZero() {
			r.Fatalf("the dead letter is %+v, want the cause boom, 4 attempts and a time", dead)
		}
		r.sameMessage(dead.Message, sent)
		r.wantDead(admin)
		if round == 1 {
			c = r.subscribe(t, s)
		}
		for retries, action := range []transport.Action{transport.Retry, transport.DeadLetter} {
			d = r.receive(c)
			r.sameMessage(d.Message, sent)
			if d.Retries != retries || !d.DeadAt.Equal(dead.Time) {
				r.Fatalf("the replayed event has Retries %d and DeadAt %v, want %d and %v", d.Retries, d.DeadAt, retries, dead.Time)
			}
			r.settle(d, transport.Settlement{Action: action, Retries: 1 + 2*retries, Delay: time.Millisecond, Cause: "boom"})
		}
	}
	r.expectNothing(other)
}

func removingLeavesTheRest(r *rig) {
	admin := r.admin()
	c := r.bury(6)
	fates := map[int]transport.Fate{1: transport.Remove, 3: transport.Replay, 4: transport.Remove}
	if _, done := r.sweep(admin, func(n int) transport.Fate { return fates[n] }); done != 3 {
		r.Errorf("Done was told of %d dead letters, want 3", done)
	}
	r.wantDead(r.admin(), 0, 2, 5)
	r.ack(r.expect(c, "3"))
	r.expectNothing(c)
	r.awaitStatus(admin, transport.GroupStatus{Members: 1, Dead: 3})
}

// failAll subscribes "g" with a handler that dead-letters every event until it is fixed.
func (r *rig) failAll(n int) (fix func(), handled func() int) {
	var mu sync.Mutex
	fixed, seen := false, map[string]bool{}
	bus := r.bus(eventbus.Config{})
	_, err := bus.Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: []string{"n"}}, func(_ context.Context, m *transport.Message) error {
		mu.Lock()
		defer mu.Unlock()
		if !fixed {
			return eventbus.Permanent(errors.New("boom"))
		}
		seen[m.ID] = true
		return nil
	})
	r.must("Subscribe", err)
	r.must("Publish", bus.Publish(r.ctx(), stream(0, n, 10)...))
	r.eventually("every event is dead-lettered", func() bool { return bus.Stats().DeadLettered >= int64(n) })
	locked := func(f func()) { mu.Lock(); defer mu.Unlock(); f() }
	return func() { locked(func() { fixed = true }) }, func() (n int) { locked(func() { n = len(seen) }); return n }
}

func aSweepEnds(r *rig) {
	const n = 1200 // more than a transport is likely to read at once
	admin := r.admin()
	r.failAll(n)
	r.awaitStatus(admin, transport.GroupStatus{Members: 1, Dead: n})
	if kept, _ := r.sweep(admin, all(transport.Keep)); len(kept) != n {
		r.Fatalf("a listing showed %d dead letters, want %d", len(kept), n)
	}
	bodies, done := r.sweep(admin, all(transport.Replay))
	distinct := map[int]bool{}
	for _, body := range bodies {
		distinct[body] = true
	}
	if len(bodies) != n || len(distinct) != n || done != n {
		r.Fatalf("the sweep showed %d dead letters and replayed %d, want each of %d once: %v", len(bodies), done, n, slices.Sorted(maps.Keys(distinct)))
	}
	r.awaitStatus(admin, transport.GroupStatus{Members: 1, Dead: n})
}

func anInterruptedReplayLosesNothing(r *rig) {
	const n = 300
	admin := r.admin()
	fix, handled := r.failAll(n)
	fix()
	interrupted := func(how string, interrupt func(cancel func())) {
		ctx, cancel := context.WithCancel(r.ctx())
		defer cancel()
		shown := 0
		err := admin.Sweep(ctx, transport.Sweep{Group: "g", Decide: func(transport.Dead) (transport.Fate, bool) {
			if shown++; shown == 70 {
				interrupt(cancel)
			}
			return transport.Replay, true
		}})
		if err == nil && shown >= 70 {
			r.Errorf("a sweep returned nil after %s", how)
		}
	}
	interrupted("its context was cancelled", func(cancel func()) { cancel() })
	end := func() {}
	interrupted("its link was cut", func(cancel func()) {
		end = r.Cut()
		time.AfterFunc(slack, cancel) // a transport may wait for the link instead of failing
	})
	end()
	r.eventually("every dead letter was replayed", func() bool {
		_ = admin.Sweep(r.ctx(), transport.Sweep{Group: "g", Decide: func(transport.Dead) (transport.Fate, bool) { return transport.Replay, true }})
		return handled() == n // an error shows here
	})
}
