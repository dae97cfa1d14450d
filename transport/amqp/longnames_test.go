package amqp_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// wide returns a name of n bytes that is not ASCII.
func wide(n int) string { return strings.Repeat("é", n/2) + strings.Repeat("e", n%2) }

func TestALongGroupThatIsNotASCIIKeepsItsConnection(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		bytes            int // of the namespace and the group
		ordered, pausing bool
	}{
		"the longest that can pause": {bytes: 207, pausing: true},
		"one byte more":              {bytes: 208},
		"the longest":                {bytes: 229},
		"the longest, ordered":       {bytes: 229, ordered: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			sub := eventbus.Subscription{Group: wide(c.bytes - len(r.cfg.Namespace)), Topics: []string{"n"}, Retry: oneQuickRetry, Ordered: c.ordered}
			bus := r.bus(eventbus.Config{})
			for range 2 {
				_, err := bus.Subscribe(r.ctx(), sub, func(context.Context, *transport.Message) error { return errors.New("no") })
				r.must(err)
			}
			r.send(bus, "a")
			r.eventually("it is retried and dead-lettered", func() bool { return bus.Stats().DeadLettered == 1 })

			check.Equal(t, "connections", r.proxy.Accepted(), 2)
			group, old := bus.Group(sub.Group), strings.HasPrefix(r.node.Version(), "3.")
			if err := group.Pause(r.ctx()); c.pausing || old {
				r.must(err)
			} else {
				check.Equal(t, "whether Pause is refused for good", errors.Is(err, transport.ErrPermanent), true)
				r.refused(err, "shorten the name")
			}
			_, statusErr := group.Status(r.ctx())
			_, describeErr := group.Describe(r.ctx())
			for _, err := range []error{statusErr, describeErr} {
				if err != nil && (old || !errors.Is(err, transport.ErrPermanent)) {
					t.Errorf("a look at the group gives %v", err)
				}
			}
			check.Equal(t, "connections after the looks", r.proxy.Accepted() <= 3, true) // Describe may count partitions on one of its own
			replayed, err := group.Replay(r.ctx(), eventbus.DeadFilter{All: true})
			r.must(err)
			check.Equal(t, "replayed", replayed, 1)
		})
	}
}

func TestAChangeThatCouldNotBeRepeatedIsRefusedBeforeItBegins(t *testing.T) {
	r := shared(t)
	sub := transport.Subscription{Group: wide(206 - len(r.cfg.Namespace)), Topics: []string{"n"}, Prefetch: 5}
	tr := r.open()
	r.visited(tr, sub)
	err := tr.Capabilities().Registry.Change(r.ctx(), transport.GroupChange{Group: sub.Group, Ordered: true, Partitions: 12})
	if strings.HasPrefix(r.node.Version(), "3.") {
		r.must(err)
		return
	}
	r.refused(err, "shorten the name")
	r.visited(tr, sub)
}

func TestAnExistingQueueWithALongNameIsRefusedOnlyIfItIsMissing(t *testing.T) {
	r := shared(t)
	name := r.name(wide(240))
	r.cfg.Queues = map[string]amqp.Queue{"g": {Name: name, Existing: true}}
	bus, sub := r.bus(eventbus.Config{}), eventbus.Subscription{Group: "g", Topics: []string{"n"}}
	if _, err := bus.Subscribe(r.ctx(), sub, succeed); !errors.Is(err, transport.ErrPermanent) {
		t.Fatalf("got %v, want ErrPermanent", err)
	}
	_, err := r.channel().QueueDeclare(name, true, false, false, false, nil)
	r.must(err)
	_, err = bus.Subscribe(r.ctx(), sub, succeed)
	r.must(err)
	r.send(bus, "a")
	r.eventually("it is handled", func() bool { return bus.Stats().Handled == 1 })
}
