package nats_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/transport"
)

// counted gives the rig a wire that only counts.
func (r *rig) counted() *rig {
	r.wire = faultnet.NewWire(faultnet.Shape{})
	r.proxy.Over(r.wire)
	return r
}

// unacknowledged counts the events that the server has given to members.
func (r *rig) unacknowledged() (n int) {
	r.Helper()
	js := r.plain()
	defer js.Conn().Close()
	stream, err := js.Stream(r.ctx, eventStream)
	check.OK(r, err)
	for info := range stream.ListConsumers(r.ctx).Info() {
		n += info.NumAckPending
	}
	return n
}

func TestAConsumerKeepsToPrefetchBytes(t *testing.T) {
	t.Parallel()
	const events, size = 24, 100_000
	for name, c := range map[string]struct {
		sub          transport.Subscription
		bytes, holds int
	}{
		"plain":                     {durable(events), 3.5 * size, 4},
		"ordered":                   {ordered(8, events), 3.5 * size, 4},
		"ordered, under one event":  {ordered(8, events), 1, 1},
		"plain, under a single one": {durable(events), size / 2, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t).counted()
			direct := r.openDirect()
			check.OK(t, r.subscribe(direct, c.sub).Close(r.ctx))
			check.OK(t, direct.Publish(r.ctx, sized(events, size)...))
			c.sub.PrefetchBytes = c.bytes
			member := r.subscribe(r.open(), c.sub)
			var held []*transport.Delivery
			for range c.holds {
				held = append(held, r.receive(member))
			}
			for acked := range events {
				check.Equal(t, "returns", held[acked].Returns, 0)
				atMost(t, "events received", r.wire.BytesDown()/size, acked+c.holds+1) // one for all else on the wire
				if acked == 0 {
					check.Equal(t, "events given to it", r.unacknowledged(), c.holds)
				}
				if r.ack(held[acked]); len(held) < events {
					held = append(held, r.receive(member))
				}
			}
			r.wasUndisturbed()
		})
	}
}

func TestPartitionsWithNothingToDoLeaveRoomForALargeEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.AckTimeout = time.Minute
	sub := ordered(8, 10)
	sub.PrefetchBytes = 50_000
	tr := r.open()
	c := r.subscribe(tr, sub)
	r.awaitShares(8, 8)
	for _, m := range sized(3, 200_000) {
		check.OK(t, tr.Publish(r.ctx, m))
		r.ack(r.receive(c))
	}
}

func TestAListingReadsLittleAhead(t *testing.T) {
	t.Parallel()
	const letters, size = 24, 500_000
	r := newRig(t).counted()
	direct := r.openDirect()
	c := r.join(direct, "g", "n")
	for _, body := range slices.Repeat([]string{strings.Repeat("x", size)}, letters) {
		r.send(direct, "n", body)
		r.kill(r.receive(c))
	}
	shown, before := 0, 0
	check.OK(t, r.operator().Sweep(r.ctx, transport.Sweep{Group: "g", Decide: func(transport.Dead) (transport.Fate, bool) {
		page := r.wire.BytesDown() - before
		if shown++; shown == 1 {
			atMost(t, "bytes for the first letter", page, 2*size)
		}
		atMost(t, "bytes of a page", page, 4<<20+size)
		before += page
		return transport.Keep, true
	}}))
	check.Equal(t, "letters", shown, letters)
}
