package ops

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func (r *rig) start(d *Desk, id string, sel Selection, count int) error {
	_, err := d.Start(r.Context(), Run{ID: id, Group: "g", Count: count, Rate: 1}, sel)
	return err
}

func (r *rig) seen(d *Desk, id string) Run {
	r.Helper()
	seen, found := d.Run(r.Context(), id)
	if !found {
		r.Fatalf("the desk does not know the run %s", id)
	}
	return seen
}

func TestARunIsWatchedAndStoppedFromAnotherDesk(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(100)
		r.fix()
		here := r.desk()
		check.OK(r, r.start(here, "a", all, 100))
		pass(30 * time.Second)

		there := r.desk()
		if seen := r.seen(there, "a"); seen.Stage != Going || seen.Done < 25 {
			r.Errorf("the other desk sees %+v", seen)
		}
		busy, _ := errors.AsType[*BusyError](r.start(there, "b", all, 100))
		check.Equal(r, "the run in the way", busy.Other.ID, "a")

		there.Stop(r.Context(), "a")
		pass(time.Hour)
		for _, d := range []*Desk{here, there, r.desk()} {
			seen := r.seen(d, "a")
			check.Equal(r, "the stage", seen.Stage, Stopped)
			check.Equal(r, "replayed", seen.Done, 100-r.dead())
		}
		if r.dead() < 68 {
			r.Errorf("only %d are left", r.dead())
		}
	})
}

// The selection would pick as many again, so a second run shows.
func TestARunThatIsAskedForTwiceIsCarriedOutOnce(t *testing.T) {
	for name, ask := range map[string]func(r *rig, all Selection){
		"OfOneDesk": func(r *rig, all Selection) {
			d := r.desk()
			check.OK(r, errors.Join(r.start(d, "a", all, 5), r.start(d, "a", all, 5)))
			pass(time.Hour)
			check.OK(r, r.start(d, "a", all, 5))
		},
		"OfManyAtOnce": func(r *rig, all Selection) {
			var asking sync.WaitGroup
			desks := []*Desk{r.desk(), r.desk(), r.desk(), r.desk()}
			for _, d := range desks {
				asking.Go(func() { check.OK(r, r.start(d, "a", all, 5)) })
			}
			asking.Wait()
			pass(time.Hour)
			for _, d := range desks {
				check.Equal(r, "the stage", r.seen(d, "a").Stage, Finished)
			}
		},
		"OfANewDeskAfterItsEnd": func(r *rig, all Selection) {
			check.OK(r, r.start(r.desk(), "a", all, 5))
			pass(time.Hour)
			check.OK(r, r.start(r.desk(), "a", all, 5))
		},
		"UnderTwoIDsAtOnce": func(r *rig, all Selection) {
			var asking sync.WaitGroup
			for _, id := range []string{"a", "b"} {
				d := r.desk()
				asking.Go(func() { _ = r.start(d, id, all, 5) }) // the later may be refused at once
			}
			asking.Wait()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, noRetries, func(r *rig) {
				all := r.bury(20)
				r.fix()
				ask(r, all)
				pass(time.Hour)
				check.Equal(r, "dead letters", r.dead(), 15)
			})
		})
	}
}

func TestAStopIsRepeatedUntilItIsHeardAndASilentDeskIsReported(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(200)
		r.fix()
		here, there := r.desk(), r.desk()
		check.OK(r, r.start(here, "a", all, 200))
		pass(5 * time.Second)
		r.seen(there, "a")
		r.deaf.Store(true)
		there.Stop(r.Context(), "a")
		pass(lostAfter + time.Second)
		check.Equal(r, "the stage", r.seen(there, "a").Stage, Lost)
		pass(2 * time.Minute)
		r.deaf.Store(false)
		pass(3 * speakEvery)
		check.Equal(r, "the stage", r.seen(there, "a").Stage, Stopped)
	})
}

func TestClosingADeskStopsItsRunAndTellsTheOthers(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(100)
		r.fix()
		here, there := r.desk(), r.desk()
		check.OK(r, r.start(here, "a", all, 100))
		pass(5 * time.Second)
		r.seen(there, "a")
		here.Close()
		pass(time.Millisecond)
		seen := r.seen(there, "a")
		check.List(r, "the end", []string{string(seen.Stage), seen.Problem}, "stopped", "its process was shut down")
		check.Equal(r, "replayed", seen.Done, 100-r.dead())
	})
}

func TestAScanEndsForARunOfAnotherDeskAndIsRepeatedAfterIt(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(100)
		r.fix()
		r.readTime = time.Second
		here, there := r.desk(), r.desk()
		here.DeadLetters(r.Context(), "g", false)
		pass(10 * time.Second)
		check.OK(r, r.start(there, "a", all, 30))
		pass(20 * time.Second)
		known, _ := here.DeadLetters(r.Context(), "g", true)
		check.Equal(r, "scanning", known.Scanning, false)
		check.Is(r, known.Cut, errGaveWay)

		pass(time.Minute)
		here.DeadLetters(r.Context(), "g", false)
		pass(2 * time.Minute)
		known, _ = here.DeadLetters(r.Context(), "g", false)
		check.OK(r, known.Cut)
		check.Equal(r, "the total", known.Total, 70)
	})
}

func TestVersion1OfANoteIsStillWrittenAndRead(t *testing.T) {
	at := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	today := note{Desk: "desk", Hello: true, Stops: []string{"other"}, Runs: []Run{{
		ID: "run", Group: "mail", Purge: true, What: "All dead letters", By: "ops", Count: 9, Rate: 0.5, KeepGoing: true, Stage: DiesAgain,
		Progress: Progress{Done: 5, DiedAgain: 5, Waiting: "a member"}, Stopping: true, Problem: "none", Started: at, Ended: at,
	}}}
	check.Same(t, "the note", check.Sample(t, "note", today), today)
}

func TestAReplayThatNobodyCouldHearOfDoesNotBeginButAPurgeDoes(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(20)
		r.fix()
		r.deaf.Store(true)
		d := r.desk()
		check.OK(r, r.start(d, "a", all, 5))
		pass(time.Minute)
		check.Equal(r, "the problem", r.seen(d, "a").Problem, errUnheard.Error())
		_, err := d.Start(r.Context(), Run{ID: "b", Group: "g", Count: 3, Purge: true}, all)
		check.OK(r, err)
		pass(time.Minute)
		check.Equal(r, "dead letters", r.dead(), 17)
	})
}

func TestOfTwoRunsThatLostTouchOneEndsWhenTheyMeet(t *testing.T) {
	inBubble(t, noRetries, func(r *rig) {
		all := r.bury(200)
		r.fix()
		here, there := r.desk(), r.desk()
		r.readTime = time.Second
		check.OK(r, r.start(here, "a", all, 200))
		pass(5 * time.Second)
		r.deaf.Store(true)
		_, err := there.Start(r.Context(), Run{ID: "b", Group: "g", Count: 200, Purge: true}, Selection{Text: "none"})
		check.OK(r, err)
		pass(20 * time.Second)
		check.List(r, "the stages", []Stage{r.seen(here, "a").Stage, r.seen(there, "b").Stage}, Going, Going)
		r.deaf.Store(false)
		pass(5 * time.Second)
		check.Equal(r, "whether both go on", r.seen(here, "a").Active(), !r.seen(there, "b").Active())
	})
}
