package ops

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// watch has so many readers look at the overview and the group each second, for a minute.
func (r *rig) watch(d *Desk, readers int) (calls int64) {
	before := r.inspections.Load() + r.sweeps.Load()
	var reading sync.WaitGroup
	for i := range readers {
		reading.Go(func() {
			time.Sleep(time.Duration(i) * 17 * time.Millisecond)
			for range 60 {
				d.Overview(r.Context())
				d.DeadLetters(r.Context(), "g", true)
				time.Sleep(time.Second)
			}
		})
	}
	reading.Wait()
	return r.inspections.Load() + r.sweeps.Load() - before
}

func TestManyReadersCostTheBrokerNoMoreThanOneAndNoneCostsNothing(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		r.bury(10)
		d := r.desk()
		pass(time.Hour)
		check.Equal(r, "calls before the first look", r.inspections.Load(), 0)
		if one, many := r.watch(d, 1), r.watch(d, 50); many > one+2 {
			r.Errorf("one reader cost %d calls, and 50 cost %d", one, many)
		}
		pass(pollsFor + time.Minute)
		before := r.inspections.Load()
		pass(time.Hour)
		check.Equal(r, "calls long after the last look", r.inspections.Load(), before)
	})
}

func TestAScanGoesOnInTheBackgroundAndShowsHowFarItIs(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		r.bury(100)
		r.readTime = time.Second
		d := r.desk()
		began := time.Now()
		d.DeadLetters(r.Context(), "g", false)
		check.Equal(r, "the wait", time.Since(began), Moment)
		pass(30 * time.Second)
		known, _ := d.DeadLetters(r.Context(), "g", false)
		check.List(r, "read, and shown", []int{known.Read, known.Total}, 30, 30)

		pass(2 * time.Minute)
		r.bury(1)
		known, _ = d.DeadLetters(r.Context(), "g", false)
		check.List(r, "outdated, and scanning so soon", []bool{known.Outdated, known.Scanning}, true, false)
		known, _ = d.DeadLetters(r.Context(), "g", true)
		check.Equal(r, "scanning when asked", known.Scanning, true)
		check.Equal(r, "the time of the snapshot meanwhile", known.At, began)
		check.Equal(r, "its total", known.Total, 100)
	})
}

func TestWhatWasKnownOutlastsAnOutage(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		r.bury(3)
		d := r.desk()
		d.DeadLetters(r.Context(), "g", false)
		at := time.Now()
		r.broker.SetDown(true)
		pass(minPollRest)
		check.Is(r, d.BrokerTrouble(), transport.ErrUnavailable)
		pass(time.Minute)
		known, state := d.DeadLetters(r.Context(), "g", true)
		check.List(r, "the ages", []time.Time{known.At, state.At}, at, at)
		check.List(r, "the counts", []int{known.Total, int(d.Overview(r.Context()).Groups[0].Dead)}, 3, 3)
		r.broker.SetDown(false)
		pass(2 * minPollRest)
		check.OK(r, d.BrokerTrouble())
	})
}

func TestGroupsAreJudgedByTheirTrends(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		d := r.desk()
		is := func(want Condition, after time.Duration) {
			r.Helper()
			for ; after > 0; after -= 10 * time.Second {
				d.Overview(r.Context())
				pass(10 * time.Second)
			}
			check.Equal(r, "the condition", d.Overview(r.Context()).Groups[0].Condition(), want)
		}
		is(Fine, time.Minute)
		r.publish(1)
		is(Failing, 4*time.Minute)
		is(HasDead, 2*time.Minute)
		_, err := r.bus.Group("g").Remove(r.Context(), eventbus.DeadFilter{All: true})
		check.OK(r, errors.Join(err, d.SetPaused(r.Context(), "g", true)))
		r.publish(200)
		is(Paused, time.Minute)
		check.OK(r, errors.Join(r.consumer.Stop(r.Context()), d.SetPaused(r.Context(), "g", false)))
		is(Abandoned, 2*time.Hour)
		if trend := d.Overview(r.Context()).Groups[0].Trend; len(trend) > 2*maxSamples || time.Since(trend[0].At) < trendSpan-2*time.Minute {
			r.Errorf("the trend has %d samples, since %v", len(trend), trend[0].At)
		}
	})
}

func TestAQueryIsSharedAndItsLastResultOutlastsAFailure(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		d, calls, hang := r.desk(), 0, false
		ask := func() Known[int] {
			return recall(r.Context(), &d.queries, "q", time.Second, func(ctx context.Context) (int, error) {
				if calls++; hang {
					<-ctx.Done()
				}
				return calls, ctx.Err()
			})
		}
		first := ask()
		check.Equal(r, "a second answer", ask(), first)
		pass(time.Second)
		hang = true
		check.OK(r, ask().Trouble())
		pass(Silence)
		late := ask()
		check.Names(r, late.Trouble(), "has not answered")
		check.Equal(r, "the value meanwhile", late.Value, 1)
		check.Equal(r, "its time", late.At, first.At)
	})
}

func TestAPatternIsJoinedToTheTopicsThatItMatches(t *testing.T) {
	check.Same(t, "the map", join([]Flow{
		{"shop", "order.placed", ""}, {"shop", "order.placed", ""}, {"till", "order.paid", ""},
		{"", "order.*", "audit"}, {"mailer", "order.placed", "mail"}, {"", "user.#", "crm"},
	}), []MappedTopic{
		{"order.paid", []string{"till"}, []string{"audit"}},
		{"order.placed", []string{"shop"}, []string{"audit", "mail"}},
		{"user.#", nil, []string{"crm"}},
	})
}

func TestABrokerThatSaysNothingIsReportedBeforeAnyCallTimesOut(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		d := r.desk()
		d.Overview(r.Context())
		r.silent.Store(true)
		pass(minPollRest + Silence + time.Second)
		check.Names(r, d.BrokerTrouble(), "has not responded")
	})
}

func TestALargeBacklogThatDoesNotShrinkIsWorseThanOldDeadLetters(t *testing.T) {
	now := time.Now()
	group := func(backlog, before int64, waited time.Duration) Condition {
		g := GroupState{GroupStatus: transport.GroupStatus{Members: 1, Backlog: backlog, Dead: 1}, At: now, Trend: []Sample{{now.Add(-time.Minute), before, 1}}}
		if waited > 0 {
			g.Oldest = now.Add(-waited)
		}
		return g.Condition()
	}
	check.List(t, "standing, shrinking, growing, old, and small", []Condition{
		group(5000, 5000, 0), group(5000, 6000, 0), group(200, 100, 0), group(200, 300, time.Hour), group(50, 0, time.Hour),
	}, Behind, HasDead, Behind, Behind, HasDead)
}
