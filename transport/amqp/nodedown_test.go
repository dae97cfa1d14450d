package amqp_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func TestEventsAreHeldWhileTheirClassicQueuesNodeIsDown(t *testing.T) {
	t.Parallel()
	nodes := rabbittest.StartCluster(t, rabbittest.Options{})
	home, r := newRig(t, nodes[0]), newRig(t, nodes[1])
	home.cfg.QueueType, r.cfg.Namespace = amqp.Classic, home.cfg.Namespace
	member := home.open()
	home.subscribe(member, "g", "n")
	r.must(member.Close(r.ctx()))
	healthy, publisher, bus := r.plainQueue(r.cfg.Namespace, "#", nil), r.open(), r.bus(eventbus.Config{})
	r.must(errors.Join(publisher.Connect(r.ctx()), bus.Connect(r.ctx())))

	nodes[0].Kill(t)
	if strings.HasPrefix(r.node.Version(), "3.") { // as the manual warns
		r.eventually("the broker drops the queue's bindings, and confirms", func() bool { return r.open().Publish(r.ctx(), &transport.Message{Topic: "n"}) == nil })
		return
	}
	err := publisher.Publish(r.ctx(), &transport.Message{Topic: "n"})
	r.refused(err, "out of service")
	check.Is(t, err, transport.ErrUnavailable)
	check.Is(t, publisher.Publish(r.ctx(), &transport.Message{Topic: "n"}), transport.ErrUnavailable, transport.ErrNotSent)
	r.emit(publisher, "other")
	r.send(bus, "held")
	r.eventually("the bus reports it", func() bool { return bus.Stats().Problems > 0 })

	nodes[0].Restart(t)
	r.must(bus.Flush(r.ctx()))
	r.expect(home.subscribe(home.open(), "g", "n"), "held")
	check.Equal(t, "events in the healthy queue, where the held one came twice", r.depth(healthy), 4)
}
