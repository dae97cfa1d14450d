package sagatest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/eventbus/saga/sagatest"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

type (
	log      struct{ Words []string }
	instance = saga.Instance[log]
	run      = sagatest.Run[log]
)

var opened, said, heard = eventbus.NewTopic[string]("opened"), eventbus.NewTopic[string]("said"), eventbus.NewTopic[string]("heard")

func hear(ctx context.Context, c *instance, word string) error {
	c.State.Words = append(c.State.Words, word)
	if c.Tx() != nil {
		if _, err := c.Tx().ExecContext(ctx, "INSERT INTO effects VALUES (1)"); err != nil {
			return err
		}
	}
	err := heard.Publish(ctx, c, word)
	switch word {
	case "tick":
		c.After("clock", time.Hour)
	case "echo":
		err = said.Publish(ctx, c, "echoed")
	case "after":
		err = said.PublishAfter(ctx, c, "later", time.Hour)
	case "at":
		err = said.PublishAt(ctx, c, "later", c.Now().Add(time.Hour))
	case "bye":
		c.Finish("over")
	case "panic":
		panic("boom")
	case "second":
		if len(c.State.Words) < 3 {
			return errors.New("too soon")
		}
	}
	return err
}

func one(string) string { return "a" }

var talk = saga.New("talk", saga.Start(opened, one, hear), saga.On(said, one, hear),
	saga.Timer("clock", func(ctx context.Context, c *instance) error { return hear(ctx, c, "tick") }))

func open(word string) sagatest.Input { return sagatest.Event(opened, word) }
func say(word string) sagatest.Input  { return sagatest.Event(said, word) }

// failure returns what f makes a test fail with.
func failure(t *testing.T, f func(sagatest.T)) string {
	fake, done := &fakeT{T: t}, make(chan struct{})
	go func() {
		defer close(done)
		f(fake)
		for _, cleanup := range fake.cleanups {
			cleanup()
		}
	}()
	<-done
	return fake.said
}

type fakeT struct {
	*testing.T
	said     string
	cleanups []func()
}

func (t *fakeT) Cleanup(f func())                  { t.cleanups = append(t.cleanups, f) }
func (t *fakeT) Errorf(format string, args ...any) { t.said += fmt.Sprintf(format, args...) }
func (t *fakeT) Fatalf(format string, args ...any) { t.Errorf(format, args...); runtime.Goexit() }

func TestTimersFireAsTheClockIsMoved(t *testing.T) {
	r := sagatest.New(t, talk, sagatest.Config{})
	began := r.Now()
	r.Send(open("tick"))
	r.Advance(time.Hour - time.Nanosecond)
	check.List(t, "words", r.State("a").Words, "tick")
	r.Advance(time.Hour + time.Nanosecond)
	check.List(t, "events", sagatest.Published(r, heard), "tick", "tick", "tick")
	check.Equal(t, "when the timer first fired", r.History("a")[1].Time.Sub(began), time.Hour)
	r.Send(say("echo"), say("bye"), sagatest.Advance(24*time.Hour))
	check.List(t, "words", r.State("a").Words[3:], "echo", "echoed", "bye")
	check.Equal(t, "the status", r.Instance("a").Status, saga.Finished)
}

func TestADelayedEventComesBackOnTimeWhicheverClockSetIt(t *testing.T) {
	r := sagatest.New(t, talk, sagatest.Config{})
	r.Send(open("hello"), sagatest.Advance(240*time.Hour), say("after"), say("at"), sagatest.Advance(50*time.Minute))
	check.List(t, "words", r.State("a").Words, "hello", "after", "at")
	r.Advance(10 * time.Minute)
	check.List(t, "words", r.State("a").Words[3:], "later", "later")
}

func TestEarlyDuplicateAndFailedEventsFareAsInProduction(t *testing.T) {
	db := sqltest.SQLite(t)
	db.Do(t, "CREATE TABLE effects (n integer)")
	r, early := sagatest.New(t, talk, sagatest.Config{DB: db.DB}), say("first")
	r.Send(say("orphan"), sagatest.Advance(time.Hour), say("second"), say("panic"), open("hello"), early, early)
	check.List(t, "words", r.State("a").Words, "hello", "first", "second")
	check.List(t, "events", sagatest.Published(r, heard), "hello", "first", "second")
	var effects int
	check.OK(t, r.Tx().QueryRow("SELECT count(*) FROM effects").Scan(&effects))
	check.Equal(t, "effects", effects, 3)
	failures := r.Failures()
	check.Equal(t, "failures", len(failures), 2)
	check.Is(t, failures[0].Err, saga.ErrNotStarted)
	check.Names(t, failures[1].Err, "boom")
}

func TestEveryOrderTriesEachOrderAndDuplicationOnCleanTables(t *testing.T) {
	db := sqltest.SQLite(t)
	db.Do(t, "CREATE TABLE effects (n integer)")
	for _, c := range []struct {
		cfg          sagatest.Config
		inputs       []sagatest.Input
		runs, states int
	}{
		{sagatest.Config{}, []sagatest.Input{open("a"), say("b"), say("c"), say("d")}, 6384, 6},
		{sagatest.Config{DB: db.DB, Duplicates: new(1)}, []sagatest.Input{open("a"), say("b"), sagatest.Advance(time.Second)}, 6 + 2*12, 1},
	} {
		runs, states := 0, map[string]bool{}
		sagatest.EveryOrder(t, talk, c.cfg, c.inputs, func(r *run) error {
			runs, states[strings.Join(r.State("a").Words, "")] = runs+1, true
			if effects := 0; r.Tx() != nil && (r.Tx().QueryRow("SELECT count(*) FROM effects").Scan(&effects) != nil || effects != 2) {
				return fmt.Errorf("there are %d effects", effects)
			}
			return nil
		})
		check.Equal(t, "runs", runs, c.runs)
		check.Equal(t, "states", len(states), c.states)
	}
}

func TestWhatGoesWrongFailsTheTestByName(t *testing.T) {
	pass := func(*run) error { return nil }
	every := func(check func(*run) error, inputs ...sagatest.Input) func(sagatest.T) {
		return func(t sagatest.T) { sagatest.EveryOrder(t, talk, sagatest.Config{}, inputs, check) }
	}
	send := func(inputs ...sagatest.Input) func(sagatest.T) {
		return func(t sagatest.T) { sagatest.New(t, talk, sagatest.Config{}).Send(inputs...) }
	}
	for want, f := range map[string]func(sagatest.T){
		"in the order [opened wait 1h0m0s]: it ticked": every(func(r *run) error {
			if len(r.State("a").Words) > 1 {
				return errors.New("it ticked")
			}
			return nil
		}, sagatest.Advance(time.Hour), open("tick")),
		"in the order [opened said]: an event would be dead-lettered": every(pass, open("bye"), say("late")),
		"lower Config.Duplicates":                                     every(pass, say("1"), say("2"), say("3"), say("4"), say("5"), say("6")),
		"needs inputs":                                                every(pass),
		"call Failures":                                               send(open("panic")),
		"no Start or On step for heard":                               send(sagatest.Event(heard, "")),
		"cannot pass":                                                 send(sagatest.Advance(-1)),
		"no Start step":                                               func(t sagatest.T) { sagatest.New(t, saga.New[log]("empty"), sagatest.Config{}) },
	} {
		check.Contains(t, failure(t, f), want)
	}
}
