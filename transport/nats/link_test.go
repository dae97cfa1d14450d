package nats_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/transport"
)

// sized returns n events of so many bytes, each with a key of its own.
func sized(n, bytes int) (events []*transport.Message) {
	body := make([]byte, bytes)
	for i := range n {
		events = append(events, &transport.Message{Topic: "n", Key: strconv.Itoa(i), Body: body})
	}
	return events
}

func (r *rig) wasUndisturbed() {
	r.Helper()
	check.List(r, "outages", r.outages.All())
	check.List(r, "problems", r.problems.All())
}

func atMost(t testing.TB, what string, got, limit int) {
	t.Helper()
	if got > limit {
		t.Errorf("%s: %d, want at most %d", what, got, limit)
	}
}

// Each event takes 7 s: longer than the wait for an answer, the buffer's timeout and two heartbeats. A lease must
// be renewed meanwhile.
func TestLargeEventsCrossAThinLinkOnce(t *testing.T) {
	t.Parallel()
	const events, size = 2, 900_000
	r := newRig(t).under(field.Thin)
	r.cfg.AckTimeout = 5 * time.Second
	tr := r.open()
	c := r.subscribe(tr, transport.Subscription{Group: "g", Topics: []string{"small"}, Ordered: true, Partitions: 1, Prefetch: 1})
	r.send(tr, "small", "held")
	held := r.expect(c, "held")
	var log check.Log
	bus, err := eventbus.New(tr, eventbus.Config{Logger: log.Logger(), Buffer: buffer.Config{SendTimeout: 5 * time.Second}})
	check.OK(t, err)
	defer func() { check.OK(t, bus.Close(r.ctx)) }()

	check.OK(t, bus.Publish(r.ctx, sized(events, size)...))
	check.OK(t, bus.Flush(r.ctx))
	check.Equal(t, "confirmed", bus.Stats().Confirmed, events)
	check.Equal(t, "outages", bus.Stats().Outages, 0)
	atMost(t, "bytes sent", r.wire.BytesUp(), events*size+size/4)
	check.OK(t, held.Claim.Err())
}

// The backlog takes 10 s, which is longer than every deadline of the client and the server.
func TestABacklogDrainsOverAThinLinkWithNoFalseOutage(t *testing.T) {
	t.Parallel()
	const events, size, groups = 40, 10_000, 3
	r := newRig(t, func(o *server.Options) { o.WriteDeadline, o.PingInterval = 5*time.Second, 3*time.Second }).under(field.Thin)
	r.cfg.AckTimeout, r.cfg.Heartbeat = 6*time.Second, time.Second
	subs := []transport.Subscription{ordered(2, events), durable(events), durable(events)}
	direct := r.openDirect()
	for i := range subs {
		subs[i].Group = strconv.Itoa(i)
		check.OK(t, r.subscribe(direct, subs[i]).Close(r.ctx))
	}
	check.OK(t, direct.Publish(r.ctx, sized(events, size)...))

	tr := r.open()
	var consumers []transport.Consumer
	for _, sub := range subs {
		consumers = append(consumers, r.subscribe(tr, sub))
	}
	r.send(tr, "other", "confirmed behind the backlog")
	for _, c := range consumers {
		for range events {
			d := r.receive(c)
			check.Equal(t, "returns", d.Returns, 0)
			r.ack(d)
		}
	}
	r.awaitStored(eventStream, 0)
	r.wasUndisturbed()
	atMost(t, "bytes received", r.wire.BytesDown(), groups*events*size*5/4)
}

func TestASilentLinkIsNoticedWhileItIsWrittenTo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.AckTimeout, r.cfg.Heartbeat = time.Second, 500*time.Millisecond
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	held := r.expect(c, "a") // the member extends it five times a second, and the proxy's kernel takes each
	r.proxy.Silence()
	defer r.proxy.Cut()
	r.eventually("the claim ends", func() bool { return held.Claim.Err() != nil })
	check.Names(t, context.Cause(held.Claim), "the link is silent")
}

func TestAReconnectCostsFewRoundTrips(t *testing.T) {
	t.Parallel()
	const subscriptions, topics = 40, 10
	for name, c := range map[string]struct {
		fault func(*rig)
		trips int
	}{
		"cut":   {func(*rig) {}, 10},
		"wiped": {func(r *rig) { r.server.Wipe(); r.server.Restart() }, 30},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			tr := r.open()
			consumers, events := make([]transport.Consumer, subscriptions), make([]*transport.Message, subscriptions)
			var joining sync.WaitGroup
			for i := range subscriptions {
				sub := transport.Subscription{Group: "g" + strconv.Itoa(i), Prefetch: 10, Ordered: i%20 == 0}
				for j := range topics {
					sub.Topics = append(sub.Topics, fmt.Sprintf("t%d.%d", i, j))
				}
				events[i] = &transport.Message{Topic: sub.Topics[i%topics], Key: sub.Group, Body: []byte(sub.Group)}
				joining.Go(func() {
					var err error
					if consumers[i], err = tr.Subscribe(r.ctx, sub); err != nil {
						t.Error(err)
					}
				})
			}
			if joining.Wait(); t.Failed() {
				return
			}
			r.proxy.Cut()
			r.eventually("the cut is noticed", func() bool { return len(r.outages.All()) > 0 })
			c.fault(r)
			// The count takes time that the server spends for round trips too, so these are long.
			far := field.Far
			far.Link.RoundTrip = 200 * time.Millisecond
			r.wire = far.Apply(r.proxy)
			r.proxy.Restore()

			r.eventually("it is connected", func() bool { return tr.Connect(r.ctx) == nil })
			t.Log(r.wire.RoundTrips(), "round trips")
			atMost(t, "round trips", r.wire.RoundTrips(), c.trips)
			check.OK(t, tr.Publish(r.ctx, events...))
			for i, c := range consumers {
				r.expect(c, events[i].Key)
			}
		})
	}
}
