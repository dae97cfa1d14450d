package saga_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

// The diary's later states.
type (
	page struct{ Text string }
	book struct {
		Text  string
		Pages int
	}
)

var (
	toPage = saga.Upgrade(1, func(d diary) (page, error) { return page{strings.Join(d.Notes, " ")}, nil })
	toBook = saga.Upgrade(2, func(p page) (book, error) { return book{p.Text, 1}, nil })
)

func addPage(_ context.Context, c *saga.Instance[book], n note) error {
	c.State.Text, c.State.Pages = c.State.Text+" "+n.Text, c.State.Pages+1
	return nil
}

var books = saga.New("diary", saga.Start(opened, note.instance, addPage), saga.On(noted, note.instance, addPage), saga.Late(noted, addPage))

func TestARunningInstanceSurvivesADeployAndAnOlderReplicaLeavesItAlone(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r, third := newRig(t, db), books.WithStateVersion(3, toBook, toPage)
		wantBook := func(want book) {
			t.Helper()
			check.Eventually(t, "the state is "+want.Text, func() bool {
				got, err := third.State(r.info())
				return err == nil && got == want
			})
		}
		old := run(r, r.diary(), 1)
		r.send(opened, "once")
		r.wantNotes("once")
		check.OK(t, old.Stop(t.Context()))
		upgraded := run(r, third, 1)
		r.send(noted, "upon")
		wantBook(book{"once upon", 2})
		check.OK(t, upgraded.Stop(t.Context()))

		bus := r.newBus()
		old, err := r.diary().Subscribe(t.Context(), bus, r.store, eventbus.Subscription{Retry: eventbus.RetryPolicy{Retries: new(0)}})
		check.OK(t, err)
		db.Do(t, "UPDATE holdfast_saga SET status = 'finished'") // only the newer deploy has a Late step
		r.send(noted, "a time")
		check.Eventually(t, "the old replica puts it off", func() bool { return bus.Stats().Postponed > 0 })
		check.OK(t, old.Stop(t.Context()))
		run(r, third, 1)
		wantBook(book{"once upon a time", 3})
		r.wantDead()
	})
}

func TestStateThatCannotBeReadIsRefusedByNameAndStaysAsItIs(t *testing.T) {
	for cause, c := range map[string]struct {
		saga  saga.Saga[book]
		state string
	}{
		`unknown field "Notes"`:                 {books, `{"Notes":["a"]}`},
		"no upgrade leads from its version 1":   {books.WithStateVersion(3, toBook), `{"Notes":["a"]}`},
		"the state cannot be read: invalid cha": {books, `{broken`},
	} {
		r := newRig(t, sqltest.SQLite(t))
		run(r, c.saga, 1)
		r.send(opened, "open")
		r.settle()
		r.db.Do(t, "UPDATE holdfast_saga SET version = 1, state = '"+c.state+"'")
		r.send(noted, "note")
		r.wantDead(cause)
		check.Equal(t, "the state", string(r.info().State), c.state)
	}
}

func TestABadDefinitionIsRefusedByName(t *testing.T) {
	r := newRig(t, sqltest.SQLite(t))
	start, on := saga.Start(opened, note.instance, addPage), saga.On(noted, note.instance, addPage)
	timer := saga.Timer("t", func(context.Context, *saga.Instance[book]) error { return nil })
	for cause, s := range map[string]saga.Saga[book]{
		"no Start step":              saga.New("s", on),
		`"diary.noted" is repeated`:  saga.New("s", start, on, on),
		`"diary.opened" is repeated`: saga.New("s", start, saga.On(opened, note.instance, addPage)),
		`"t" is repeated`:            saga.New("s", start, timer, timer),
		"needs a Start or On step":   saga.New("s", start, saga.Late(noted, addPage)),
		"its name must be":           saga.New("two words", start),
		"a function is nil":          saga.New("s", saga.Start(opened, nil, addPage)),
		"has a wildcard":             saga.New("s", saga.Start(eventbus.NewTopic[note]("diary.*"), note.instance, addPage)),
		"is the saga's own":          saga.New("s", saga.Start(eventbus.NewTopic[note]("saga.s.timer"), note.instance, addPage)),
		"step 2 is empty":            saga.New("s", start, saga.Step[book]{}),
		"EarlyWait is 30ns":          books.WithConfig(saga.Config{EarlyWait: 30}),
		"Keep is -1h":                books.WithConfig(saga.Config{Keep: -time.Hour}),
		"none from version 2":        books.WithStateVersion(3, toPage),
		"gives a saga_test.page":     books.WithStateVersion(2, toPage),
		"two upgrades":               books.WithStateVersion(3, toBook, toBook),
		"version is 0":               {},
	} {
		_, err := s.Subscribe(t.Context(), r.bus, r.store, eventbus.Subscription{})
		check.Names(t, err, cause)
	}

	check.Names(t, subscribeWith[struct{ Lines []struct{ total int } }](r), "total", "not exported")
	check.Names(t, subscribeWith[struct{ Last error }](r), "interface error")
	check.Names(t, subscribeWith[struct {
		time.Time
		Total int
	}](r), "embeds time.Time")
	check.OK(t, subscribeWith[struct {
		Due   *time.Time
		Extra map[string]any
	}](r))
	_, err := books.Subscribe(t.Context(), r.bus, r.store, eventbus.Subscription{Ephemeral: true})
	check.Names(t, err, "Ephemeral")
}

func subscribeWith[S any](r *rig) error {
	_, err := saga.New("s", saga.Start(opened, note.instance, func(context.Context, *saga.Instance[S], note) error { return nil })).
		Subscribe(r.t.Context(), r.bus, r.store, eventbus.Subscription{})
	return err
}

func TestASagaIsRefusedUntilEachOfItsTablesIsThere(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		box, err := outbox.NewOn(db.On, outbox.Config{})
		check.OK(t, err)
		store, err := saga.NewStore(box, saga.StoreConfig{})
		check.OK(t, err)
		for _, script := range []string{store.Schema()[0], box.Schema()[0], box.DelaySchema()[0]} {
			check.Is(t, store.Check(t.Context()), saga.ErrSchema)
			db.Do(t, script)
		}
		check.OK(t, store.Check(t.Context()))
	})
}
