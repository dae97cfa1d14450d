package ops

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxSamples, sampleEvery = 60, 5 * time.Second // at most; they are thinned to span trendSpan
	trendSpan               = 30 * time.Minute
	recently                = 5 * time.Minute

	// A smaller backlog is no worry, however it grows. A large one is, unless it shrinks.
	worryingBacklog, largeBacklog = 100, 1000
)

// Condition is the worst that can be said of a group. A lower one is worse.
type Condition int

// The conditions.
const (
	Stuck       Condition = iota // a subscription of this process says so
	BreakerOpen                  // likewise
	Failing                      // its dead letters have grown recently
	Abandoned                    // it has a backlog, and no member
	Unknown                      // it has not been counted
	Behind                       // its backlog grows, is old, or is large and does not shrink
	HasDead
	Paused
	Idle // it has neither a member nor a backlog
	Fine
)

// Sample is a group's counts at one time.
type Sample struct {
	At            time.Time
	Backlog, Dead int64
}

// GroupState is what is known of a group.
type GroupState struct {
	Name string

	// The counts are from At, which is zero before the first. Err is why the last attempt failed.
	transport.GroupStatus
	At  time.Time
	Err error

	// Oldest is when the oldest event of the backlog was stored, if that is known.
	Oldest time.Time

	// Shape is nil until the group has been described.
	Shape *transport.GroupDescription

	// Trend has its earlier counts, oldest first.
	Trend []Sample

	// Local is the worst of this process's own subscriptions in the group, if one is unhealthy.
	Local eventbus.ConsumerHealth
}

// Growth returns by how much the backlog has changed recently, and how many dead letters have come.
func (g GroupState) Growth() (backlog, dead int64) {
	first := slices.IndexFunc(g.Trend, func(s Sample) bool { return g.At.Sub(s.At) <= recently })
	if first < 0 {
		return 0, 0
	}
	lowest := slices.MinFunc(g.Trend[first:], func(a, b Sample) int { return cmp.Compare(a.Dead, b.Dead) })
	return g.Backlog - g.Trend[first].Backlog, max(g.Dead-lowest.Dead, 0)
}

// Condition judges the group.
func (g GroupState) Condition() Condition {
	switch backlog, dead := g.Growth(); {
	case g.Local.State == eventbus.ConsumerStuck:
		return Stuck
	case g.Local.State == eventbus.ConsumerBreakerOpen:
		return BreakerOpen
	case g.At.IsZero():
		return Unknown
	case dead > 0:
		return Failing
	case g.Members == 0 && g.Backlog > 0 && !g.Paused:
		return Abandoned
	case !g.Paused && (g.Backlog >= worryingBacklog && backlog > g.Backlog/10 || g.Backlog >= largeBacklog && backlog >= 0),
		!g.Paused && !g.Oldest.IsZero() && g.At.Sub(g.Oldest) > recently && g.Backlog >= worryingBacklog:
		return Behind
	case g.Dead > 0:
		return HasDead
	case g.Paused:
		return Paused
	case g.Members == 0:
		return Idle
	}
	return Fine
}

// Mentions reports whether the group's name or one of its topics has text, in any letter case.
func (g GroupState) Mentions(text string) bool {
	has := Mentioning(text)
	return has(g.Name) || g.Shape != nil && slices.ContainsFunc(g.Shape.Topics, has)
}

func worstFirst(a, b GroupState) int {
	return cmp.Or(cmp.Compare(a.Condition(), b.Condition()), cmp.Compare(b.Dead, a.Dead), cmp.Compare(b.Backlog, a.Backlog), cmp.Compare(a.Name, b.Name))
}

// note takes in a count. It changes no slice that a reader may have.
func (g *GroupState) note(status transport.GroupStatus) {
	g.GroupStatus, g.At, g.Err = status, time.Now(), nil
	trend := slices.DeleteFunc(slices.Clone(g.Trend), func(s Sample) bool { return g.At.Sub(s.At) > trendSpan })
	if n := len(trend); n > 1 && trend[n-1].At.Sub(trend[n-2].At) < max(sampleEvery, g.At.Sub(trend[0].At)/maxSamples) {
		trend = trend[:n-1]
	}
	if len(trend) >= 2*maxSamples {
		for i := range maxSamples {
			trend[i] = trend[2*i]
		}
		trend = trend[:maxSamples]
	}
	trend = append(trend, Sample{g.At, status.Backlog, status.Dead})
	g.Trend = trend
}
