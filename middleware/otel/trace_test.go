package otel_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/otel"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

func TestATraceContinuesThroughAnOutageRetriesAReplayAndAFollowUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, otel.Config{})
		bus := r.bus(eventbus.Config{})
		r.handle(bus, func(ctx context.Context, m *eventbus.Message) error {
			switch {
			case m.Topic == "paid":
				return nil
			case eventbus.DeliveryFrom(ctx).DeadAt.IsZero():
				return errors.New("declined")
			}
			return bus.Publish(ctx, &eventbus.Message{Topic: "paid"})
		})
		ctx, request := r.request()
		r.broker.SetDown(true)
		check.OK(t, bus.Publish(ctx, &eventbus.Message{ID: "e1", Topic: "placed", Key: "4\xff"}))
		r.broker.SetDown(false)
		time.Sleep(time.Hour)
		_, err := bus.Group("g").Replay(t.Context(), eventbus.DeadFilter{All: true})
		check.OK(t, err)
		synctest.Wait()

		sent, attempts := r.span("send placed"), r.spans("process placed", 5)
		r.wantChild(sent, request)
		check.Equal(t, "kind", sent.SpanKind(), trace.SpanKindProducer)
		check.Contains(t, encode(sent.Attributes()...), "messaging.system=memory", "messaging.operation.type=send",
			"messaging.destination.name=placed", "messaging.message.id=e1", "holdfast.key=4\uFFFD")
		for i, want := range []string{"retry", "retry", "retry", "dead_letter", "ack"} {
			s := attempts[i]
			r.wantChild(s, sent.SpanContext())
			check.Equal(t, "link", s.Links()[0].SpanContext.SpanID(), sent.SpanContext().SpanID())
			check.Equal(t, "kind", s.SpanKind(), trace.SpanKindConsumer)
			check.Equal(t, "whether it failed", s.Status() == sdktrace.Status{Code: codes.Error, Description: "declined"}, i < 4)
			check.Contains(t, encode(s.Attributes()...), "messaging.consumer.group.name=g", "holdfast.outcome="+want,
				fmt.Sprint("holdfast.attempt=", i%4+1), fmt.Sprint("holdfast.replayed=", i == 4))
		}
		r.wantChild(r.span("send paid"), attempts[4].SpanContext())
		r.wantChild(r.span("process paid"), r.span("send paid").SpanContext())
	})
}

func TestATraceOutlivesARestartInTheDiskBuffer(t *testing.T) {
	path := filepath.Join(t.TempDir(), "spool")
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, otel.Config{})
		r.handle(r.bus(eventbus.Config{}), nil)
		start := func() *eventbus.Bus {
			store, err := disk.Open(path)
			check.OK(t, err)
			return r.bus(eventbus.Config{Buffer: buffer.Config{Store: store}})
		}
		first := start()
		r.broker.SetDown(true)
		check.OK(t, first.Publish(t.Context(), &eventbus.Message{Topic: "t"}))
		check.OK(t, first.Close(t.Context()))
		r.broker.SetDown(false)
		check.OK(t, start().Flush(t.Context()))
		synctest.Wait()
		r.wantChild(r.span("process t"), r.span("send t").SpanContext())
	})
}

func TestEachEventOfABatchHasItsOwnContextAndOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, otel.Config{})
		bus := r.bus(eventbus.Config{})
		r.handle(bus, nil)
		ctx, request := r.request()
		check.Is(t, bus.Publish(ctx, &eventbus.Message{Topic: "a"}, &eventbus.Message{Topic: "bad", Version: -1},
			&eventbus.Message{Topic: "b", Headers: map[string]string{"traceparent": foreignParent}}), eventbus.ErrPermanent)
		synctest.Wait()

		batch, created := r.span("send"), r.span("create a")
		r.wantChild(batch, request)
		r.wantChild(created, request)
		r.wantChild(r.span("process a"), created.SpanContext())
		r.spans("create b", 0)
		check.Equal(t, "kind", batch.SpanKind(), trace.SpanKindClient)
		check.Contains(t, encode(batch.Attributes()...), "messaging.batch.message_count=3", "error.type=refused")
		check.Equal(t, "the first link", batch.Links()[0].SpanContext.SpanID(), created.SpanContext().SpanID())
		check.Equal(t, "the last link", batch.Links()[1].SpanContext.TraceID().String(), foreignTrace)
		check.Equal(t, "the good event", created.Status().Code, codes.Unset)
		check.Equal(t, "the bad event", r.span("create bad").Status().Code, codes.Error)
	})
}

func TestACarriedContextIsContinuedAndLeftAsItIs(t *testing.T) {
	for _, headers := range []map[string]string{
		{"traceparent": foreignParent, "tracestate": "a=1"},
		{"Traceparent": foreignParent, "TraceState": "a=1"},
		{"TRACEPARENT": " " + foreignParent + "\r\n", "TRACESTATE": "a=1"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, otel.Config{})
			bus := r.bus(eventbus.Config{})
			r.handle(bus, nil)
			m := &eventbus.Message{Topic: "t", Headers: headers}
			check.OK(t, r.broker.Publish(t.Context(), m)) // as a plain client
			ctx, request := r.request()
			check.OK(t, bus.Publish(ctx, m)) // as a resend
			synctest.Wait()
			for i, s := range r.spans("process t", 2) {
				check.Equal(t, "the trace", s.SpanContext().TraceID().String(), foreignTrace)
				check.Equal(t, "its state", s.SpanContext().TraceState().String(), "a=1")
				check.Equal(t, "whether the headers are the same", maps.Equal(r.got.All()[i].Headers, headers), true)
			}
			r.wantChild(r.span("send t"), request)
			check.Equal(t, "the link", r.span("send t").Links()[0].SpanContext.TraceID().String(), foreignTrace)
		})
	}
}

func TestTracingNeitherChangesTheCallersEventNorMakesItInvalid(t *testing.T) {
	many := map[string]string{}
	for i := range 256 {
		many[fmt.Sprint("h", i)] = ""
	}
	for name, c := range map[string]struct {
		headers map[string]string
		added   int
		traced  bool
	}{
		"none":                {nil, 2, true},
		"a broken context":    {map[string]string{"TraceParent": "junk"}, 1, true},
		"no room for baggage": {map[string]string{"h": strings.Repeat("x", 64<<10-70)}, 1, true},
		"the most bytes":      {map[string]string{"h": strings.Repeat("x", 64<<10-1)}, 0, false},
		"the most headers":    {many, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, otel.Config{Propagator: propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})})
			bag, err := baggage.Parse("tenant=acme")
			check.OK(t, err)
			var sent *transport.Message
			p := r.Watch(middleware.Watched{}).Publish(transport.PublisherFunc(func(_ context.Context, msgs ...*transport.Message) error {
				sent = msgs[0]
				return sent.Validate()
			}))
			m := &transport.Message{Topic: "t", Headers: maps.Clone(c.headers)}
			msgs := []*transport.Message{m}
			check.OK(t, p.Publish(baggage.ContextWithBaggage(t.Context(), bag), msgs...))
			check.Equal(t, "whether the caller's is as it was", msgs[0] == m && maps.Equal(m.Headers, c.headers), true)
			check.Equal(t, "headers added", len(sent.Headers)-len(c.headers), c.added)
			check.Equal(t, "whether it is traced", sent.Headers["traceparent"] != "", c.traced)
			check.Is(t, p.Publish(t.Context(), nil, m), transport.ErrPermanent)
			check.OK(t, p.Publish(t.Context()))
		})
	}
}

func TestAPlantedPasswordReachesNoSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const quoted = "hunter2 tok-9f3a ada@example.com"
		planted := func(topic string) *eventbus.Message {
			return &eventbus.Message{
				Topic: topic, Body: []byte(`{"newPassword":"hunter2","email":"ada@example.com"}`), Headers: map[string]string{"X-Token": "tok-9f3a"},
			}
		}
		policy, refusal := redact.Policy{Fields: []string{"email"}}, errors.New("rejected "+quoted)
		r := newRig(t, otel.Config{})
		bus := r.bus(eventbus.Config{Redact: policy})
		r.handle(bus, func(_ context.Context, m *eventbus.Message) error {
			if m.Topic == "panics" {
				panic(refusal)
			}
			m.Body, m.Headers = nil, nil
			return eventbus.Permanent(refusal)
		})
		check.OK(t, bus.Publish(t.Context(), planted("fails"), planted("panics")))
		synctest.Wait()

		hooks := r.Watch(middleware.Watched{Redact: policy})
		refuses := transport.PublisherFunc(func(context.Context, ...*transport.Message) error { return refusal })
		for _, p := range []transport.Publisher{hooks.Publish(refuses), r.Outbox(refuses)} {
			check.Is(t, p.Publish(t.Context(), planted("one")), refusal)
			check.Is(t, p.Publish(t.Context(), &eventbus.Message{Topic: "two"}, planted("two")), refusal)
		}
		prefix := &eventbus.Message{Topic: "both", Body: []byte(`{"pin":"hunt"}`)}
		check.Is(t, hooks.Publish(refuses).Publish(t.Context(), prefix, planted("both")), refusal)
		check.Equal(t, "an error with two events' secrets", r.span("send both").Status().Description, redact.Withheld)
		hooks.Drop(buffer.Drop{Message: planted("t"), Reason: buffer.Refused, Err: refusal})
		func() {
			defer func() { check.Equal(t, "the panic", recover(), any(refusal)) }()
			_ = hooks.Handle(func(context.Context, *transport.Message) error { panic(refusal) })(t.Context(), planted("bare"))
		}()

		r.span("process bare")
		for _, name := range []string{"process fails", "process panics", "send one", "send two", "drop t"} {
			check.Contains(t, r.span(name).Status().Description, "rejected [redacted] [redacted] [redacted]")
		}
		check.Contains(t, encode(r.span("process panics").Attributes()...), "error.type=panic")
		for _, s := range tracetest.SpanStubsFromReadOnlySpans(r.ended.Ended()) {
			for secret := range strings.FieldsSeq(quoted) {
				check.Equal(t, "whether "+s.Name+" has "+secret, strings.Contains(fmt.Sprintf("%+v", s), secret), false)
			}
		}
	})
}

func TestTheGlobalProviderServesEvenIfItIsSetLater(t *testing.T) {
	telemetry, err := otel.New(otel.Config{})
	check.OK(t, err)
	provider := sdktrace.NewTracerProvider()
	global.SetTracerProvider(provider)
	var sent *transport.Message
	p := telemetry.Watch(middleware.Watched{}).Publish(transport.PublisherFunc(func(_ context.Context, msgs ...*transport.Message) error {
		sent = msgs[0]
		return nil
	}))
	check.OK(t, p.Publish(t.Context(), &transport.Message{Topic: "t"}))
	check.Equal(t, "the length of traceparent", len(sent.Headers["traceparent"]), len(foreignParent))
}
