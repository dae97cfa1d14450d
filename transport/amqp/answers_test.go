package amqp

import (
	"errors"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/event"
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
		for mode, what := range map[TopologyMode]string{CheckOnly: "queue", Declare: "binding to exchange"} {
			b := &builder{mode: mode}
			b.step(what, "q", func() error {
				return &amqp091.Error{Code: amqp091.NotFound, Server: true, Reason: "NOT_FOUND - " + reason}
			})
			check.Equal(t, what+": "+reason, errors.Is(classify(b.err), transport.ErrPermanent), permanent)
		}
	}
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
