package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/internal/testkit/windowtest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

// numbered returns events that take the keys in turn.
func numbered(n int, keys ...string) (msgs []*transport.Message) {
	for i := range n {
		msgs = append(msgs, &transport.Message{ID: strconv.Itoa(i), Topic: "t", Key: keys[i%len(keys)]})
	}
	return msgs
}

// model returns a broker that stores to r.sent.
func (r *rig) model(promise window.Order, decide func(*transport.Message) windowtest.Fate) *windowtest.Model {
	return &windowtest.Model{Promise: promise, Decide: decide, Stored: func(m *transport.Message) { r.sent.Add(m.Clone()) }}
}

func (r *rig) bus(to *windowtest.Model, cfg buffer.Config, links ...middleware.Publish) *eventbus.Bus {
	var err error
	to.Transport, err = memory.New(memory.Config{})
	check.OK(r.t, err)
	cfg.FromStart = true
	bus, err := eventbus.New(to, eventbus.Config{Buffer: cfg, PublishMiddleware: links, Logger: quiet})
	check.OK(r.t, err)
	r.t.Cleanup(func() { _ = bus.Close(r.t.Context()) })
	return bus
}

func (r *rig) awaitSent(id string) {
	r.t.Helper()
	check.Eventually(r.t, "row "+id+" is sent", func() bool { return has(r.sent.All(), id) })
}

func has(msgs []*transport.Message, id string) bool {
	return slices.ContainsFunc(msgs, func(m *transport.Message) bool { return m.ID == id })
}

func (r *rig) awaitDone(rows int) {
	r.t.Helper()
	check.Eventually(r.t, "the rows are done", func() bool { return r.db.Count(r.t, "holdfast_outbox WHERE done_at IS NOT NULL") >= rows })
}

// wantOrder checks that the first arrivals are want, in order by key.
func (r *rig) wantOrder(want []*transport.Message) {
	r.t.Helper()
	byKey := func(msgs []*transport.Message) map[string][]string {
		ids := map[string][]string{}
		for _, m := range msgs {
			if !slices.Contains(ids[m.Key], m.ID) {
				ids[m.Key] = append(ids[m.Key], m.ID)
			}
		}
		return ids
	}
	check.Same(r.t, "first arrivals", byKey(r.sent.All()), byKey(want))
}

func TestAFaultAtAnyPlaceInTheWindowLeavesEachKeysRowsInOrder(t *testing.T) {
	t.Parallel()
	faults := []windowtest.Fate{
		{Fault: windowtest.Cut}, {Fault: windowtest.Unheard}, {Fault: windowtest.TimedOut},
		{Fault: windowtest.Refused, Err: transport.ErrQuota}, {Fault: windowtest.Refused, Err: transport.ErrPermanent},
		{Fault: windowtest.Unsent, Err: transport.ErrPermanent}, {Fault: windowtest.Unsent, Err: event.NotSent(transport.ErrUnavailable)},
	}
	for seed := range uint64(18) {
		promise, way := window.Order(seed%3), []string{"directly", "through a bus", "through middleware that refuses"}[seed/3%3]
		t.Run(fmt.Sprint("seed ", seed, ", ", way), func(t *testing.T) {
			t.Parallel()
			r, random, msgs := newRig(t, sqltest.SQLite(t)), rand.New(rand.NewPCG(seed, 0)), numbered(150, "", "a", "", "b", "c")
			plan := map[string][]windowtest.Fate{}
			for _, m := range msgs {
				for random.IntN(10) == 0 {
					plan[m.ID] = append(plan[m.ID], faults[random.IntN(len(faults))])
				}
				plan[m.ID] = append(plan[m.ID], windowtest.Fate{})
				for i := range plan[m.ID] {
					plan[m.ID][i].Delay = time.Duration(random.IntN(3000)) * time.Microsecond
				}
			}
			broker := r.model(promise, func(m *transport.Message) windowtest.Fate {
				fate := plan[m.ID][0]
				if len(plan[m.ID]) > 1 {
					plan[m.ID] = plan[m.ID][1:]
				}
				return fate
			})
			var to transport.Publisher = broker
			switch cfg := (buffer.Config{SendTimeout: 100 * time.Millisecond}); seed / 3 % 3 {
			case 1:
				to = r.bus(broker, cfg)
			case 2:
				to = r.bus(broker, cfg, refuseOnce(msgs[40+random.IntN(60)].ID))
			}
			r.commit(msgs...)
			r.relay(to, outbox.RelayConfig{BatchSize: 2 + random.IntN(12), SendTimeout: 150 * time.Millisecond, OnFailure: func(f outbox.Failure) {
				if err := r.Retry(context.Background(), f.Seq); !errors.Is(err, outbox.ErrNoFailure) {
					check.OK(t, err)
				}
			}})
			r.awaitDone(len(msgs))
			r.wantOrder(msgs)
		})
	}
}

func refuseOnce(id string) middleware.Publish {
	var done atomic.Bool
	return func(next transport.Publisher) transport.Publisher {
		return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
			return event.Forward(ctx, next, msgs, func(m *transport.Message) (*transport.Message, error) {
				if m.ID == id && !done.Swap(true) {
					return nil, transport.ErrPermanent
				}
				return m, nil
			})
		})
	}
}

func after(d time.Duration) func(*transport.Message) windowtest.Fate {
	return func(*transport.Message) windowtest.Fate { return windowtest.Fate{Delay: d} }
}

// stalling confirms its first event, and no other.
func stalling() func(*transport.Message) windowtest.Fate {
	delay := time.Duration(0)
	return func(*transport.Message) windowtest.Fate {
		defer func() { delay = time.Hour }()
		return windowtest.Fate{Delay: delay}
	}
}

func TestAKeysRowsOverlapOnlyWhereAFailureStopsThem(t *testing.T) {
	for name, c := range map[string]struct {
		promise   window.Order
		unordered bool
		most      int
	}{
		"a failure stops them": {window.Dependent, false, 12},
		"it does not":          {window.Kept, false, 1},
		"they are unordered":   {window.Kept, true, 16},
	} {
		t.Run(name, func(t *testing.T) {
			sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
				r, c := newRig(t, db), c
				broker := r.model(c.promise, stalling())
				to := r.bus(broker, buffer.Config{SendTimeout: time.Hour})
				check.OK(t, to.Publish(t.Context(), events("warm")...))
				r.commit(numbered(100, "")...)
				r.relay(to, outbox.RelayConfig{BatchSize: 4, SendTimeout: time.Hour, UnorderedWithoutKey: c.unordered})
				check.Eventually(t, "the window is full", func() bool { return broker.MostInFlight() >= c.most })
				if !c.unordered { // another key passes the whole backlog
					r.commit(events("b")...)
					check.Eventually(t, "the other key is sent", func() bool { return r.sent.All()[len(r.sent.All())-1].ID == "b" })
					c.most++
				}
				check.Equal(t, "the most rows in flight", broker.MostInFlight(), c.most)
			})
		})
	}
}

func TestTheRelayNamesTheSettingOnceWhenRowsWithNoKeyHoldItBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		promise   window.Order
		key       string
		unordered bool
		lines     int
	}{
		"one at a time": {window.Kept, "", false, 1},
		"with keys":     {window.Kept, "a", false, 0},
		"pipelined":     {window.Dependent, "", false, 0},
		"unordered":     {window.Kept, "", true, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r, log := newRig(t, sqltest.SQLite(t)), new(check.Log)
			to := r.bus(r.model(c.promise, after(time.Millisecond)), buffer.Config{})
			r.commit(numbered(60, c.key)...)
			r.relay(to, outbox.RelayConfig{BatchSize: 8, UnorderedWithoutKey: c.unordered, Logger: log.Logger()})
			r.awaitDone(60)
			check.Equal(t, "lines that name it", log.Count("UnorderedWithoutKey"), c.lines)
		})
	}
}

func TestAFailedUnorderedRowHoldsBackNoOther(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r, msgs := newRig(t, db), numbered(4, "")
		r.refusal.Store("0", transport.ErrPermanent)
		r.commit(msgs...)
		r.relay(r, outbox.RelayConfig{BatchSize: 1, UnorderedWithoutKey: true})
		r.wantSent("1", "2", "3")
		check.Eventually(t, "the row is parked", func() bool { return db.Count(t, "holdfast_outbox WHERE state = 'parked'") == 1 })
		r.commit(&transport.Message{ID: "later", Topic: "t"})
		r.wantSent("1", "2", "3", "later")
	})
}

func TestRowsLeaveTheBuffersRoomToOtherEvents(t *testing.T) {
	t.Parallel()
	r := newRig(t, sqltest.SQLite(t))
	to, err := buffer.New(transport.PublisherFunc(func(context.Context, ...*transport.Message) error { return transport.ErrUnavailable }),
		buffer.Config{Size: new(2), WhenFull: buffer.Reject, FromStart: true, Logger: quiet})
	check.OK(t, err)
	t.Cleanup(func() { _ = to.Close(t.Context()) })
	r.commit(numbered(4, "a", "b", "c", "d")...)
	r.relay(to, outbox.RelayConfig{SendTimeout: time.Hour})
	check.Eventually(t, "the rows wait in the outage", func() bool { return to.Stats().Waiting == 4 && to.Backlog().Outage != nil })
	check.OK(t, to.Publish(t.Context(), events("x", "y")...))
	check.Is(t, to.Publish(t.Context(), events("z")...), buffer.ErrFull)
}

func TestARowThatIsSlowToBeConfirmedHoldsUpNoOtherKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, sqltest.SQLite(t))
	to := r.bus(r.model(window.Kept, func(m *transport.Message) windowtest.Fate {
		return windowtest.Fate{Delay: map[string]time.Duration{"s": time.Hour}[m.Key]}
	}), buffer.Config{SendTimeout: time.Hour})
	r.commit(events("a0", "s0", "a1", "a2")...)
	r.relay(to, outbox.RelayConfig{SendTimeout: time.Hour})
	r.awaitSent("a2")
}

func TestARowPassesTheBacklogsOfManySlowKeys(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		r.commit(numbered(400, strings.Split("abcdefghijklmnop", "")...)...)
		r.commit(events("z")...)
		r.relay(r.model(window.Kept, after(time.Hour)), outbox.RelayConfig{BatchSize: 8, Poll: time.Millisecond, SendTimeout: time.Hour})
		r.awaitSent("z")
	})
}

func TestRowsAreSentThoughOldOnesCannotBeDeleted(t *testing.T) {
	t.Parallel()
	r, log := newRig(t, sqltest.SQLite(t)), new(check.Log)
	r.commit(events("old")...)
	r.db.Do(t, "UPDATE holdfast_outbox SET state = 'sent', done_at = 1")
	r.db.Do(t, "CREATE TRIGGER kept BEFORE DELETE ON holdfast_outbox BEGIN SELECT RAISE(ABORT, 'no rows may be deleted'); END")
	r.commit(numbered(300, "a")...)
	r.relay(r, outbox.RelayConfig{Logger: log.Logger(), Keep: time.Hour})
	r.awaitDone(301)
	check.Equal(t, "warnings", log.Count("no rows may be deleted"), 1)
}

func TestASlowKeyInEveryCallStopsNoOther(t *testing.T) {
	t.Parallel()
	r, keys := newRig(t, sqltest.SQLite(t)), slices.Repeat([]string{"quick"}, 32)
	keys[0] = "slow"
	to := r.bus(r.model(window.Dependent, func(m *transport.Message) windowtest.Fate {
		return windowtest.Fate{Delay: map[string]time.Duration{"slow": time.Hour}[m.Key]}
	}), buffer.Config{SendTimeout: time.Hour})
	r.commit(numbered(25*32, keys...)...)
	r.relay(to, outbox.RelayConfig{BatchSize: 32, SendTimeout: time.Hour})
	r.awaitDone(25 * 31)
}
