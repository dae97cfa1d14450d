package e2e

import (
	"context"
	"encoding/json"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

// system is one topic as another Go client has set it up, with what docs/recipes/migrate-from-another-client.md says to do about it.
type system struct {
	topic    string
	idHeader string // where the other client keeps an event's ID

	// send publishes with the other client.
	send func(letter)

	// consume runs a service on the other client, until stop or the end of the test. The service gets all that is sent
	// after consume returns.
	consume func(service string, got *check.Record[letter]) (stop func())

	// transport returns one on which the group named for a service has that service's place.
	transport func(service string) eventbus.Transport

	// adapt, if set, changes the subscription of a service that is about to move.
	adapt func(*eventbus.Subscription)

	// startsOver says that the other client's service reads the whole topic again after a restart.
	startsOver bool
}

// letter is a message as the other client has it.
type letter struct {
	id, tenant string // both are headers
	body       []byte
}

func newLetter(t *testing.T, id string, o order) letter {
	t.Helper()
	body, err := json.Marshal(o)
	check.OK(t, err)
	return letter{id: id, tenant: "acme", body: body}
}

func (s system) orders() eventbus.Topic[order] { return eventbus.NewTopic[order](s.topic) }

func (s system) subscription(service string) eventbus.Subscription {
	return eventbus.Subscription{Group: service, Foreign: &eventbus.Foreign{ID: eventbus.FromHeader(s.idHeader)}}
}

// newBus returns a service's bus, whose events have their ID where the other client looks for it.
func (s system) newBus(t *testing.T, service string) *eventbus.Bus {
	t.Helper()
	return newBus(t, s.transport(service), func(next eventbus.Publisher) eventbus.Publisher {
		return eventbus.PublisherFunc(func(ctx context.Context, msgs ...*eventbus.Message) error {
			for _, m := range msgs {
				m.Headers[s.idHeader] = m.ID
			}
			return next.Publish(ctx, msgs...)
		})
	})
}

// stopping returns stop as a function that runs once, at the end of the test if not before.
func stopping(t *testing.T, stop func()) func() {
	stop = sync.OnceFunc(stop)
	t.Cleanup(stop)
	return stop
}
