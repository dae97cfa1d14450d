// Package limits says what each broker refuses when it and its transport have their default settings. It links no
// client, so that bustest can refuse the same.
//
// The transports take their numbers and their spelling of names from here. A test in internal/testkit/contracts holds
// the rest equal to them, on real brokers.
package limits

import (
	"fmt"

	"github.com/holdfast/holdfast/transport"
)

// namespace is the default one, which takes up room in a broker's names.
const namespace = "holdfast"

// Broker is the limits of one broker. Its functions are given valid values, and their errors have the classes of the
// transport's.
type Broker struct {
	Name string

	// Can has the transport's plain values. Its Check also refuses what the transport leaves to the broker.
	Can transport.Capabilities

	// CheckSubscription refuses what no state of the broker would allow.
	CheckSubscription func(transport.Subscription) error

	// CheckReply is Can.Check for a reply. It is nil if the broker has no request/reply.
	CheckReply func(*transport.Message) error

	// InboxPrefix begins each reply address.
	InboxPrefix string
}

// Of returns the broker that has a [transport.Capabilities.System], or nil.
func Of(system string) *Broker {
	for _, b := range []Broker{rabbitMQ, nats, kafka} {
		if b.Can.System == system {
			return &b
		}
	}
	return nil
}

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", transport.ErrPermanent, fmt.Sprintf(format, args...))
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: %s", transport.ErrUnsupported, fmt.Sprintf(format, args...))
}

// checkSize refuses a part of an event that is over a broker's limit.
func checkSize(broker, what string, size, limit int) error {
	if size > limit {
		return refuse("%s takes %d bytes for %s, and this event has %d; send less, or give the bus a Payload with a Store", broker, limit, what, size)
	}
	return nil
}

// checkName refuses a name that is over a broker's limit, as the broker would spell it.
func checkName(broker, kind, name string, size, limit int) error {
	if size > limit {
		return refuse("%s %q needs a name of %d bytes on %s, where the limit is %d; shorten it", kind, name, size, broker, limit)
	}
	return nil
}
