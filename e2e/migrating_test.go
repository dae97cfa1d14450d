package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

const (
	eventsPerStep = 12

	// mostRepeats allows for one event of each partition that a client had not yet acknowledged when it stopped.
	mostRepeats = kafkaPartitions
)

// This follows docs/recipes/migrate-from-another-client.md. The service billing moves and then goes back, while audit stays on the other client.
func TestAServiceMovesAndGoesBackWithNoEventLost(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) system{
		"Watermill/RabbitMQ": watermillPubSub, "Watermill/Kafka": watermillKafka, "Watermill/NATS": watermillNATS,
		"Plain/RabbitMQ": plainRabbitMQ, "Plain/Kafka": plainKafka, "Plain/NATS": plainNATS,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, billing := start(t), unique("billing")
			var before, moved, back, audited check.Record[letter]
			s.consume(unique("audit"), &audited)
			stop := s.consume(billing, &before)
			first := s.sendStep(t, "before")
			awaitLetters(t, "the old deploy", &before, first)

			subscription := s.subscription(billing)
			if s.adapt != nil {
				s.adapt(&subscription)
			}
			stop()
			meanwhile := s.sendStep(t, "meanwhile")

			bus := s.newBus(t, billing)
			subscribe(t, bus, subscription, s.orders().Route(func(ctx context.Context, o order) error {
				m := eventbus.DeliveryFrom(ctx).Message
				l := newLetter(t, m.ID, o)
				l.tenant = m.Headers["tenant"]
				moved.Add(l)
				return nil
			}))
			after := s.sendStep(t, "after")
			var own []letter
			for range eventsPerStep {
				own = append(own, newLetter(t, publish(t, bus, s.orders(), tea, map[string]string{"tenant": "acme"}), tea))
			}
			second := slices.Concat(meanwhile, after, own)
			awaitLetters(t, "the new deploy", &moved, second)
			check.OK(t, bus.Close(bounded(t)))
			checkResumed(t, "the new deploy", moved.All(), second)
			check.Equal(t, "the number of dead letters", bus.Stats().DeadLettered, 0)

			last := s.sendStep(t, "back")
			s.consume(billing, &back)
			awaitLetters(t, "the old deploy, once it is back,", &back, last)
			if s.startsOver {
				awaitLetters(t, "the old deploy, once it is back,", &back, slices.Concat(first, second))
			} else {
				checkResumed(t, "the old deploy, once it was back,", back.All(), last)
			}
			awaitLetters(t, "the service that stayed", &audited, slices.Concat(first, second, last))
		})
	}
}

func (s system) sendStep(t *testing.T, step string) (sent []letter) {
	t.Helper()
	for i := range eventsPerStep {
		l := newLetter(t, fmt.Sprint(step, "-", i), order{ID: fmt.Sprint("o-", i), Item: step})
		s.send(l)
		sent = append(sent, l)
	}
	return sent
}

func checkResumed(t *testing.T, who string, got, fresh []letter) {
	t.Helper()
	if repeats := len(got) - len(fresh); repeats > mostRepeats {
		t.Errorf("%s handled %d events again, so it did not begin where the other had stopped", who, repeats)
	}
}

// awaitLetters waits until got has each of want by its ID, and checks the rest of it.
func awaitLetters(t *testing.T, who string, got *check.Record[letter], want []letter) {
	t.Helper()
	for _, l := range want {
		var i int
		check.Eventually(t, who+" gets the event "+l.id, func() bool {
			i = slices.IndexFunc(got.All(), func(other letter) bool { return other.id == l.id })
			return i >= 0
		})
		check.Same(t, "the event", got.All()[i], l)
	}
}
