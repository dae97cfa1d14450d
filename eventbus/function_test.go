package eventbus_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

var (
	said    = eventbus.NewTopic[string]("said")
	shouted = eventbus.NewTopic[string]("shouted")
	shout   = eventbus.NewFunction(said, shouted)
)

func upper(_ context.Context, s string) (string, error) { return strings.ToUpper(s), nil }

func (r *rig) serve(s eventbus.Subscription, h func(context.Context, string) (string, error)) *eventbus.Consumer {
	r.t.Helper()
	s.Group = "g"
	c, err := r.SubscribeRoutes(r.t.Context(), s, shout.Route(r.Bus, h))
	check.OK(r.t, err)
	return c
}

// watch returns a function that gives the events published so far on topic.
func (r *rig) watch(topic string) func() []*eventbus.Message {
	var seen check.Record[*eventbus.Message]
	r.subscribe(eventbus.Subscription{Group: "watch-" + topic, Topics: []string{topic}}, func(_ context.Context, m *eventbus.Message) error {
		seen.Add(m)
		return nil
	})
	return func() []*eventbus.Message { synctest.Wait(); return seen.All() }
}

func TestAFunctionPublishesItsResultUnlessItIsAsked(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.serve(eventbus.Subscription{}, upper)
		outputs := r.watch("shouted")
		got, err := shout.Request(t.Context(), r.Bus, "asked")
		check.OK(t, err)
		check.Equal(t, "reply", got, "ASKED")

		input := &eventbus.Message{ID: "in", Topic: "said", Body: []byte(`"told"`)}
		check.OK(t, r.Publish(t.Context(), input, input))
		out := outputs()
		check.Equal(t, "outputs", len(out), 2)
		check.Equal(t, "body", string(out[0].Body), `"TOLD"`)
		check.Equal(t, "the ID of a duplicate's output", out[1].ID, out[0].ID)
	})
}

func TestAFunctionsInputIsAcknowledgedOnlyAfterItsOutputIsConfirmed(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.serve(eventbus.Subscription{}, upper)
		r.broker.blocked.Store(true)
		check.OK(t, said.Publish(t.Context(), r.broker.Peer(), "a"))
		pass(time.Minute)
		r.wantSettled(settled{})
		r.broker.blocked.Store(false)
		pass(time.Minute)
		r.wantSettled(settled{handled: 1})
	})
}

func TestAProducerPublishesOnlyItsSuccesses(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		outputs := r.watch("shouted")
		got, err := eventbus.Producer(r, shouted, upper)(t.Context(), "a")
		check.OK(t, err)
		check.Equal(t, "result", got, "A")
		_, err = eventbus.Producer(r, shouted, func(context.Context, int) (string, error) { return "", errBoom })(t.Context(), 1)
		check.Is(t, err, errBoom)
		check.Equal(t, "outputs", len(outputs()), 1)
	})
}

func TestEveryFailureOfARequestComesBackAndIsNotRetried(t *testing.T) {
	deny := func(next eventbus.Handler) eventbus.Handler {
		return func(ctx context.Context, m *eventbus.Message) error {
			if string(m.Body) == `"deny"` {
				return errors.New("denied")
			}
			return next(ctx, m)
		}
	}
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.serve(eventbus.Subscription{Middleware: []middleware.Handle{deny}}, func(_ context.Context, s string) (string, error) {
			if s == "panic" {
				panic("secret")
			}
			return "", errBoom
		})
		for body, want := range map[string]string{`"a"`: "boom", `"deny"`: "denied", `"panic"`: "it panicked", `{`: "decode said"} {
			_, err := r.Request(t.Context(), &eventbus.Message{Topic: "said", Body: []byte(body)})
			if remote, ok := errors.AsType[*eventbus.RemoteError](err); !ok || !strings.HasPrefix(remote.Text, want) || strings.Contains(remote.Text, "secret") {
				t.Errorf("%s: got %v, want %q", body, err, want)
			}
		}
		pass(time.Hour)
		r.wantSettled(settled{handled: 4})
	})
}

func TestARequestWhoseCallerGaveUpIsNotHandledOrKept(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		check.OK(t, r.serve(eventbus.Subscription{}, upper).Stop(t.Context()))
		began := time.Now()
		_, err := shout.Request(t.Context(), r.Bus, "a")
		check.Is(t, err, context.DeadlineExceeded)
		check.Equal(t, "the default timeout", time.Since(began), 30*time.Second)

		r.serve(eventbus.Subscription{}, func(context.Context, string) (string, error) { t.Error("it was handled"); return "", nil })
		r.wantSettled(settled{handled: 1})
		check.Equal(t, "skipped", r.Stats().Skipped, 1)
	})
}

func TestARequestIsNeverHeldOrSentLate(t *testing.T) {
	slow := func(next eventbus.Publisher) eventbus.Publisher {
		return transport.PublisherFunc(func(ctx context.Context, msgs ...*eventbus.Message) error {
			time.Sleep(time.Second)
			return next.Publish(ctx, msgs...)
		})
	}
	run(t, eventbus.Config{PublishMiddleware: []middleware.Publish{slow}, Buffer: buffer.Config{Async: true}}, func(t *testing.T, r *rig) {
		_, err := shout.Request(t.Context(), r.Bus, "nobody listens")
		check.Names(t, err, `no group is subscribed to "said"`)

		requests := r.watch("said")
		ctx, giveUp := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, giveUp)
		_, err = shout.Request(ctx, r.Bus, "given up")
		check.Is(t, err, context.Canceled, transport.ErrNotSent)

		r.broker.blocked.Store(true)
		_, err = shout.Request(t.Context(), r.Bus, "blocked")
		check.Is(t, err, eventbus.ErrUnavailable)
		r.broker.blocked.Store(false)
		pass(time.Minute)
		check.Equal(t, "requests sent", len(requests()), 0)
	})
}

func TestClosingTheBusEndsItsRequests(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.watch("said")
		result := start(func() error { _, err := shout.Request(t.Context(), r.Bus, "a"); return err })
		check.OK(t, r.Close(t.Context()))
		check.Is(t, result(), eventbus.ErrClosed)
	})
}

func TestCorrelationAndCausationPassThroughHandlersAndRequests(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{Group: "first", Topics: []string{"first"}}, func(ctx context.Context, _ *eventbus.Message) error {
			return r.Publish(ctx, &eventbus.Message{ID: "2", Topic: "second"})
		})
		r.subscribe(eventbus.Subscription{Group: "second", Topics: []string{"second"}}, func(ctx context.Context, _ *eventbus.Message) error {
			_, err := r.Request(ctx, &eventbus.Message{ID: "3", Topic: "said", Body: []byte(`""`)})
			return err
		})
		r.serve(eventbus.Subscription{}, func(ctx context.Context, _ string) (string, error) {
			return "", r.Publish(ctx, &eventbus.Message{Topic: "last"}, &eventbus.Message{Topic: "last", CorrelationID: "own"})
		})
		second, last := r.watch("second"), r.watch("last")
		check.OK(t, r.Publish(t.Context(), &eventbus.Message{ID: "1", Topic: "first"}))
		var got []string
		for _, m := range append(second(), last()...) {
			got = append(got, m.CorrelationID+" "+m.CausationID)
		}
		check.List(t, "correlation and causation", got, "1 1", "1 3", "own 3")
	})
}

func TestADelayedEventComesOnTimeWithItsLifetimeAhead(t *testing.T) {
	run(t, eventbus.Config{Lifetime: time.Minute}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{}, succeed)
		check.OK(t, said.PublishAfter(t.Context(), r, "a", time.Hour))
		check.OK(t, shouted.PublishAt(t.Context(), r, "b", time.Now().Add(time.Second)))
		pass(2 * time.Hour)
		check.List(t, "attempts", m.attempts(), attempt{"shouted", 1, time.Second}, attempt{"said", 1, time.Hour})
	})
}

func TestAnUnmatchedEventIsDiscardedOnRequest(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		check.OK(t, r.subscribe(eventbus.Subscription{Topics: []string{"old"}}, succeed).Stop(t.Context()))
		m := r.subscribe(eventbus.Subscription{Topics: []string{"new"}, DiscardUnmatched: true}, succeed)
		r.publish("old", "new")
		check.List(t, "handled", m.topics(), "new")
		check.Equal(t, "skipped", r.Stats().Skipped, 1)
		r.wantSettled(settled{handled: 2})
	})
}
