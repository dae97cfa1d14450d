package nats_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
)

// operator has none of the services' settings.
func (r *rig) operator() transport.Admin {
	r.Helper()
	t, cleanUp, err := nats.Provide(nats.Config{URLs: r.cfg.URLs})
	check.OK(r, err)
	r.Cleanup(cleanUp)
	return t.Capabilities().Admin
}

func (r *rig) kill(d *transport.Delivery) {
	r.Helper()
	r.settle(d, transport.Settlement{Action: transport.DeadLetter, Cause: "boom"})
}

// bury gives the group "g" a dead letter for each body, and returns its consumer.
func (r *rig) bury(bodies ...string) transport.Consumer {
	r.Helper()
	t := r.open()
	c := r.join(t, "g", "n")
	for _, body := range bodies {
		r.send(t, "n", body)
		r.kill(r.expect(c, body))
	}
	return c
}

// sweep gives fate to every dead letter of "g". It calls meanwhile, if that is set, at the first.
func (r *rig) sweep(fate transport.Fate, meanwhile func()) (shown []string, done int, err error) {
	err = r.operator().Sweep(r.ctx, transport.Sweep{Group: "g", Done: func(n int) { done += n }, Decide: func(d transport.Dead) (transport.Fate, bool) {
		if shown = append(shown, string(d.Message.Body)); len(shown) == 1 && meanwhile != nil {
			meanwhile()
		}
		return fate, true
	}})
	return shown, done, err
}

func (r *rig) mustSweep(fate transport.Fate) []string {
	r.Helper()
	shown, _, err := r.sweep(fate, nil)
	check.OK(r, err)
	return shown
}

func (r *rig) awaitStatus(want transport.GroupStatus) {
	r.Helper()
	admin := r.operator()
	r.eventually(fmt.Sprintf("the status is %+v", want), func() bool {
		got, err := admin.Inspect(r.ctx, "g")
		return err == nil && got == want
	})
}

func TestAnOperatorLeavesNoStreamOrConsumer(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, err := r.operator().Inspect(r.ctx, "g")
	check.Is(t, err, transport.ErrNoGroup)
	account, err := r.plain().AccountInfo(r.ctx)
	check.OK(t, err)
	check.Equal(t, "streams", account.Streams, 0)

	r.cfg.MaxStreamEvents = 10 // which a stream made by the operator would lack
	r.bury("a")
	check.List(t, "dead letters", r.mustSweep(transport.Keep), "a")
	dead, err := r.plain().Stream(r.ctx, "holdfast~dead")
	check.OK(t, err)
	check.Equal(t, "consumers of dead letters", dead.CachedInfo().State.Consumers, 0)
}

func TestAPlainClientsEventIsReplayedAsItCame(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c, all := r.join(tr, "g", "n"), r.join(tr, "all", "#")
	_, err := r.plain().PublishMsg(r.ctx, &natsgo.Msg{Subject: "holdfast.event.n", Header: natsgo.Header{
		natsgo.MsgIdHdr: {"once"}, "own": {"a", "b"}, "holdfast-dead-at": {"2020-01-01T00:00:00Z"},
	}})
	check.OK(t, err)
	r.ack(r.receive(all))
	d := r.receive(c)
	check.Equal(t, "the first delivery is no replay", d.DeadAt.IsZero(), true)
	first := d.Message
	first.Time = first.Time.UTC()
	for range 2 { // within the server's window for duplicates
		r.kill(d)
		r.mustSweep(transport.Replay)
		d = r.receive(c)
		check.Equal(t, "the event", fmt.Sprintf("%+v", d.Message), fmt.Sprintf("%+v", first))
	}
	r.send(tr, "n", "next")
	r.expect(all, "next")
}

func TestAnOrderedReplayGoesToItsKeysPartition(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c, err := tr.Subscribe(r.ctx, transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 10, Ordered: true, Partitions: 3})
	check.OK(t, err)
	claims := map[string]context.Context{}
	for _, key := range []string{"", "a", "b", "c", "d", "e", "f"} {
		check.OK(t, tr.Publish(r.ctx, &transport.Message{Topic: "n", Key: key}))
		d := r.receive(c)
		claims[key] = d.Claim
		r.kill(d)
	}
	r.mustSweep(transport.Replay)
	for range claims {
		d := r.receive(c)
		check.Equal(t, "the claim of key "+d.Message.Key, d.Claim, claims[d.Message.Key])
	}
	r.awaitStatus(transport.GroupStatus{Backlog: 7, Members: 1})
}

func TestAMemberWithAFullPrefetchIsCounted(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c, err := tr.Subscribe(r.ctx, transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1})
	check.OK(t, err)
	r.send(tr, "n", "held")
	r.send(tr, "n", "waiting")
	r.expect(c, "held")
	r.awaitStatus(transport.GroupStatus{Backlog: 2, Members: 1})
}

func TestAMemberThatMayNotAnswerIsCountedByItsPull(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(o *server.Options) {
		o.Users = []*server.User{
			{Username: "app", Password: secret, Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"_INBOX.>"}}}},
			{Username: "operator", Password: secret},
		}
	})
	r.cfg.URLs = []string{"nats://app:" + secret + "@" + r.server.Addr()}
	r.bury()
	_, err := r.operator().Inspect(r.ctx, "g")
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, "Permissions Violation", "roll")
	r.cfg.URLs = []string{"nats://operator:" + secret + "@" + r.server.Addr()}
	r.awaitStatus(transport.GroupStatus{Members: 1})
}

func TestAReplayIntoAFullStreamKeepsTheRest(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.MaxStreamEvents = 2
	tr := r.open()
	c := r.join(tr, "g", "n")
	for _, body := range []string{"a", "b", "c"} {
		r.send(tr, "n", body)
		r.kill(r.expect(c, body))
		r.awaitStored("holdfast", 0)
	}
	_, done, err := r.sweep(transport.Replay, nil)
	check.Is(t, err, transport.ErrQuota)
	check.Equal(t, "replays", done, 2)
	check.List(t, "dead letters", r.mustSweep(transport.Keep), "c")
}

func TestAReplayThatNoConsumerWouldGetIsNotRemoved(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	check.OK(t, r.bury("a").Close(r.ctx))
	js := r.plain()
	_, _, err := r.sweep(transport.Replay, func() { check.OK(t, js.DeleteConsumer(r.ctx, "holdfast", "g")) })
	check.Is(t, err, transport.ErrNoGroup)

	_, err = js.CreateConsumer(r.ctx, "holdfast", jetstream.ConsumerConfig{
		Durable: "g", FilterSubject: "holdfast.*.n", AckWait: 10 * time.Second, Metadata: map[string]string{"holdfast.patterns": "n"},
	})
	check.OK(t, err)
	_, _, err = r.sweep(transport.Replay, nil)
	check.Names(t, err, "filters lack holdfast~replay.g")

	c := r.bury()
	r.mustSweep(transport.Replay)
	r.expect(c, "a")
}

func TestASweepOutlivesWhatHappensWhileItDecides(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	check.OK(t, r.bury("a", "b").Close(r.ctx))
	_, _, err := r.sweep(transport.Remove, func() { r.mustSweep(transport.Remove) })
	check.OK(t, err)

	check.OK(t, r.bury("c").Close(r.ctx))
	_, _, err = r.sweep(transport.Remove, func() {
		check.OK(t, r.plain().DeleteStream(r.ctx, "holdfast~dead"))
		r.bury("x", "y", "z")
	})
	check.Names(t, err, "made again")
	check.List(t, "dead letters", r.mustSweep(transport.Keep), "x", "y", "z")
}

func TestCloseEndsASweep(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.bury("a")
	tr := r.open()
	admin := tr.Capabilities().Admin
	check.Is(t, admin.Sweep(r.ctx, transport.Sweep{Group: "g", Decide: func(transport.Dead) (transport.Fate, bool) {
		r.proxy.Silence()
		check.OK(t, tr.Close(r.ctx))
		return transport.Remove, true
	}}), transport.ErrClosed)
	r.proxy.Restore()
	_, err := admin.Inspect(r.ctx, "g")
	check.Is(t, err, transport.ErrClosed)
}

func TestASweepOnAClusterPagesThroughLargeLetters(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg = nats.Config{URLs: natstest.StartCluster(t).URLs(), Replicas: 3}
	var bodies []string
	for i := range 6 { // more than a page's bytes
		bodies = append(bodies, strconv.Itoa(i)+strings.Repeat("x", 900<<10))
	}
	c := r.bury(bodies...)
	shown, done, err := r.sweep(transport.Replay, nil)
	check.OK(t, err)
	check.Equal(t, "all were shown in order", slices.Equal(shown, bodies), true)
	check.Equal(t, "replays", done, len(bodies))
	for _, body := range bodies {
		r.ack(r.expect(c, body))
	}
	r.awaitStatus(transport.GroupStatus{Members: 1})

	r.send(r.open(), "n", "last")
	r.kill(r.expect(c, "last"))
	_, _, err = r.sweep(transport.Remove, func() { r.mustSweep(transport.Remove) })
	check.OK(t, err)
}
