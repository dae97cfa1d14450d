package windowtest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/transport"
)

// Broker is one test's own namespace on a real broker.
type Broker struct {
	// Open returns a transport behind Links, and OpenDirect one that is not. The test's end closes them.
	Open, OpenDirect func() transport.Transport
	Links            []*faultnet.Proxy

	// Refuse makes the broker, and not the client, refuse an event for good.
	Refuse func(*transport.Message)

	// Dependent says that the broker stores nothing behind an event that it has refused.
	Dependent bool
}

// Run runs the tests. newBroker makes its test parallel.
func Run(t *testing.T, newBroker func(*testing.T) Broker) {
	for name, test := range map[string]func(*rig){
		"AnEventIsSentWhileTheOneBeforeItIsUnconfirmed": eventsOverlap,
		"EventsWithNoKeyShareRoundTrips":                noKeySharesRoundTrips,
		"RefusalsAndCutsInTheWindowKeepEachKeyInOrder":  faultsKeepTheOrder,
		"NoRowPassesARefusedOne":                        noRowPassesARefusedOne,
		"NoRowPassesOneThatTheTransportItselfRefuses":   noRowPassesAnUnfitOne,
		"AWrappedTransportGetsEveryEventOneCallAtATime": wrappedTransport,
	} {
		t.Run(name, func(t *testing.T) {
			r := &rig{T: t, Broker: newBroker(t)}
			r.wire = faultnet.NewWire(faultnet.Shape{RoundTrip: field.Far.Link.RoundTrip})
			for _, link := range r.Links {
				link.Over(r.wire)
			}
			var cancel context.CancelFunc
			r.ctx, cancel = context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			var err error
			r.member, err = r.OpenDirect().Subscribe(r.ctx, transport.Subscription{Group: "g", Topics: []string{topic}, Prefetch: 1000})
			check.OK(t, err)
			test(r)
		})
	}
}

const topic = "n"

var quiet = slog.New(slog.DiscardHandler)

type rig struct {
	*testing.T
	Broker
	ctx    context.Context
	wire   *faultnet.Wire
	member transport.Consumer
}

// bus returns one that has published two events of a key, and so has learnt how far it can overlap them.
func (r *rig) bus(t transport.Transport, cfg buffer.Config) *eventbus.Bus {
	bus, closeIt, err := eventbus.Provide(t, eventbus.Config{Buffer: cfg, Logger: quiet})
	check.OK(r, err)
	r.Cleanup(closeIt)
	first := []*transport.Message{{Topic: topic, ID: "first"}, {Topic: topic, ID: "second"}}
	check.OK(r, bus.Publish(eventbus.Confirmed(r.ctx), first...))
	r.wantInOrder(first)
	return bus
}

func (r *rig) receive() *transport.Message {
	r.Helper()
	d, err := r.member.Receive(r.ctx)
	check.OK(r, err)
	check.OK(r, d.Settle(r.ctx, transport.Settlement{Action: transport.Ack}))
	return d.Message
}

// numbered returns events that take the keys in turn.
func numbered(n int, keys ...string) []*transport.Message {
	msgs := make([]*transport.Message, n)
	for i := range msgs {
		msgs[i] = &transport.Message{Topic: topic, ID: strconv.Itoa(i), Key: keys[i%len(keys)]}
	}
	return msgs
}

// wantInOrder receives until all of want have come, and checks their first arrivals. Nothing else may come.
func (r *rig) wantInOrder(want []*transport.Message) {
	r.Helper()
	next, seen := map[string][]string{}, map[string]bool{}
	for _, m := range want {
		next[m.Key] = append(next[m.Key], m.ID)
	}
	for len(seen) < len(want) {
		m := r.receive()
		if seen[m.ID] {
			continue
		}
		if due := next[m.Key]; len(due) == 0 || due[0] != m.ID {
			r.Fatalf("event %s of key %q came when the next were %v", m.ID, m.Key, due[:min(len(due), 3)])
		}
		next[m.Key], seen[m.ID] = next[m.Key][1:], true
	}
}

func eventsOverlap(r *rig) {
	bus := r.bus(r.Open(), buffer.Config{Async: true})
	for _, link := range r.Links {
		link.LoseAnswers()
	}
	for _, m := range numbered(3, "") {
		check.OK(r, bus.Publish(r.ctx, m))
		check.Equal(r, "the event that came", r.receive().ID, m.ID)
	}
	check.Equal(r, "events that are unconfirmed", bus.Stats().Held, 3)
	r.cut()
}

func (r *rig) cut() {
	for _, link := range r.Links {
		link.Cut()
		link.Restore()
	}
}

func noKeySharesRoundTrips(r *rig) {
	bus, msgs := r.bus(r.Open(), buffer.Config{Async: true}), numbered(900, "")
	before := r.wire.RoundTrips()
	for _, m := range msgs {
		check.OK(r, bus.Publish(r.ctx, m))
	}
	check.OK(r, bus.Flush(r.ctx))
	r.wantFewTrips(before, len(msgs))
	r.wantInOrder(msgs)
}

func (r *rig) wantFewTrips(before, events int) {
	r.Helper()
	if trips := r.wire.RoundTrips() - before; trips > events/3 {
		r.Errorf("%d events took %d round trips", events, trips)
	}
}

func faultsKeepTheOrder(r *rig) {
	var drops check.Record[string]
	bus := r.bus(r.Open(), buffer.Config{Async: true, OnDrop: func(d buffer.Drop) { drops.Add(fmt.Sprint(d.Message.ID, " ", d.Reason)) }})
	var want []*transport.Message
	for i, m := range numbered(240, "", "a", "b") {
		if i == 30 || i == 61 || i == 62 {
			r.Refuse(m)
		} else {
			want = append(want, m)
		}
		check.OK(r, bus.Publish(r.ctx, m))
		if i%4 == 0 { // so that each round trip has several calls
			<-time.After(field.Far.Link.RoundTrip / 8)
		}
		if i == 200 {
			r.cut()
		}
	}
	if err := bus.Flush(r.ctx); err != nil {
		check.Is(r, err, buffer.ErrDropped)
	}
	r.wantInOrder(want)
	check.List(r, "drops", slices.Sorted(slices.Values(drops.All())), "30 refused", "61 refused", "62 refused")
}

func noRowPassesARefusedOne(r *rig) { r.relayPast(r.Refuse, r.bus(r.Open(), buffer.Config{})) }

// RabbitMQ's transport refuses the header, and the others the priority.
func noRowPassesAnUnfitOne(r *rig) {
	r.relayPast(func(m *transport.Message) { m.Priority, m.Headers = 1, map[string]string{"x-death": ""} }, r.Open())
}

// relayPast relays rows of one key, of which one is spoiled, and then discarded.
func (r *rig) relayPast(spoil func(*transport.Message), to transport.Publisher) {
	db, rows := sqltest.SQLite(r.T), 30
	if r.Dependent {
		rows = 900
	}
	msgs, refused := numbered(rows, ""), rows*2/3
	spoil(msgs[refused])
	box, err := outbox.New(db.DB, outbox.Config{Dialect: db.Dialect, MaxEventBytes: 8 << 20})
	check.OK(r, err)
	lease, err := leader.New(db.DB, leader.Config{Dialect: db.Dialect, Name: "relay", TTL: 5 * time.Minute, Logger: quiet})
	check.OK(r, errors.Join(err, box.Migrate(r.ctx), lease.Migrate(r.ctx)))
	tx := db.Tx(r.T)
	check.OK(r, errors.Join(box.In(tx).Publish(r.ctx, msgs...), tx.Commit()))

	var failures check.Record[outbox.Failure]
	relay, err := outbox.NewRelay(box, to, outbox.RelayConfig{OnFailure: failures.Add, Logger: quiet})
	check.OK(r, err)
	before := r.wire.RoundTrips()
	_, stop, err := leader.Start(r.ctx, lease, []leader.Job{relay.Run})
	check.OK(r, err)
	defer stop()
	r.wantInOrder(msgs[:refused])
	check.Eventually(r, "the row is parked", func() bool { return len(failures.All()) > 0 })
	if r.Dependent {
		r.wantFewTrips(before, refused)
	}
	f := failures.All()[0]
	check.Equal(r, "the failure", fmt.Sprint(f.ID, " ", f.State), fmt.Sprint(refused, " parked"))
	check.OK(r, r.OpenDirect().Publish(r.ctx, &transport.Message{Topic: topic, ID: "marker"}))
	check.Equal(r, "the next event", r.receive().ID, "marker")
	check.OK(r, box.Discard(r.ctx, f.Seq))
	r.wantInOrder(msgs[refused+1:])
	check.Equal(r, "failures", len(failures.All()), 1)
}

type wrapper struct {
	transport.Transport
	calls, overlaps, events atomic.Int64
}

func (w *wrapper) Publish(ctx context.Context, msgs ...*transport.Message) error {
	if w.calls.Add(1) > 1 {
		w.overlaps.Add(1)
	}
	defer w.calls.Add(-1)
	w.events.Add(int64(len(msgs)))
	return w.Transport.Publish(ctx, msgs...)
}

func wrappedTransport(r *rig) {
	w, msgs := &wrapper{Transport: r.Open()}, numbered(300, "")
	bus := r.bus(w, buffer.Config{Async: true})
	before := r.wire.RoundTrips()
	for i, m := range msgs {
		if check.OK(r, bus.Publish(r.ctx, m)); i == 0 {
			check.Eventually(r, "a call has begun", func() bool { return w.events.Load() > 2 })
		}
	}
	check.OK(r, bus.Flush(r.ctx))
	r.wantFewTrips(before, len(msgs))
	r.wantInOrder(msgs)
	check.Equal(r, "events that passed the wrapper", w.events.Load(), int64(len(msgs))+2)
	check.Equal(r, "calls that overlapped", w.overlaps.Load(), 0)
}
