package saga_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

const month = 30 * 24 * time.Hour

func TestEachEventTakesEffectOnceAndStepsNeverOverlapAcrossReplicas(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		var running, overlaps, calls atomic.Int32
		var texts []string
		for i := range 30 {
			texts = append(texts, fmt.Sprintf("%02d", i))
			r.then(texts[i], func(c *saga.Instance[diary]) {
				if calls.Add(1); running.Add(1) > 1 {
					overlaps.Add(1)
				}
				_ = r.info() // a round trip, in which another step could begin
				running.Add(-1)
			})
		}
		for range 3 {
			run(r, r.diary(), 3)
		}
		r.send(noted, texts[1], texts[1], texts[2])
		r.send(opened, texts[0], texts[0], texts[0])
		for _, text := range texts[1:] {
			r.send(noted, text, text)
		}
		check.Eventually(t, "all are applied", func() bool { return len(r.notes()) >= len(texts) })
		r.wantNotes(r.notes()...)
		check.List(t, "notes", slices.Sorted(slices.Values(r.notes())), texts...)
		check.Equal(t, "overlaps", overlaps.Load(), 0)
		check.Equal(t, "calls", int(calls.Load()), len(texts))
		r.wantDead()
	})
}

func TestAStepThatFailsOrPanicsChangesNothingAndCanBeReplayed(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		run(r, r.diary(), 1)
		r.on("open", func(_ context.Context, c *saga.Instance[diary]) error {
			c.After("alarm", 0)
			return errors.New("not yet")
		})
		r.send(opened, "open")
		check.Equal(t, "attempts", r.wantDead(`saga diary, instance "a", diary.opened: not yet`)[0].Attempts, 2)
		check.Equal(t, "the status", r.info().Status, "")

		r.hooks.Clear()
		r.replay()
		r.wantNotes("open")
		r.then("bad", func(c *saga.Instance[diary]) { c.After("alarm", month); c.Finish("done"); panic("boom") })
		r.send(noted, "bad", "good")
		r.wantDead("boom")
		r.wantNotes("open", "good")
		r.wantWaiting(0)
		r.wantHistory("diary.opened applied", "diary.noted applied")
	})
}

func TestATimerFiresOnceUnlessItIsCancelledOrSetAgain(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		run(r, r.diary(), 1)
		for _, text := range []string{"set", "again", "last"} {
			r.then(text, func(c *saga.Instance[diary]) { c.Enter(text); c.After("alarm", month) })
		}
		r.then("cancel", func(c *saga.Instance[diary]) { c.Cancel("alarm") })
		r.then("finish", func(c *saga.Instance[diary]) { c.Finish("over") })
		r.send(opened, "set")
		r.wantNotes("set")
		db.Do(t, "CREATE TABLE stale AS SELECT * FROM holdfast_outbox_delayed")
		r.send(noted, "again")
		r.wantNotes("set", "again")
		r.wantWaiting(1)
		check.Equal(t, "whether it is due in a month", (time.Until(r.info().Timers["alarm"].Due)-month).Abs() < time.Hour, true)

		// The first timer comes all the same, as if it had been on its way. So does a duplicate of the second.
		const resend = "INSERT INTO holdfast_outbox (event_id, topic, event_key, record) SELECT event_id, topic, event_key, record FROM "
		db.Do(t, resend+"stale")
		r.wantNotes("set", "again")
		db.Do(t, resend+"holdfast_outbox_delayed")
		r.comeDue()
		check.Eventually(t, "both have gone", func() bool { return db.Count(t, "holdfast_outbox_delayed") == 0 })
		r.wantNotes("set", "again", "ring")

		r.send(noted, "last", "cancel")
		r.wantNotes("set", "again", "ring", "last", "cancel")
		r.wantWaiting(0)
		r.then("once more", func(c *saga.Instance[diary]) { c.After("alarm", month) })
		r.send(noted, "once more", "finish")
		r.wantNotes("set", "again", "ring", "last", "cancel", "once more", "finish")
		r.wantWaiting(0)
		r.wantDead()
		history, err := r.store.History(t.Context(), "diary", "a")
		check.OK(t, err)
		check.Equal(t, "a detail", history[1].Detail, "published diary.echoed; cancelled alarm; set alarm")
		check.Equal(t, "a timer's entry", history[2].Step, "timer alarm")
	})
}

func TestATimerPassesAParkedEventOfItsInstance(t *testing.T) {
	r := newRig(t, sqltest.SQLite(t))
	run(r, r.diary(), 1)
	r.db.Do(t, "INSERT INTO holdfast_outbox (event_id, topic, event_key, record, state, attempts) VALUES ('', 't', CAST('a' AS blob), x'00', 'parked', 1)")
	r.then("set", func(c *saga.Instance[diary]) { c.After("alarm", 0) })
	r.send(opened, "set")
	check.Eventually(t, "it fires", func() bool { return len(r.notes()) == 2 })
}

func TestEventsOfTwoTopicsThatShareAnIDAreBothApplied(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		run(r, r.diary(), 1)
		r.send(opened, "42")
		r.send(noted, "42", "42")
		r.wantNotes("42", "42")
	})
}

func TestAStepsEventsKeepTheirOrderTheirCauseAndTheValuesOfTheirContexts(t *testing.T) {
	r := newRig(t, sqltest.SQLite(t))
	var got check.Record[string]
	_, err := r.bus.Subscribe(t.Context(), eventbus.Subscription{Topics: []string{"t"}}, func(_ context.Context, m *eventbus.Message) error {
		got.Add(m.ID + " " + m.CausationID + " " + m.Headers["tenant"])
		return nil
	})
	check.OK(t, err)
	run(r, r.diary(), 1)
	r.on("open", func(ctx context.Context, c *saga.Instance[diary]) error {
		tenant, cancel := context.WithCancel(context.WithValue(ctx, tenantKey{}, "acme"))
		defer cancel()
		event := func(id string) *eventbus.Message { return &eventbus.Message{ID: id, Topic: "t"} }
		return errors.Join(c.Publish(ctx, event("1")), c.Publish(tenant, event("2"), event("3")), c.Publish(context.Background(), event("4")))
	})
	r.send(opened, "open")
	check.Eventually(t, "all are sent", func() bool { return len(got.All()) == 4 })
	check.List(t, "events", got.All(), "1 open ", "2 open acme", "3 open acme", "4 open ")
}

func TestATimersStepIsDeadLetteredAndReplayedLikeAnyOther(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		run(r, r.diary(), 1)
		r.then("set", func(c *saga.Instance[diary]) { c.After("alarm", 50*time.Millisecond) })
		r.on("ring", func(context.Context, *saga.Instance[diary]) error { return errors.New("no battery") })
		r.send(opened, "set")
		dead := r.wantDead("timer alarm: no battery")[0]
		check.Equal(t, "whether it fired early", dead.Time.Before(r.info().Timers["alarm"].Due), false)
		check.Equal(t, "whether a bus's Lifetime could expire it", dead.Message.ExpiresAt.IsZero(), false)
		r.hooks.Clear()
		r.replay()
		r.wantNotes("set", "ring")
	})
}

func TestAnEventForAFinishedInstanceIsReportedOrGoesToTheLateStep(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		first := run(r, r.diary(), 1)
		r.then("finish", func(c *saga.Instance[diary]) { c.Finish("over") })
		r.send(opened, "open", "open twice")
		r.send(noted, "finish", "finish", "late")
		r.send(opened, "open", "open again")
		r.wantDead("has started already", `diary.noted: the instance has finished as "over"`, "diary.opened: the instance has finished")
		r.wantNotes("open", "finish")
		r.wantHistory("diary.opened applied", "diary.opened refused", "diary.noted applied over", "diary.noted refused over", "diary.opened refused over")

		check.OK(t, first.Stop(t.Context()))
		run(r, r.diary(saga.Late(noted, r.write)), 1)
		r.replay()
		r.send(noted, "late")
		r.wantNotes("open", "finish", "late")
		check.Equal(t, "the status", r.info().Status, saga.Finished)
		r.wantDead("diary.opened", "diary.opened")
	})
}

func TestAnOutageOfTheDatabaseCostsNoAttempt(t *testing.T) {
	sqltest.EachOwnServer(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		bus := r.newBus()
		_, err := r.diary().Subscribe(t.Context(), bus, r.store, eventbus.Subscription{Retry: eventbus.RetryPolicy{Retries: new(0)}})
		check.OK(t, err)
		var attempts check.Record[int]
		r.on("open", func(ctx context.Context, _ *saga.Instance[diary]) error {
			if attempts.Add(eventbus.DeliveryFrom(ctx).Attempt); len(attempts.All()) == 1 {
				db.Server.Kill(t)
			}
			return nil
		})
		r.send(opened, "open")
		check.Eventually(t, "it has met the outage in a step, and before one", func() bool { return bus.Stats().Released >= 2 })
		db.Server.Restart(t)
		check.Eventually(t, "it is handled", func() bool { return bus.Stats().Handled == 1 })
		check.List(t, "attempts", attempts.All(), 1, 1)
		r.db = db.Reopen(t, db.DSN) // with no broken connections
		check.Equal(t, "effects", r.db.Count(t, "effects"), 1)
		r.wantDead()
	})
}

func TestBadEventsAndStepsAreRefusedByNameAndChangeNothing(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		run(r, r.diary().WithConfig(saga.Config{MaxStateBytes: 100}), 1)
		r.then("typo", func(c *saga.Instance[diary]) { c.After("alarum", month) })
		r.then("no stage", func(c *saga.Instance[diary]) { c.Enter("") })
		r.then("too late", func(c *saga.Instance[diary]) { c.Finish("over"); c.After("alarm", month) })
		r.on("too many", func(ctx context.Context, c *saga.Instance[diary]) error {
			return c.Publish(ctx, slices.Repeat([]*eventbus.Message{{Topic: "t"}}, 1000)...)
		})
		r.send(opened, "open")
		r.send(noted, "typo", "no stage", "too late", "too many", strings.Repeat("x", 100))
		for _, key := range []string{"", strings.Repeat("k", 256), "nul\x00"} {
			check.OK(t, opened.Publish(t.Context(), r.bus, note{For: key}))
		}
		check.OK(t, r.bus.Publish(t.Context(),
			&eventbus.Message{Topic: "saga.diary.timer", Body: []byte("{}")}, &eventbus.Message{Topic: "saga.diary.early"},
			&eventbus.Message{Topic: opened.Name(), Body: []byte(`{"For":"b"}`), Time: time.Now().Add(-2 * month)}))
		r.wantDead(`no Timer step named "alarum"`, "the stage is empty", "since the instance has finished", "up to 1000 events", "MaxStateBytes is 100",
			"finds the instance is empty", "has 256 bytes", "no NUL", "is not a timer", "not one that the saga kept", "may have finished and been pruned")
		r.wantNotes("open")
	})
}

func TestKeysThatLookAlikeAreDifferentInstances(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		run(r, r.diary(), 1)
		keys := []string{"A", "a", "a ", "ä", "'); DROP TABLE effects; -- $1 ? {table} 😀"}
		for _, key := range keys {
			check.OK(t, opened.Publish(t.Context(), r.bus, note{key, key}))
		}
		r.settle()
		for _, key := range keys {
			info, err := r.store.Find(t.Context(), "diary", key)
			check.OK(t, err)
			state, err := r.diary().State(info)
			check.OK(t, err)
			check.List(t, "the notes of "+key, state.Notes, key)
		}
	})
}
