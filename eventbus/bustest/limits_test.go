package bustest_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/transport"
)

// What each broker refuses is compared with the broker itself in internal/testkit/contracts.

var onKafka = bustest.Config{Broker: bustest.Kafka}

func TestAnUnknownBrokerFailsTheTestByName(t *testing.T) {
	check.Contains(t, failure(t, func(t bustest.T) { bustest.New(t, bustest.Config{Broker: "pulsar"}) }), `"pulsar"`, "bustest.Kafka")
}

func TestAFailedTestSaysWhoseLimitsItHad(t *testing.T) {
	check.Contains(t, failure(t, func(t bustest.T) { bustest.New(t, onKafka); t.Fatalf("no") }), "limits of Kafka")
}

func TestWithNoBrokerNothingMoreIsRefusedOrAllowed(t *testing.T) {
	bus := bustest.New(t, bustest.Config{})
	check.OK(t, bus.Publish(t.Context(), &eventbus.Message{
		Topic: strings.Repeat("é", 120), Body: make([]byte, 17<<20), Headers: map[string]string{"CC": "x"}, DeliverAt: time.Now().AddDate(11, 0, 0),
	}))
	_, err := bus.SubscribeRoutes(t.Context(), eventbus.Subscription{Start: transport.Start{Oldest: true}}, asked.Route(func(context.Context, int) error { return nil }))
	check.Is(t, err, eventbus.ErrUnsupported)
}

func TestARefusedEventFailsAloneAndNamesTheBroker(t *testing.T) {
	bus := bustest.New(t, onKafka)
	err := bus.Publish(t.Context(), &eventbus.Message{Topic: "a", Priority: 1}, &eventbus.Message{Topic: "b"}, &eventbus.Message{Topic: "c", Body: make([]byte, 1<<20)})
	errs := transport.Outcomes(err, 3)
	check.Is(t, errs[0], transport.ErrUnsupported)
	check.Names(t, errs[0], "Kafka", "Priority")
	check.OK(t, errs[1])
	check.Is(t, errs[2], transport.ErrPermanent)
	check.Names(t, errs[2], "Kafka", "body")
	check.Equal(t, "events accepted", len(bus.Messages("#")), 1)
}

func TestOnRabbitMQAnEventKeepsItsPriority(t *testing.T) {
	bus := bustest.New(t, bustest.Config{Broker: bustest.RabbitMQ})
	var seen check.Record[uint8]
	_, err := bus.Subscribe(t.Context(), eventbus.Subscription{Group: "g", Topics: []string{"a"}}, func(_ context.Context, m *eventbus.Message) error {
		seen.Add(m.Priority)
		return eventbus.Permanent(errors.New("no"))
	})
	check.OK(t, err)
	check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "a", Priority: 7}))
	bus.Wait()
	seen.Add(bus.DeadLetters("a")[0].Message.Priority)
	for d, err := range bus.Group("g").Dead(t.Context(), eventbus.DeadFilter{}) {
		check.OK(t, err)
		seen.Add(d.Message.Priority)
	}
	check.List(t, "in the handler, in DeadLetters and in the group's list", seen.All(), 7, 7, 7)
}

func TestTheSizeThatCountsIsThePackedOne(t *testing.T) {
	packer, err := payload.New(payload.Config{Compression: payload.Zstd})
	check.OK(t, err)
	bus := bustest.New(t, bustest.Config{Broker: bustest.Kafka, Bus: eventbus.Config{Payload: packer}})
	check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "a", Body: make([]byte, 2<<20)}))
}

func TestARetryBeyondTheBrokersLongestDelayIsDeadLettered(t *testing.T) {
	bus := bustest.New(t, onKafka)
	on(t, bus, eventbus.Subscription{}, func(context.Context, int) error { return eventbus.RetryAfter(errors.New("not yet"), 8*24*time.Hour) })
	ask(t, bus, 1)
	bus.Advance(0)
	check.List(t, "dead letters", bustest.DeadLettered(bus, asked), 1)
}

// A bus gives back what it has held for half of the broker's MaxHold. Wait would skip to that moment again and again.
func TestABrokersLimitsAddNothingToWaitFor(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			bus := bustest.New(t, bustest.Config{Broker: bustest.RabbitMQ})
			var handled atomic.Int32
			s := eventbus.Subscription{Group: "g", Ordered: ordered, Rate: 1, Breaker: &eventbus.Breaker{}}
			on(t, bus, s, func(context.Context, int) error { handled.Add(1); return nil })
			ask(t, bus, upTo(5)...)
			began := time.Now()
			if bus.Wait(); time.Since(began) > time.Minute {
				t.Fatalf("Wait let %v pass for five events", time.Since(began))
			}
			check.OK(t, bus.Group("g").Pause(t.Context()))
			ask(t, bus, 5)
			bus.Wait()
			check.Equal(t, "handled", handled.Load(), 5)
		})
	}
}

func TestOnKafkaOnlyANewGroupGetsThePastThatItAsksFor(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			bus := bustest.New(t, onKafka)
			join := func(group string, start transport.Start) *check.Record[int] {
				var got check.Record[int]
				s := eventbus.Subscription{Group: group, Ephemeral: group == "", Ordered: ordered, Start: start}
				on(t, bus, s, func(_ context.Context, n int) error { got.Add(n); return nil })
				return &got
			}
			early, private := join("early", transport.Start{}), join("", transport.Start{})
			ask(t, bus, 0)
			check.OK(t, done.Publish(t.Context(), bus, 9))
			bus.Advance(time.Hour)
			ask(t, bus, 3)
			all, recent := join("all", transport.Start{Oldest: true}), join("recent", transport.Start{At: time.Now().Add(-time.Minute)})
			again, allPrivate := join("early", transport.Start{Oldest: true}), join("", transport.Start{Oldest: true})
			ask(t, bus, 6)
			bus.Wait()
			sorted := func(ns ...[]int) []int { return slices.Sorted(slices.Values(slices.Concat(ns...))) }
			check.List(t, "from the oldest", sorted(all.All()), 0, 3, 6)
			check.List(t, "from the oldest, privately", sorted(allPrivate.All()), 0, 3, 6)
			check.List(t, "from a minute ago", sorted(recent.All()), 3, 6)
			check.List(t, "in a group that was there", sorted(early.All(), again.All()), 0, 3, 6)
			check.List(t, "in an ephemeral group that was there", sorted(private.All()), 0, 3, 6)
			check.List(t, "published", bustest.Published(bus, asked), 0, 3, 6)
		})
	}
}
