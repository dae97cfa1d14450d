//go:build unix

package faults

import (
	"context"
	"strings"
	"time"

	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/nats"
)

// newTransport returns a transport with short timeouts, so that a fault is noticed in seconds. The
// session timeout is for Kafka, and 0 leaves the default.
func newTransport(urls []string, namespace string, session time.Duration) (transport.Transport, error) {
	const connect = 2 * time.Second
	switch scheme, _, _ := strings.Cut(urls[0], ":"); scheme {
	case "amqp":
		return amqp.New(amqp.Config{URLs: urls, Namespace: namespace, ConnectTimeout: connect, Heartbeat: 2 * time.Second})
	case "nats":
		return nats.New(nats.Config{URLs: urls, Namespace: namespace, ConnectTimeout: connect, Heartbeat: time.Second, AckTimeout: 3 * time.Second})
	default:
		return kafka.New(kafka.Config{URLs: urls, Namespace: namespace, ConnectTimeout: connect, SessionTimeout: session})
	}
}

// unconfirmed is a transport with confirms turned off: it sends every event once and in order, but
// reports success without waiting for the broker. The ledger must catch it.
type unconfirmed struct {
	transport.Transport
	outgoing chan []*transport.Message
}

func withoutConfirms(t transport.Transport) transport.Transport {
	u := unconfirmed{t, make(chan []*transport.Message, 10_000)}
	go func() {
		for msgs := range u.outgoing {
			_ = t.Publish(context.Background(), msgs...)
		}
	}()
	return u
}

func (u unconfirmed) Publish(_ context.Context, msgs ...*transport.Message) error {
	copies := make([]*transport.Message, len(msgs))
	for i, m := range msgs {
		copies[i] = m.Clone()
	}
	u.outgoing <- copies
	return nil
}
