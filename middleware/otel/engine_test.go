package otel_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/otel"
)

func TestMetricsSayWhichGroupIsStuckAndForHowLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, otel.Config{})
		bus := r.bus(eventbus.Config{})
		r.handle(bus, func(context.Context, *eventbus.Message) error { time.Sleep(time.Hour); return nil })
		check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "t"}))
		const service, group, system = "holdfast.service=shop,", "messaging.consumer.group.name=g,", "messaging.system=memory"
		for _, stuck := range []float64{1, 0} {
			time.Sleep(40 * time.Minute)
			check.Equal(t, "stuck", r.points("holdfast.subscriptions")[service+"holdfast.state=stuck,"+group+system], stuck)
			check.Equal(t, "degraded", r.points("holdfast.health")[service+"holdfast.state=degraded,"+system], stuck)
			r.wantPoints("holdfast.subscription.wait", map[string]float64{service + group + system: stuck * 2400})
		}
		r.wantPoints("holdfast.settled", map[string]float64{
			"holdfast.outcome=ack," + group + "messaging.destination.name=t,messaging.operation.name=settle,messaging.operation.type=settle," + system: 1,
		})
	})
}

func TestABatchHasASpanThatLinksToThoseOfItsEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, otel.Config{})
		bus := r.bus(eventbus.Config{})
		_, err := bus.SubscribeBatch(t.Context(), eventbus.Subscription{Group: "g", Topics: []string{"a", "b"}}, eventbus.Batch{Size: 2},
			func(ctx context.Context, msgs []*eventbus.Message) error {
				i := slices.IndexFunc(msgs, func(m *eventbus.Message) bool { return m.Topic == "b" })
				return bus.Publish(eventbus.BatchContext(ctx, i), &eventbus.Message{Topic: "after.b"})
			})
		check.OK(t, err)
		check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "a"}, &eventbus.Message{Topic: "b"}))
		time.Sleep(time.Second)
		var linked []string
		for _, link := range r.span("process").Links() {
			linked = append(linked, link.SpanContext.SpanID().String())
		}
		a, b := r.span("process a").SpanContext(), r.span("process b").SpanContext()
		check.Contains(t, strings.Join(linked, " "), a.SpanID().String(), b.SpanID().String())
		r.wantChild(r.span("send after.b"), b)
	})
}
