package otel_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/codes"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/otel"
)

func (r *rig) wantPoints(name string, want map[string]float64) {
	r.t.Helper()
	if got := r.points(name); !maps.Equal(got, want) {
		r.t.Errorf("%s:\n got %v\nwant %v", name, got, want)
	}
}

func TestMetricsFollowTheConventions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, otel.Config{})
		bus := r.bus(eventbus.Config{})
		r.handle(bus, func(ctx context.Context, _ *eventbus.Message) error {
			time.Sleep(2 * time.Second)
			switch len(r.got.All()) {
			case 1:
				return middleware.Postpone(ctx, nil, time.Second)
			case 2:
				return errors.New("boom")
			}
			return nil
		})
		check.Is(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "t"}, &eventbus.Message{Topic: "t", Version: -1}), eventbus.ErrPermanent)
		time.Sleep(time.Hour)

		const (
			send    = "messaging.destination.name=t,messaging.operation.name=send,messaging.operation.type=send,messaging.system=memory"
			process = "messaging.consumer.group.name=g,messaging.destination.name=t,messaging.operation.name=process,messaging.operation.type=process,messaging.system=memory"
		)
		r.wantPoints("messaging.client.sent.messages", map[string]float64{send: 1, "error.type=refused," + send: 1})
		r.wantPoints("messaging.client.operation.duration", map[string]float64{"error.type=refused," + send: 0})
		r.wantPoints("messaging.client.consumed.messages", map[string]float64{process: 3})
		r.wantPoints("messaging.process.duration", map[string]float64{
			"holdfast.outcome=postpone," + process: 2, "error.type=_OTHER,holdfast.outcome=retry," + process: 2, "holdfast.outcome=ack," + process: 2,
		})
	})
}

func TestTheBufferAndTheConnectionAreMeasuredUntilClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, otel.Config{})
		bus := r.bus(eventbus.Config{Buffer: buffer.Config{Size: new(2)}})
		r.broker.SetDown(true)
		for range 3 {
			check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "t"}))
			time.Sleep(10 * time.Second)
		}
		const shop = "holdfast.service=shop,messaging.system=memory"
		r.wantPoints("holdfast.buffer.events", map[string]float64{shop: 2})
		r.wantPoints("holdfast.buffer.size", map[string]float64{shop: float64(bus.Stats().Bytes)})
		r.wantPoints("holdfast.buffer.oldest.age", map[string]float64{shop: 20})
		r.wantPoints("holdfast.buffer.dropped", map[string]float64{
			"holdfast.drop.reason=overflow,holdfast.service=shop,messaging.destination.name=t,messaging.system=memory": 1,
		})
		r.wantChild(r.span("drop t"), r.spans("send t", 3)[0].SpanContext())
		check.Equal(t, "the drop's status", r.span("drop t").Status().Code, codes.Error)

		r.broker.SetDown(false)
		check.OK(t, bus.Flush(t.Context()))
		r.wantPoints("holdfast.buffer.events", map[string]float64{shop: 0})
		r.wantPoints("holdfast.reconnects", map[string]float64{shop: 1})
		check.OK(t, bus.Close(t.Context()))
		r.wantPoints("holdfast.buffer.events", nil)
	})
}

func TestTopicsPastTheLimitShareOneName(t *testing.T) {
	r := newRig(t, otel.Config{MaxNames: 3})
	bus := r.bus(eventbus.Config{})
	for i := range 10 {
		check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: fmt.Sprint("user.", i)}))
	}
	check.List(t, "counts", slices.Sorted(maps.Values(r.points("messaging.client.sent.messages"))), 1, 1, 1, 7)
	check.Contains(t, encode(r.spans("send _OTHER", 7)[6].Attributes()...), "messaging.destination.name=user.9")

	_, err := otel.New(otel.Config{MaxNames: -1})
	check.Names(t, err, "MaxNames")
}

func TestOnlyThisPackageLinksOpenTelemetryAndOnlyItsAPI(t *testing.T) {
	const module = "github.com/holdfast/holdfast/"
	list, err := exec.CommandContext(t.Context(), "go", "list", "-e", "-f", "{{.ImportPath}} {{.Deps}}", module+"...").Output()
	check.OK(t, err)
	var linking []string
	for line := range strings.Lines(string(list)) {
		name, deps, _ := strings.Cut(line, " ")
		if strings.Contains(deps, "go.opentelemetry.io/") {
			linking = append(linking, name)
		}
		check.Equal(t, "whether "+name+" links the SDK", strings.Contains(deps, "go.opentelemetry.io/otel/sdk"), false)
	}
	check.List(t, "packages that link OpenTelemetry", linking, module+"middleware/otel")
}
