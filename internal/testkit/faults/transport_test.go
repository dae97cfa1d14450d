//go:build unix

package faults

import (
	"context"

	"github.com/holdfast/holdfast/transport"
)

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
