package amqp_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

func TestPartitionsSpreadOverMembers(t *testing.T) {
	r := shared(t)
	if strings.HasPrefix(r.node.Version(), "3.") {
		return // the first member keeps them all, and the conformance suite covers that
	}
	// One member draws all 20 partitions once in half a million runs.
	sub := eventbus.Subscription{Group: "g", Topics: []string{"n"}, Ordered: true, Partitions: 20}
	var buses []*eventbus.Bus
	for range 2 {
		bus := r.bus(eventbus.Config{})
		_, err := bus.Subscribe(r.ctx(), sub, succeed)
		r.must(err)
		buses = append(buses, bus)
	}
	var batch []*transport.Message
	for key := range 200 {
		batch = append(batch, &transport.Message{Topic: "n", Key: fmt.Sprint(key)})
	}
	r.must(buses[0].Publish(r.ctx(), batch...))
	r.eventually("all are handled", func() bool { return buses[0].Stats().Handled+buses[1].Stats().Handled == 200 })
	if first := buses[0].Stats().Handled; first == 0 || first == 200 {
		t.Errorf("the first member handled %d of 200", first)
	}
}

func TestAMemberWithAnotherOrderingIsToldWhatItsGroupHas(t *testing.T) {
	r := shared(t)
	tr := r.open()
	member := func(group string, ordered bool, partitions int) transport.Subscription {
		return transport.Subscription{Group: group, Topics: []string{"n"}, Prefetch: 1, Ordered: ordered, Partitions: partitions}
	}
	r.visited(tr, member("ordered", true, 2))
	r.visited(tr, member("plain", false, 0))
	for want, sub := range map[string]transport.Subscription{
		"it has 2 partitions, but the subscription's Partitions, or its default, is 8": member("ordered", true, 0),
		"it is ordered, which cannot be turned off":                                    member("ordered", false, 0),
		"it is not ordered": member("plain", true, 0),
	} {
		_, err := tr.Subscribe(r.ctx(), sub)
		r.refused(err, want)
	}
}
