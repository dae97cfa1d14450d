package amqp

import (
	"errors"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// The texts are those of RabbitMQ's rabbit_amqqueue, most of which only a damaged cluster sends.
func TestAQueueThatIsOutOfServiceIsNotTakenForMissing(t *testing.T) {
	for reason, permanent := range map[string]bool{
		"no queue 'q' in vhost '/'":    true,
		"no exchange 'e' in vhost '/'": true,
		"home node 'rabbit@b' of durable queue 'q' in vhost '/' is down or inaccessible": false,
		"queue 'no queue' in vhost '/' process is stopped by supervisor":                 false,
		"failed to perform operation on queue 'q' in vhost '/' due to timeout":           false,
	} {
		for _, s := range []step{object{queueObject, "q"}.check(), {object: object{bindingObject, "e"}}} {
			err := s.explain(&amqp091.Error{Code: amqp091.NotFound, Server: true, Reason: "NOT_FOUND - " + reason})
			check.Equal(t, s.String()+": "+reason, errors.Is(err, transport.ErrPermanent), permanent)
		}
	}
}

// This is how the channel of RabbitMQ 4.2.6 and 4.3.0 answers an account with no configure right.
func TestAnAccountThatMayNotCheckTakesObjectsToExist(t *testing.T) {
	s := &session{t: &Transport{}}
	var notices, sent []string
	s.t.Observe(transport.Observer{Notice: func(text string) { notices = append(notices, text) }})
	steps := (&Config{Topology: Declare}).steps(func(b *builder) {
		for _, name := range []string{"theirs", "others"} {
			Exchange{Name: name, Existing: true}.declare(b)
			b.bindQueue("q", Binding{Exchange: name})
		}
	})
	check.OK(t, s.walk(steps, func(some []step) error {
		for _, st := range some {
			if st.passive {
				return &amqp091.Error{Code: amqp091.AccessRefused, Server: true, Reason: "ACCESS_REFUSED - configure access to exchange refused"}
			}
			sent = append(sent, st.String())
		}
		return nil
	}))
	check.List(t, "sent", sent, `binding to exchange "theirs"`, `binding to exchange "others"`)
	check.Equal(t, "notices", len(notices), 1)
}

func TestABrokersTimestampDoesNotReplaceAnEventsTime(t *testing.T) {
	m := event.Stamp(&transport.Message{Topic: "n"})
	p, later := encode(m, amqp091.Table{}), m.Time.Add(time.Minute).Truncate(time.Second)
	d := &amqp091.Delivery{MessageId: p.MessageId, Headers: p.Headers, Timestamp: later}
	check.Equal(t, "a publisher's own timestamp counts", decode(d, "n").Time.Equal(later), true)
	d.Headers["timestamp_in_ms"] = later.UnixMilli() + 7
	check.Equal(t, "the broker's does not", decode(d, "n").Time.Equal(m.Time), true)
	d.MessageId = "plain"
	check.Equal(t, "unless there is no other", decode(d, "n").Time.Equal(later), true)
}
