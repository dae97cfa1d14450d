package buffer_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestAProvidedBufferHearsItsTransportAndItsCleanUpIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log check.Log
		broker, err := memory.New(memory.Config{})
		check.OK(t, err)
		b, cleanUp, err := buffer.Provide(broker, buffer.Config{Logger: log.Logger()})
		check.OK(t, err)
		check.OK(t, broker.Connect(t.Context()))
		broker.SetDown(true)
		check.OK(t, b.Publish(t.Context(), events("a1")...)) // only the transport knows that it was ever connected

		began := time.Now()
		cleanUp()
		check.Equal(t, "time taken", time.Since(began), 30*time.Second)
		check.Contains(t, log.String(), "reason=closed", "close failed")
		broker.SetDown(false)
		check.OK(t, broker.Connect(t.Context()))
	})
}

func TestProvideRefusesWhatNewDoes(t *testing.T) {
	_, _, err := buffer.Provide(nil, buffer.Config{})
	check.Names(t, err, "is nil")
}
