package amqp_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func TestANameFindsItsHandlerThroughRetriesAndStaysOnItsDeadLetter(t *testing.T) {
	t.Parallel()
	for from, named := range map[amqp.NameSource]func(name string) (string, amqp091.Publishing){
		amqp.RoutingKey:   func(name string) (string, amqp091.Publishing) { return name, amqp091.Publishing{Type: "decoy"} },
		amqp.TypeProperty: func(name string) (string, amqp091.Publishing) { return "decoy", amqp091.Publishing{Type: name} },
		amqp.Header("x-event"): func(name string) (string, amqp091.Publishing) {
			return "decoy", amqp091.Publishing{Type: "decoy", Headers: amqp091.Table{"x-event": []byte(name)}}
		},
	} {
		t.Run(string(from), func(t *testing.T) {
			r := shared(t)
			r.cfg.Exchanges = []amqp.Exchange{{Name: r.name("x"), Kind: amqp.Fanout, Topics: []string{"#"}, NameFrom: from}}
			bus := r.bus(eventbus.Config{})
			var runs check.Record[string]
			failing := func(topic string, failures int) eventbus.Route {
				return eventbus.Route{Topic: topic, Handler: func(ctx context.Context, _ *transport.Message) error {
					attempt := eventbus.DeliveryFrom(ctx).Attempt
					if runs.Add(fmt.Sprint(topic, " ", attempt)); attempt <= failures {
						return errors.New("no")
					}
					return nil
				}}
			}
			_, err := bus.SubscribeRoutes(r.ctx(), eventbus.Subscription{Group: "g", Retry: oneQuickRetry}, failing("user:created", 1), failing("PROCESS_EMAIL", 2))
			r.must(err)
			for _, name := range []string{"user:created", "PROCESS_EMAIL"} {
				key, p := named(name)
				r.plainPublish(r.name("x"), key, p)
			}
			r.eventually("both are settled", func() bool { s := bus.Stats(); return s.Handled == 1 && s.DeadLettered == 1 })
			check.List(t, "runs", slices.Sorted(slices.Values(runs.All())), "PROCESS_EMAIL 1", "PROCESS_EMAIL 2", "user:created 1", "user:created 2")
			check.Equal(t, "the dead letter's topic", r.deadLetters("g")[0].Message.Topic, "PROCESS_EMAIL")
		})
	}
}

func TestAnEventWithNoHandlerIsDeadLetteredOrDiscarded(t *testing.T) {
	r := shared(t)
	r.cfg.Exchanges = []amqp.Exchange{{Name: r.name("x"), Kind: amqp.Fanout, Topics: []string{"#"}, NameFrom: amqp.Header("event")}}
	keeping, discarding := r.bus(eventbus.Config{}), r.bus(eventbus.Config{})
	_, err := keeping.Subscribe(r.ctx(), eventbus.Subscription{Group: "keep", Topics: []string{"known"}, UnmatchedWait: time.Millisecond}, succeed)
	r.must(err)
	_, err = discarding.Subscribe(r.ctx(), eventbus.Subscription{Group: "discard", Topics: []string{"known"}, DiscardUnmatched: true}, succeed)
	r.must(err)
	r.emit(keeping, "unknown", "known")
	r.plainPublish(r.name("x"), "", amqp091.Publishing{}) // no name at all

	r.eventually("all are settled", func() bool {
		return keeping.Stats().DeadLettered == 2 && keeping.Stats().Handled == 1 && discarding.Stats().Handled == 3
	})
	dead := r.deadLetters("keep")
	check.Contains(t, dead[0].Cause+dead[1].Cause, `no handler for topic "unknown"`, `no handler for topic ""`)
	check.Equal(t, "attempts", dead[0].Attempts, 1)
	check.Equal(t, "skipped", discarding.Stats().Skipped, 2)
	check.Equal(t, "dead letters of the discarding group", r.depth(r.name("dead.discard")), 0)
}
