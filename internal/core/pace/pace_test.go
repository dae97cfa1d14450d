package pace_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

// With timers, this crashes the race detector.
func TestWaitsOfNoLengthCanRunSideBySideInABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() {
				for range 10_000 {
					ran := make(chan struct{})
					stop := pace.AfterFunc(0, func() { close(ran) })
					<-ran
					check.Equal(t, "whether it was stopped", stop(), false)
					check.Equal(t, "whether it slept", pace.Sleep(t.Context(), 0), true)
				}
			})
		}
		all.Wait()
	})
}

func TestASleepOfNoLengthReportsAnEndedContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 {
		check.Equal(t, "whether it slept", pace.Sleep(ctx, 0), false)
	}
}
