package nats_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// withReader starts a server whose user may pull from and acknowledge the consumer "g" of stream, and make the given
// requests about it.
func withReader(t *testing.T, stream string, verbs ...string) *rig {
	allowed := []string{"$JS.ACK." + stream + ".g.>", "$JS.API.CONSUMER.MSG.NEXT." + stream + ".g"}
	for _, verb := range verbs {
		allowed = append(allowed, "$JS.API.CONSUMER."+verb+"."+stream+".g")
	}
	r := newRig(t, withUser(server.Permissions{
		Publish: &server.SubjectPermission{Allow: allowed}, Subscribe: &server.SubjectPermission{Allow: []string{"_INBOX.>"}},
	}))
	r.cfg.URLs = []string{r.userURL()}
	return r
}

func readOnly(topics ...string) transport.Subscription {
	return transport.Subscription{Group: "g", Topics: topics, Prefetch: 10, ReadOnly: true}
}

func (r *rig) bus(t transport.Transport) *eventbus.Bus {
	r.Helper()
	retry := eventbus.RetryPolicy{Retries: new(1), Delays: []time.Duration{time.Millisecond}}
	bus, closeIt, err := eventbus.Provide(t, eventbus.Config{Service: "test", Retry: retry, Logger: slog.New(slog.DiscardHandler)})
	check.OK(r, err)
	r.Cleanup(closeIt)
	return bus
}

func TestAnAccountThatMayOnlyReadConsumes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stream, subject string
		verbs           []string
	}{
		"another's consumer":       {"ORDERS", "order.placed", []string{"INFO"}},
		"one that it may not see":  {"ORDERS", "order.placed", nil},
		"one that it makes itself": {"ORDERS", "order.placed", []string{"INFO", "CREATE"}},
		"a group of the namespace": {eventStream, "holdfast.event.order.placed", []string{"INFO"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := withReader(t, c.stream, c.verbs...)
			if c.stream == eventStream {
				check.OK(t, r.subscribe(r.openDirect(), placed("g")).Close(r.ctx))
			} else if stream := r.joinOrders(jetstream.LimitsPolicy); !slices.Contains(c.verbs, "CREATE") {
				stream.addConsumer(consumerConfig{Durable: "g", MaxDeliver: 5})
			}
			bus := r.bus(r.open())
			var attempts, dead check.Record[string]
			_, err := bus.Subscribe(r.ctx, eventbus.Subscription{Group: "g", Topics: []string{"order.placed"}, ReadOnly: &eventbus.ReadOnly{
				DeadLetter: func(_ context.Context, d eventbus.Dead) error { dead.Add(string(d.Message.Body)); return nil },
			}}, func(_ context.Context, m *eventbus.Message) error {
				if attempts.Add(string(m.Body)); string(m.Body) == "bad" {
					return errors.New("boom")
				}
				return nil
			})
			check.OK(t, err)
			js := r.plain()
			for _, body := range []string{"bad", "good"} {
				_, err := js.Publish(r.ctx, c.subject, []byte(body))
				check.OK(t, err)
			}
			r.eventually("both are acknowledged", func() bool {
				info, err := js.Consumer(r.ctx, c.stream, "g")
				return err == nil && info.CachedInfo().AckFloor.Stream == 2
			})
			check.List(t, "attempts", slices.Sorted(slices.Values(attempts.All())), "bad", "bad", "good")
			check.List(t, "given up", dead.All(), "bad")
			check.Equal(t, "health", bus.Health().Condition, eventbus.Healthy)
			check.Is(t, bus.Publish(eventbus.Confirmed(r.ctx), text("order.placed", "")), event.ErrDenied)
		})
	}
}

func TestAReadOnlyGroupIsListedAndDeletedByName(t *testing.T) {
	t.Parallel()
	r := withReader(t, "ORDERS", "INFO", "CREATE")
	stream, tr := r.joinOrders(jetstream.WorkQueuePolicy), r.open()
	stream.send("order.placed", "a")
	check.OK(t, r.subscribe(tr, readOnly("order.paid")).Close(r.ctx))
	check.OK(t, r.registry().Delete(r.ctx, "g"))
	c := r.subscribe(tr, readOnly("order.placed"))
	check.Is(t, r.expect(c, "a").Settle(r.ctx, transport.Settlement{Action: transport.Retry}), transport.ErrUnsupported)
	check.OK(t, r.subscribe(tr, readOnly("order.placed", "order.paid")).Close(r.ctx))
	check.OK(t, c.Close(r.ctx))
	r.awaitStatusAt(r.commandAt(r.server.URL()), transport.GroupStatus{Backlog: 1})
	r.awaitStatusAt(tr.Capabilities(), transport.GroupStatus{Backlog: 1})

	r.wantGroups("g")
	check.OK(t, r.registry().Unbind(r.ctx, "g", "order.paid"))
	check.List(t, "topics", r.describe("g").Topics, "order.placed")
	check.Is(t, r.registry().Change(r.ctx, transport.GroupChange{Group: "g", NewName: "h"}), transport.ErrUnsupported)
	check.OK(t, r.registry().Delete(r.ctx, "g"))
	r.awaitObjects("order.placed")
}

func (r *rig) awaitStatusAt(can transport.Capabilities, want transport.GroupStatus) {
	r.Helper()
	r.eventually("the status is right", func() bool {
		got, err := can.Admin.Inspect(r.ctx, "g")
		check.OK(r, err)
		return got == want
	})
}

func TestAnOrderedReadOnlyGroupHasOneEventOutAtATime(t *testing.T) {
	t.Parallel()
	r := withReader(t, "ORDERS", "INFO", "CREATE")
	stream, sub := r.joinOrders(jetstream.LimitsPolicy), readOnly("order.placed")
	sub.Ordered = true
	theirs := stream.addConsumer(consumerConfig{Durable: "g"})
	_, err := r.open().Subscribe(r.ctx, sub)
	check.Names(t, err, "max_ack_pending is 1000, not 1")
	check.OK(t, stream.DeleteConsumer(r.ctx, "g"))

	first := r.subscribe(r.open(), sub)
	stream.send("order.placed", "0", "1")
	r.expect(first, "0")
	info, err := theirs.Info(r.ctx)
	check.OK(t, err)
	check.Equal(t, "max_ack_pending", info.Config.MaxAckPending, 1)
	second := r.subscribe(r.open(), sub)
	check.OK(t, first.Close(r.ctx))
	r.ack(r.expect(second, "0"))
	r.expect(second, "1")
}

func TestAReaderIsToldWhatItsConsumerLacks(t *testing.T) {
	t.Parallel()
	r := withReader(t, "ORDERS", "INFO")
	stream, tr := r.joinOrders(jetstream.LimitsPolicy), r.open()
	_, err := tr.Subscribe(r.ctx, readOnly("order.placed"))
	check.Is(t, err, event.ErrDenied)
	check.Names(t, err, `stream "ORDERS" does not have it`)
	for words, config := range map[string]consumerConfig{
		"ack_policy": {AckPolicy: jetstream.AckAllPolicy}, "max_bytes": {MaxRequestMaxBytes: 1024}, "order.paid": {FilterSubject: "order.paid"},
	} {
		config.Durable = "g"
		stream.addConsumer(config)
		_, err := tr.Subscribe(r.ctx, readOnly("order.placed"))
		check.Names(t, err, words)
		check.OK(t, stream.DeleteConsumer(r.ctx, "g"))
	}
	stream.addConsumer(consumerConfig{Durable: "g", FilterSubject: "order.placed", MaxDeliver: 3})
	r.subscribe(tr, readOnly("order.*"))
	check.Contains(t, strings.Join(r.notices.All(), "\n"), "max_deliver is 3", `only some events of "order.*"`)

	r = withReader(t, "ORDERS")
	r.joinOrders(jetstream.LimitsPolicy)
	r.subscribe(r.open(), readOnly("order.placed"))
	r.awaitProblem("no such consumer")
}
