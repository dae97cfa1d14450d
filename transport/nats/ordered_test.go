package nats_test

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
)

func ordered(partitions, prefetch int) transport.Subscription {
	return transport.Subscription{Group: "g", Topics: []string{"n"}, Ordered: true, Partitions: partitions, Prefetch: prefetch}
}

func (r *rig) subscribe(t transport.Transport, s transport.Subscription) transport.Consumer {
	r.Helper()
	c, err := t.Subscribe(r.ctx, s)
	check.OK(r, err)
	return c
}

// openDirect returns a transport that the proxy's faults do not reach.
func (r *rig) openDirect() *nats.Transport {
	defer func(urls []string) { r.cfg.URLs = urls }(r.cfg.URLs)
	r.cfg.URLs = []string{r.server.URL()}
	return r.open()
}

// sendRun publishes the bodies from to to-1, with no key.
func (r *rig) sendRun(t transport.Transport, from, to int) {
	r.Helper()
	for n := from; n < to; n++ {
		r.send(t, "n", strconv.Itoa(n))
	}
}

func (r *rig) expectRun(c transport.Consumer, from, to int) (run []*transport.Delivery) {
	r.Helper()
	for n := from; n < to; n++ {
		run = append(run, r.expect(c, strconv.Itoa(n)))
	}
	return run
}

// awaitShares waits until the members of "g" hold these numbers of partitions, in rising order.
func (r *rig) awaitShares(partitions int, want ...int) {
	r.Helper()
	state, err := r.plain().Stream(r.ctx, "holdfast~state")
	check.OK(r, err)
	r.eventually("the partitions are spread", func() bool {
		shares := map[string]int{}
		for p := range partitions {
			var lease struct{ Holder string }
			stored, err := state.GetLastMsgForSubject(r.ctx, "holdfast~state.lease."+nats.PartitionName("g", p))
			if err != nil || json.Unmarshal(stored.Data, &lease) != nil || lease.Holder == "" {
				return false
			}
			shares[lease.Holder]++
		}
		return slices.Equal(slices.Sorted(maps.Values(shares)), want)
	})
}

func TestPartitionsSpreadOverMembersAsTheyComeAndGo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.AckTimeout = time.Hour // so that no lease runs out: each must be handed over
	first := r.subscribe(r.open(), ordered(0, 100))
	r.awaitShares(8, 8)
	second := r.subscribe(r.open(), ordered(0, 100))
	r.awaitShares(8, 4, 4)
	tr := r.open()
	last := r.subscribe(tr, ordered(8, 100))
	r.awaitShares(8, 2, 3, 3)

	const keys = 100
	for key := range keys {
		check.OK(t, tr.Publish(r.ctx, &transport.Message{Topic: "n", Key: strconv.Itoa(key)}))
	}
	r.receive(first)
	r.receive(second)
	check.OK(t, first.Close(r.ctx))
	check.OK(t, second.Close(r.ctx))
	r.awaitShares(8, 8)
	for seen := map[string]bool{}; len(seen) < keys; {
		d := r.receive(last)
		seen[d.Message.Key] = true
		r.ack(d)
	}
	r.awaitStored("holdfast", 0)
}

func TestAJoiningMemberBeginsOnlyAfterTheClaimsHaveEnded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	old := r.subscribe(tr, ordered(2, 100))
	const keys = 20
	for key := range keys {
		check.OK(t, tr.Publish(r.ctx, &transport.Message{Topic: "n", Key: strconv.Itoa(key)}))
	}
	held := map[string]*transport.Delivery{}
	for len(held) < keys {
		d := r.receive(old)
		held[d.Message.Key] = d
	}
	moved := r.receive(r.subscribe(r.open(), ordered(2, 100)))
	check.Is(t, held[moved.Message.Key].Claim.Err(), context.Canceled)
}

func TestAMemberOnASilentLinkLosesItsClaimsBeforeAnotherBegins(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.AckTimeout, r.cfg.Heartbeat = 4*time.Second, time.Hour // only the lease can tell it
	direct, lost := r.openDirect(), r.subscribe(r.open(), ordered(1, 5))
	r.sendRun(direct, 0, 10)
	held := r.expectRun(lost, 0, 5)
	r.proxy.Silence()
	defer r.proxy.Cut()

	next := r.subscribe(direct, ordered(1, 10))
	r.expect(next, "0")
	for _, d := range held {
		check.Is(t, d.Claim.Err(), context.Canceled)
	}
	r.expectRun(next, 1, 10)
}

func TestAnOrderedMemberStartsAgainFromItsOldestOpenEvent(t *testing.T) {
	t.Parallel()
	ephemeral := transport.Subscription{Topics: []string{"n"}, Ordered: true, Ephemeral: true, Prefetch: 5}
	for name, c := range map[string]struct {
		sub   transport.Subscription
		fault func(*rig, *transport.Delivery)
	}{
		"restart":   {ordered(2, 5), func(r *rig, _ *transport.Delivery) { r.server.Restart() }},
		"release":   {ordered(2, 5), func(r *rig, d *transport.Delivery) { r.settle(d, transport.Settlement{Action: transport.Release}) }},
		"ephemeral": {ephemeral, func(r *rig, d *transport.Delivery) { r.proxy.Cut(); <-d.Claim.Done(); r.proxy.Restore() }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.cfg.AckTimeout = time.Hour // it waits neither for its own lease nor for redeliveries
			tr := r.open()
			member := r.subscribe(tr, c.sub)
			r.sendRun(tr, 0, 10)
			held := r.expectRun(member, 0, 5)
			c.fault(r, held[2])
			for n := range 10 {
				r.ack(r.expect(member, strconv.Itoa(n)))
			}
			check.Is(t, held[0].Claim.Err(), context.Canceled)
		})
	}
}

func TestADeliveryThatGoesAstrayIsNotPassed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.AckTimeout = time.Hour
	tr := r.open()
	c := r.subscribe(tr, ordered(1, 1))
	r.sendRun(tr, 0, 3)
	first := r.expect(c, "0")
	consumer, err := r.plain().Consumer(r.ctx, "holdfast", "g")
	check.OK(t, err)
	_, err = consumer.Next()
	check.OK(t, err)

	r.ack(first)
	r.ack(r.expect(c, "1"))
	r.ack(r.expect(c, "2"))
	r.awaitProblem("went missing")
}

func TestARedeliveryOfAHeldEventKeepsItsPlace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr, plain := r.open(), r.plain()
	c := r.subscribe(tr, ordered(1, 10))
	r.sendRun(tr, 0, 2)
	held := r.expectRun(c, 0, 2)
	_, err := plain.Conn().RequestWithContext(r.ctx, "$JS.ACK.holdfast.g.1.1.1.0.0", []byte("-NAK"))
	check.OK(t, err)
	r.sendRun(tr, 2, 3)
	for _, d := range append(held, r.expect(c, "2")) {
		r.ack(d)
	}
	r.awaitStored("holdfast", 0)
}

func TestAHandoverRepeatsNothingSettledAndHastensNothingPostponed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	check.OK(t, r.join(tr, "keeps-them-in-the-stream", "n").Close(r.ctx))
	old := r.subscribe(tr, ordered(1, 10))
	r.sendRun(tr, 0, 5)
	held, asked := r.expectRun(old, 0, 5), time.Now()
	r.settle(held[0], transport.Settlement{Action: transport.Retry, Delay: time.Hour, PostponedAt: asked})
	r.ack(held[1])
	r.settle(held[2], transport.Settlement{Action: transport.DeadLetter})
	r.settle(held[4], transport.Settlement{Action: transport.Retry, Delay: time.Second, PostponedAt: asked})
	check.OK(t, old.Close(r.ctx))

	next := r.subscribe(r.open(), ordered(1, 10))
	r.expect(next, "3")
	if d := r.expect(next, "4"); !d.PostponedAt.Equal(asked) || time.Since(asked) < time.Second {
		t.Errorf("it came after %v, with PostponedAt %v", time.Since(asked), d.PostponedAt)
	}
}

func TestAnOrderedGroupKeepsItsOrderWhenAClusterLosesItsLeader(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t)
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	r := &rig{T: t, ctx: ctx, cfg: nats.Config{URLs: cluster.URLs(), Replicas: 3}}
	tr := r.open()
	r.eventually("the streams are placed", func() bool { return tr.Connect(ctx) == nil })
	c := r.subscribe(tr, ordered(2, 10))
	const keys, total = 10, 300
	var backlog []*transport.Message
	for n := range total {
		backlog = append(backlog, &transport.Message{Topic: "n", Key: strconv.Itoa(n % keys), Version: int64(n/keys + 1)})
	}
	check.OK(t, tr.Publish(ctx, backlog...))

	last := map[string]int64{}
	for handled := 0; handled < total; {
		d := r.receive(c)
		switch m := d.Message; {
		case d.Claim.Err() != nil:
			continue
		case m.Version > last[m.Key]+1:
			t.Fatalf("version %d of key %s came after %d", m.Version, m.Key, last[m.Key])
		case m.Version > last[m.Key]:
			last[m.Key]++
			if handled++; handled == total/2 {
				cluster.StreamLeader("holdfast").Stop()
			}
		}
		_ = d.Settle(ctx, transport.Settlement{Action: transport.Ack}) // the election may have ended its claim
	}
}

func TestPartitionsThatNATSCannotGiveAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	_, err := tr.Subscribe(r.ctx, ordered(33, 1))
	check.Is(t, err, transport.ErrUnsupported)
	check.Names(t, err, "Partitions is 33", "32")

	r.join(tr, "g", "n")
	_, err = tr.Subscribe(r.ctx, ordered(2, 1))
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, "it is not ordered")
	_, err = r.plain().Consumer(r.ctx, "holdfast", "g@1")
	check.Names(t, err, "not found")
}

func TestAMemberWithAnotherOrderingIsToldWhatItsGroupHas(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr, sub := r.open(), ordered(2, 1)
	_, err := tr.Subscribe(r.ctx, sub)
	check.OK(t, err)
	sub.Partitions = 0
	_, err = r.open().Subscribe(r.ctx, sub)
	check.Names(t, err, "it has 2 partitions, but the subscription's Partitions, or its default, is 8")
	sub.Ordered = false
	_, err = r.open().Subscribe(r.ctx, sub)
	check.Names(t, err, "it is ordered, which cannot be turned off")
}
