package bustest

import (
	"slices"
	"sort"
	"sync"
	"time"
)

// inBubble reports whether the caller runs in a synctest bubble, whose times have no monotonic reading.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore the reading
}

// clock is the broker's time, which is the process's plus all that Wait has skipped. The bus's engines keep it too.
// Nothing is locked while its own lock is held.
type clock struct {
	mu      sync.Mutex
	skipped time.Duration
	timers  []*timer // soonest first
}

type timer struct {
	due  time.Time
	fire func()
}

func (c *clock) ahead() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.skipped
}

func (c *clock) skip(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.skipped += d
}

func (c *clock) Now() time.Time { return time.Now().Add(c.ahead()) }

// AfterFunc has Wait or Advance call fire, with no lock held.
func (c *clock) AfterFunc(d time.Duration, fire func()) (stop func() bool) {
	t := &timer{c.Now().Add(d), fire}
	c.mu.Lock()
	defer c.mu.Unlock()
	at := sort.Search(len(c.timers), func(i int) bool { return c.timers[i].due.After(t.due) })
	c.timers = slices.Insert(c.timers, at, t)
	return func() bool { return c.remove(t) }
}

func (c *clock) remove(t *timer) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.Index(c.timers, t)
	if i >= 0 {
		c.timers = slices.Delete(c.timers, i, i+1)
	}
	return i >= 0
}

// next returns the first timer, if it is due no later than end. A zero end is no limit.
func (c *clock) next(end time.Time) *timer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.timers) == 0 || !end.IsZero() && c.timers[0].due.After(end) {
		return nil
	}
	return c.timers[0]
}

// earlier moves t back by d, so that to time.Now it looks as if d had passed. The zero time stays unset.
func earlier(t time.Time, d time.Duration) time.Time {
	if t.IsZero() {
		return t
	}
	return t.Add(-d)
}
