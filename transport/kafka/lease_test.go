package kafka

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestALeaseRunsOutWithItsOldestProof(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		session time.Duration
		ordered bool
		renewed []proof // every second, for half a minute
		want    time.Duration
	}{
		"a short session":                   {6000 * ms, false, nil, 5400 * ms},
		"unordered, past a fencing":         {10_000 * ms, false, nil, 15_000 * ms},
		"ordered, within the session":       {10_000 * ms, true, nil, 9750 * ms},
		"a long session":                    {time.Minute, true, nil, 54_000 * ms},
		"a rebalance that it never joins":   {10_000 * ms, true, []proof{memberHeard, commitStored}, 19_000 * ms},
		"a coordinator that stores no more": {10_000 * ms, true, []proof{memberHeard, groupStable}, 9750 * ms},
		"unordered, with no commits":        {10_000 * ms, false, []proof{memberHeard, groupStable}, 45_000 * ms},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			l := newLease(c.session, c.ordered, start)
			for i := range 30 {
				sent := start.Add(time.Duration(i+1) * time.Second)
				late := time.AfterFunc(time.Until(sent)+500*ms, func() {
					for _, p := range c.renewed {
						l.renew(p, sent)
					}
				})
				defer late.Stop()
			}
			<-l.ctx.Done()
			check.Equal(t, name, time.Since(start), c.want)
		})
	}
}
