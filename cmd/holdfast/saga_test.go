package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

func TestSagasAreListedShownAndEnded(t *testing.T) {
	type signup struct{ Name, Password string }
	began := eventbus.NewTopic[signup]("signup.began")
	signups := saga.New("signup",
		saga.Start(began, func(s signup) string { return s.Name }, func(_ context.Context, c *saga.Instance[signup], s signup) error {
			c.State = s
			c.Enter("unconfirmed")
			c.After("remind", time.Hour)
			return nil
		}),
		saga.Timer("remind", func(context.Context, *saga.Instance[signup]) error { return nil }))

	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		run := func(typed string, args ...string) *command {
			return onDatabase(t, addressOf(t, db), strings.NewReader(typed), append([]string{"saga"}, args...)...)
		}
		run("", "list").ends(1, "found no sagas", "--table")
		box, err := outbox.NewOn(db.On, outbox.Config{})
		check(t, err)
		store, err := saga.NewStore(box, saga.StoreConfig{})
		check(t, err)
		check(t, store.Migrate(t.Context()))
		bus := bustest.New(t, bustest.Config{})
		_, err = signups.Subscribe(t.Context(), bus.Bus, store, eventbus.Subscription{})
		check(t, err)
		for _, name := range []string{"ada", "\x1b[2Jeve"} {
			check(t, began.Publish(t.Context(), bus, signup{name, "hunter2"}))
		}
		bus.Wait()
		db.Do(t, "UPDATE holdfast_saga SET created_at = '2001-01-01 00:00:00' WHERE id = 'ada'")

		run("", "list").ends(0).prints("ada", `\x1b[2Jeve`, "running  unconfirmed").omits("\x1b")
		run("", "list", "--state", "unconfirmed", "--until", "7d", "--json").ends(0).prints(`"id":"ada"`, `"remind":"`).omits("eve")
		run("", "list", "--limit", "1").ends(0, "there may be more").omits("eve")
		run("", "list", "--state", "finished").ends(0, "no instance matches")
		run("", "show", "ada").ends(1, "--saga")
		run("", "show", "--saga", "signup", "bob").ends(1, "no such instance")
		run("", "show", "--saga", "signup", "ada").ends(0).prints(`"Password":"[redacted]"`, "remind at ", "OUTCOME", "signup.began", "set remind").omits("hunter2")
		run("", "show", "--saga", "signup", "ada", "--json").ends(0).prints(`"state":{"Name":"ada"`, `"outcome":"applied"`).omits("hunter2")
		run("", "show", "--saga", "signup", "ada", "--raw").ends(0).prints("hunter2")

		run("", "end", "--saga", "signup", "ada", "--dry-run").ends(0).prints("ada")
		run("no\n", "end", "--saga", "signup", "ada").ends(1, "nothing was changed")
		run("y\n", "end", "--saga", "signup", "ada", "--reason", "asked to").ends(0, "ended")
		run("", "end", "--saga", "signup", "ada", "-y").ends(1, "finished already")
		run("", "show", "--saga", "signup", "ada").ends(0).prints("finished", "asked to").omits("remind at")
		if n := db.Count(t, "holdfast_outbox_delayed"); n != 1 {
			t.Errorf("%d timers are left, want the other instance's", n)
		}
	})
}
