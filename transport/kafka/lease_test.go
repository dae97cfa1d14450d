package kafka

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestALeaseRunsOutBeforeTheCoordinatorGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		late := newLease(10*time.Second, start)
		<-time.After(5 * time.Second)
		late.renew(start.Add(time.Second), true)
		<-late.ctx.Done()
		check.Equal(t, "with a late answer", time.Since(start), 10*time.Second)

		start = time.Now()
		rebalancing := newLease(10*time.Second, start)
		for range 3 {
			<-time.After(5 * time.Second)
			rebalancing.renew(time.Now(), false)
		}
		<-rebalancing.ctx.Done()
		check.Equal(t, "in a rebalance that it never joins", time.Since(start), 19*time.Second)
	})
}
