package ops

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestAReplayKeepsToItsRateAndHoldsNoSweepOpenForLong(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(400)
		r.fix()
		p := r.replay(all, 400, Care{Rate: 2})
		pass(100 * time.Second)
		if n := len(r.handled.All()); n < 190 || n > 202 {
			r.Errorf("%d were replayed in 100 seconds, at 2 a second", n)
		}
		p.finishes(r, 400, 0)
		check.Equal(r, "handled", len(r.handled.All()), 400)
		if held := time.Duration(r.longestSweep.Load()); held > shortestRound+time.Second {
			r.Errorf("a sweep lasted %v", held)
		}
	})
}

func TestAReplayAtAnyRateStopsAfterItsTrialIfThoseDieAgain(t *testing.T) {
	for name, retry := range map[string]eventbus.RetryPolicy{"AtOnce": noRetries, "AfterTheDefaultRetries": {}, "AfterOneLateRetry": {Retries: new(1), Delays: []time.Duration{100 * time.Second}}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, retry, func(r *rig) {
				result, err := r.replay(r.bury(300), 300, Care{Rate: maxRate}).result()
				check.Is(r, err, ErrDiesAgain)
				check.Equal(r, "replayed", result.Done, trialSize)
				pass(time.Minute)
				check.Equal(r, "dead letters", r.dead(), 300)
			})
		})
	}
}

func TestAReplayStopsWhenEventsBeginToDieLater(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(2000)
		r.fail(func(n int) bool { return n >= 300 })
		result, err := r.replay(all, 2000, Care{Rate: 20}).result()
		check.Is(r, err, ErrDiesAgain)
		if result.Done > 400 || result.DiedAgain < result.Done/deathShare {
			r.Errorf("it stopped at %+v", result)
		}
	})
}

func TestAFewDeathsDoNotStopAReplayAndAreCounted(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(500)
		r.fail(func(n int) bool { return n%50 == 49 })
		r.replay(all, 500, Care{Rate: 100}).finishes(r, 500, 10)
		check.Equal(r, "dead letters", r.dead(), 10)
	})
}

func TestTheGroupsOtherFailuresDoNotStopAReplay(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(100)
		r.fail(func(n int) bool { return n >= 100 })
		p := r.replay(all, 100, Care{Rate: 5})
		for range 15 {
			r.publish(20)
			pass(time.Second)
		}
		p.finishes(r, 100, 0)
		check.Equal(r, "dead letters", r.dead(), 300)
	})
}

func TestASingleEventThatDiesAgainIsReported(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		result, err := r.replay(r.bury(3), 1, Care{Rate: 5}).result()
		check.Is(r, err, ErrDiesAgain)
		check.Equal(r, "the result", result, Progress{Done: 1, DiedAgain: 1})
	})
}

func TestKeepGoingReplaysEachOnceThoughAllDieAgain(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		r.replay(r.bury(100), 1000, Care{Rate: 2, KeepGoing: true}).finishes(r, 100, 0)
	})
}

func TestAReplayWaitsWhileTheGroupTakesNoEvents(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(50)
		r.fix()
		check.OK(r, r.bus.Group("g").Pause(r.Context()))
		p := r.replay(all, 50, Care{Rate: 1})
		pass(time.Hour)
		check.Equal(r, "the progress", *p.latest.Load(), Progress{Waiting: "the group to be resumed"})
		check.Equal(r, "sweeps meanwhile", r.sweeps.Load(), 0)

		check.OK(r, r.bus.Group("g").Resume(r.Context()))
		pass(20 * time.Second)
		check.OK(r, r.consumer.Stop(r.Context()))
		pass(time.Hour)
		check.Contains(r, p.latest.Load().Waiting, "a member")
		p.stop()
		result, err := p.result()
		check.Is(r, err, context.Canceled)
		if result.Done < 15 || result.Done > 23 || result.Done != 50-r.dead() {
			r.Errorf("it says that it replayed %d, and %d are left", result.Done, r.dead())
		}
	})
}

func TestAReplayDoesNotRunFarAheadOfItsHandlers(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(5000)
		release := make(chan struct{})
		r.fail(func(n int) bool {
			if n >= trialSize {
				<-release
			}
			return false
		})
		p := r.replay(all, 5000, Care{Rate: 500})
		pass(time.Minute)
		if now := p.latest.Load(); now.Done > maxAhead+600 || now.Waiting == "" {
			r.Errorf("with the handlers held up, it is at %+v", *now)
		}
		close(release)
		p.finishes(r, 5000, 0)
	})
}

func TestAReplayOutlastsAShortOutageAndReportsALongOne(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(100)
		r.fix()
		p := r.replay(all, 50, Care{Rate: 1})
		pass(15 * time.Second)
		r.broker.SetDown(true)
		pass(time.Minute)
		check.Contains(r, p.latest.Load().Waiting, "the broker")
		r.broker.SetDown(false)
		p.finishes(r, 50, 0)
		check.Equal(r, "dead letters", r.dead(), 50)

		r.broker.SetDown(true)
		_, err := r.replay(all, 50, Care{Rate: 1}).result()
		check.Is(r, err, eventbus.ErrUnavailable)
		r.broker.SetDown(false)
	})
}

func TestAnImpossibleRateIsRefused(t *testing.T) {
	for _, rate := range []float64{0, -1, 0.001, 1e6, math.NaN(), math.Inf(1)} {
		check.Names(t, Care{Rate: rate}.Validate(), "the rate is")
	}
}

func TestAReplayGoesOnThoughOtherFailuresArriveDuringEachReading(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(500)
		r.readTime = 2 * time.Millisecond
		r.fail(func(n int) bool { return n >= 500 })
		p := r.replay(all, 500, Care{Rate: 50})
		for range 1200 {
			r.publish(2)
			pass(100 * time.Millisecond)
		}
		check.Equal(r, "replayed within two minutes", len(r.handled.All()), 500)
		p.finishes(r, 500, 0)
	})
}

func TestATrialWaitsForTheBacklogThatIsAheadOfIt(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(300)
		r.fail(func(n int) bool { time.Sleep(time.Second); return n < 300 })
		r.publish(500)
		result, err := r.replay(all, 300, Care{Rate: 50}).result()
		check.Is(r, err, ErrDiesAgain)
		check.Equal(r, "replayed", result.Done, trialSize)
	})
}

func TestAPurgeOfOtherDeadLettersDoesNotHideThatEventsDieAgain(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(2000)
		r.fail(func(n int) bool { return n >= 20 })
		check.OK(r, r.bus.Group("g").Pause(r.Context()))
		all.Text = "even"
		p := r.replay(all, 1000, Care{Rate: 10})
		pass(time.Minute)
		_, err := r.bus.Group("g").Remove(r.Context(), eventbus.DeadFilter{Cause: "odd"})
		check.OK(r, errors.Join(err, r.bus.Group("g").Resume(r.Context())))
		result, err := p.result()
		if check.Is(r, err, ErrDiesAgain); result.Done > 100 {
			r.Errorf("it replayed %d", result.Done)
		}
	})
}
