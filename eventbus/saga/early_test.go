package saga_test

import (
	"context"
	"encoding/base64"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/payload"
)

func TestEventsThatComeBeforeTheStartAreAppliedRightAfterItInOrder(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		run(r, r.diary(), 1)
		var seen check.Record[eventbus.Message]
		r.on("first", func(ctx context.Context, _ *saga.Instance[diary]) error {
			seen.Add(*eventbus.DeliveryFrom(ctx).Message)
			return nil
		})
		first := eventbus.Message{
			ID: "first", Topic: noted.Name(), Key: "\xff", Version: 3, Body: []byte(`{"For":"a","Text":"first"}`), Source: "pen",
			Headers: map[string]string{"tenant": "7"}, CorrelationID: "flow", Time: time.Now().Add(-time.Minute).UTC().Round(0),
		}
		check.OK(t, r.bus.Publish(t.Context(), &first))
		r.send(noted, "second", "first", "third")
		r.settle()
		check.Equal(t, "the status", r.info().Status, saga.Waiting)
		r.wantHistory("diary.noted kept", "diary.noted kept", "diary.noted kept")
		r.wantWaiting(3)

		r.send(opened, "open")
		r.send(noted, "fourth", "second")
		r.wantNotes("open", "first", "second", "third", "fourth")
		check.Same(t, "the event as its step saw it", seen.All(), []eventbus.Message{first})
		r.wantWaiting(0)
		r.wantDead()
	})
}

func TestAnEarlyEventWhoseStepFailsIsRetriedApartFromTheStart(t *testing.T) {
	for name, fail := range map[string]hook{
		"an error": func(context.Context, *saga.Instance[diary]) error { return errors.New("boom") },
		"a panic":  func(context.Context, *saga.Instance[diary]) error { panic("boom") },
		"a misuse": func(_ context.Context, c *saga.Instance[diary]) error { c.Cancel("boom"); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
				r := newRig(t, db)
				run(r, r.diary(), 1)
				r.on("bad", fail)
				r.send(noted, "before", "bad", "after")
				r.send(opened, "open")
				r.wantDead("boom")
				r.wantNotes("open", "before", "after")
				r.hooks.Clear()
				r.replay()
				r.wantNotes("open", "before", "after", "bad")
				r.wantWaiting(0)
			})
		})
	}
}

func TestAnEarlyEventThatBreaksTheTransactionOrTakesTooLongDoesNotHoldUpTheStart(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		for text, h := range map[string]hook{
			"hangs": func(ctx context.Context, _ *saga.Instance[diary]) error {
				<-ctx.Done()
				return eventbus.Permanent(ctx.Err())
			},
			"breaks": func(ctx context.Context, c *saga.Instance[diary]) error {
				_, err := stepTx(ctx, c).ExecContext(ctx, "ROLLBACK")
				return eventbus.Permanent(errors.Join(err, errors.New("broken")))
			},
		} {
			r := newRig(t, db)
			consumer, err := r.diary().Subscribe(t.Context(), r.newBus(), r.store, eventbus.Subscription{Timeout: 12 * time.Second})
			check.OK(t, err)
			r.on(text, func(ctx context.Context, c *saga.Instance[diary]) error { defer r.hooks.Clear(); return h(ctx, c) })
			check.OK(t, errors.Join(noted.Publish(t.Context(), r.bus, note{text, text}), opened.Publish(t.Context(), r.bus, note{text, "open"})))
			check.Eventually(t, "the start commits, and the event comes by itself", func() bool {
				return db.Count(t, "holdfast_saga_history WHERE outcome = 'applied' AND id = '"+text+"'") == 2
			})
			check.Equal(t, "effects", db.Count(t, "effects"), 2)
			check.Equal(t, "attempts that were spent or released", r.buses[1].Stats().Retried+r.buses[1].Stats().Released, 0)
			check.OK(t, consumer.Stop(t.Context()))
			r.stopRelay()
			db.Do(t, "DROP TABLE effects")
		}
	})
}

func TestAnotherClientsEventsAreKeptAndTheirTimersFire(t *testing.T) {
	r := newRig(t, sqltest.SQLite(t))
	dedup, err := middleware.NewDedup(middleware.DedupConfig{})
	check.OK(t, err)
	_, err = r.diary().Subscribe(t.Context(), r.newBus(), r.store, eventbus.Subscription{
		Middleware: []eventbus.HandleMiddleware{dedup.Handle},
		Foreign: &eventbus.Foreign{
			Topics: []string{"legacy"}, ID: eventbus.FromHeader("uid"), Type: func(m *eventbus.Message) string { return "diary." + m.Headers["type"] },
		},
	})
	check.OK(t, err)
	send := func(kind, text string) {
		check.OK(t, r.bus.Publish(t.Context(), &eventbus.Message{
			Topic: "legacy", Headers: map[string]string{"uid": text, "type": kind}, Body: []byte(`{"For":"a","Text":"` + text + `"}`),
		}))
		r.settle()
	}
	send("noted", "orphan")
	r.comeDue()
	r.wantDead("has not started")
	r.then("open", func(c *saga.Instance[diary]) { c.After("alarm", 0) })
	send("opened", "open")
	r.wantNotes("open", "ring")
}

func TestAnEarlyEventIsReportedIfNoStartComesAndCanBeReplayedAfterOne(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		run(r, r.diary().WithConfig(saga.Config{EarlyWait: 50 * time.Millisecond}), 1)
		r.send(noted, "orphan")
		check.Contains(t, string(r.wantDead(`diary.noted: the instance has not started: the event "orphan"`)[0].Message.Body), "orphan")
		r.wantHistory("diary.noted refused")
		r.send(opened, "open")
		r.wantNotes("open")
		r.replay()
		r.send(noted, "orphan")
		r.wantNotes("open", "orphan")
	})
}

func TestAnEarlyEventThatTheStartLeavesNoStepForIsReported(t *testing.T) {
	r := newRig(t, sqltest.SQLite(t))
	run(r, r.diary(), 1)
	r.then("open", func(c *saga.Instance[diary]) { c.Finish("over") })
	r.send(noted, "early")
	r.send(opened, "open")
	r.wantDead("the instance has finished")
	r.wantNotes("open")
}

func TestAnInstanceKeepsABoundedNumberOfEarlyEvents(t *testing.T) {
	r := newRig(t, sqltest.SQLite(t))
	run(r, r.diary(), 1)
	r.send(noted, "first")
	r.settle()
	r.db.Do(t, "UPDATE holdfast_saga SET early = 1000")
	r.send(noted, "one too many")
	r.wantDead("1000 events are kept for it already")
	r.wantWaiting(1)
}

func TestAnEncryptedEarlyEventIsKeptEncrypted(t *testing.T) {
	keys, err := payload.ParseKeys("k:" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat("k", 32))))
	check.OK(t, err)
	packer, err := payload.New(payload.Config{Keys: keys, Unencrypted: []string{"#"}})
	check.OK(t, err)
	r, private := newRigWith(t, sqltest.SQLite(t), packer), noted.RequireEncryption()
	run(r, saga.New("diary", saga.Start(opened, note.instance, r.write), saga.On(private, note.instance, r.write)), 1)
	check.OK(t, private.Publish(t.Context(), r.bus, note{"a", "hunter2"}))
	r.settle()
	r.wantWaiting(1)
	check.Equal(t, "rows with the plain text", r.db.Count(t, "holdfast_outbox_delayed WHERE instr(record, CAST('hunter2' AS blob))"), 0)
	check.Equal(t, "rows whose key is the instance's ID", r.db.Count(t, "holdfast_outbox_delayed WHERE event_key = CAST('a' AS blob)"), 0)
	r.send(opened, "open")
	r.wantNotes("open", "hunter2")
	check.Equal(t, "events that went through the broker", r.db.Count(t, "holdfast_outbox WHERE topic = 'saga.diary.early'"), 0)
}
