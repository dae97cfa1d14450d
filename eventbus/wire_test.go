package eventbus_test

import (
	"testing"
	"testing/synctest"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestProvidesCleanUpClosesTheBusAndLogsALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log check.Log
		b := newBroker(t, memory.Config{})
		bus, cleanUp, err := eventbus.Provide(b, eventbus.Config{Logger: log.Logger()})
		check.OK(t, err)
		check.OK(t, bus.Connect(t.Context()))
		b.SetDown(true)
		check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "t"}))
		cleanUp()
		check.Contains(t, log.String(), "reason=closed", "close failed")
		check.Is(t, b.Connect(t.Context()), eventbus.ErrClosed)
	})
}

func TestProvideRefusesWhatNewDoes(t *testing.T) {
	_, _, err := eventbus.Provide(nil, eventbus.Config{})
	check.Names(t, err, "transport is nil")
}
