package transporttest

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// recovery is how soon a bus must notice that the broker is gone, and consume again once it is back.
const recovery = 15 * time.Second

// publishDeadline is longer than the buffer's Wait, so that a broker that is merely slow fails no call.
const publishDeadline = 1500 * time.Millisecond

var blockWhenFull = buffer.Config{WhenFull: buffer.Block}

// RideOut publishes continuously during an outage, from two buses. The bus that waits when its buffer is full must
// lose nothing. The bus with the default settings must report each event that goes missing. First arrivals must be
// in order for both, and no call may outlive its deadline.
//
// [Run] does this for the faults of a [Broker]. Call it yourself for other faults that your broker can have.
func RideOut(t *testing.T, b Broker, outage Fault) {
	r := &rig{T: t, Broker: b}
	reader := r.connected(eventbus.Config{})
	read := func(group, topic string, l *ledger) *eventbus.Consumer {
		c, err := reader.Subscribe(r.ctx(), eventbus.Subscription{Group: group + "-" + topic, Topics: []string{topic}}, l.record)
		r.must("Subscribe", err)
		return c
	}
	// A redelivery may come after later events, so order is judged by groups that are read afterwards.
	r.must("Stop", read("stored", "waits", newLedger()).Stop(r.ctx()))
	r.must("Stop", read("stored", "drops", newLedger()).Stop(r.ctx()))
	live := newLedger()
	read("live", "waits", live)

	dropped := newLedger()
	waits := r.publishWithoutPause("waits", 8, blockWhenFull)
	drops := r.publishWithoutPause("drops", 1, buffer.Config{OnDrop: func(d buffer.Drop) {
		if err := dropped.record(context.Background(), d.Message); err != nil || d.Reason != buffer.Overflowed {
			t.Errorf("event %s was dropped as %s: %v", d.Message.Body, d.Reason, d.Err)
		}
	}})
	r.eventually("events flow", func() bool { return live.count() > 100 && drops.bus.Stats().Confirmed > 100 })

	end := sync.OnceFunc(outage())
	defer end()
	r.soon("the outage is noticed", func() bool { return dropped.count() > 0 && waits.bus.Stats().Outages > 0 })
	r.eventually("the waiting bus is full", func() bool { return waits.bus.Stats().Held == 1000 })
	newest, handled := int(waits.bus.Stats().Accepted)-1, live.count()
	end()
	r.soon("consuming resumes", func() bool { return live.count() > handled }) // the backlog takes as long as the machine needs
	r.eventually("the held events are handled", func() bool { return live.times(newest) > 0 })
	r.eventually("the default bus is back", func() bool { return drops.bus.Stats().Status.State == transport.Connected })
	accepted := drops.bus.Stats().Accepted
	r.eventually("new events follow the held ones", func() bool {
		s := drops.bus.Stats()
		return live.times(newest+20) > 0 && s.Confirmed+s.Dropped > accepted+20
	})

	waited, total := waits.finish(), drops.finish()
	r.awaitAll(waited, live)
	storedWaits, storedDrops := newLedger(), newLedger()
	read("stored", "waits", storedWaits)
	read("stored", "drops", storedDrops)
	r.awaitAll(waited, storedWaits)
	r.awaitAll(total, storedDrops, dropped)
	r.must("order when waiting", storedWaits.inOrder())
	r.must("order when dropping", storedDrops.inOrder())
	if s := waits.bus.Stats(); s.Dropped != 0 || s.Confirmed != int64(waited) {
		t.Errorf("the waiting bus accepted %d events, and counts %+v", waited, s)
	}
	if s := drops.bus.Stats(); s.Dropped != int64(dropped.count()) || s.Confirmed+s.Dropped != int64(total) {
		t.Errorf("the default bus accepted %d events and reported %d drops, and counts %+v", total, dropped.count(), s)
	}
}

// connected allows for a broker that is slow to answer, after a restart or under the test's own load.
func (r *rig) connected(cfg eventbus.Config) *eventbus.Bus {
	r.Helper()
	bus := r.bus(cfg)
	var err error
	for range 3 {
		if err = bus.Connect(r.ctx()); err == nil {
			break
		}
	}
	r.must("Connect", err)
	return bus
}

func (r *rig) soon(what string, done func() bool) {
	r.Helper()
	began := time.Now()
	r.eventually(what, done)
	if took := time.Since(began); took > recovery {
		r.Errorf("%s only after %v; the promise is %v", what, took, recovery)
	}
}

// publisher sends numbered events from a bus of its own.
type publisher struct {
	rig  *rig
	bus  *eventbus.Bus
	stop func()
	next int
}

func (r *rig) publishWithoutPause(topic string, keys int, cfg buffer.Config) *publisher {
	p := &publisher{rig: r, bus: r.connected(eventbus.Config{Buffer: cfg})}
	running, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	p.stop = func() { cancel(); done.Wait() }
	r.Cleanup(p.stop)
	done.Go(func() {
		// An event whose call ran out of time is published again, so the last one is always accepted.
		for err := error(nil); running.Err() == nil || err != nil && r.Context().Err() == nil; {
			err = r.byDeadline("Publish", publishDeadline, func(ctx context.Context) error { return p.bus.Publish(ctx, numbered(topic, p.next, keys)) })
			switch s := p.bus.Stats(); {
			case err != nil && !errors.Is(err, context.DeadlineExceeded):
				r.Errorf("Publish of event %d: %v", p.next, err)
				return
			case s.Accepted != s.Confirmed+s.Held+s.Dropped:
				r.Errorf("the counts do not add up: %+v", s)
				return
			case s.Dropped > 5000 && s.Status.State != transport.Connected:
				pace.Sleep(running, time.Millisecond) // the point is made: leave a restarting broker some CPU
			}
			if err == nil {
				p.next++
			}
		}
	})
	return p
}

// finish stops publishing, flushes, and returns how many events were accepted.
func (p *publisher) finish() int {
	p.rig.Helper()
	p.stop()
	p.rig.must("Flush", p.bus.Flush(p.rig.ctx()))
	return p.next
}
