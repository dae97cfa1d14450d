package outbox_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// newInbox returns an inbox, and a handler whose effect is a row in the table effects.
func newInbox(t *testing.T, db sqltest.DB) (*outbox.Inbox, func(group string, m transport.Message, result error) error) {
	in, err := outbox.NewInboxOn(db.On, outbox.InboxConfig{Dialect: db.Dialect, Keep: time.Hour})
	check.OK(t, err)
	check.OK(t, in.Migrate(t.Context()))
	db.Do(t, "CREATE TABLE effects (n integer)")
	return in, func(group string, m transport.Message, result error) error {
		ctx := middleware.WithDelivery(context.Background(), middleware.Delivery{Message: &m, Group: group})
		return once(ctx, db, in, func(tx outbox.Tx) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES (1)")
			return errors.Join(err, result)
		})
	}
}

func TestAnEventTakesEffectOncePerGroupEvenWhenDuplicatesRace(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		_, handle := newInbox(t, db)
		boom := errors.New("boom")
		check.Is(t, handle("g", transport.Message{ID: "a"}, boom), boom)
		check.Equal(t, "effects of a failure", db.Count(t, "effects"), 0)

		errs := make([]error, 6)
		var replicas sync.WaitGroup
		for i := range errs {
			replicas.Go(func() { errs[i] = handle([]string{"g", "other"}[i%2], transport.Message{ID: "a"}, nil) })
		}
		replicas.Wait()
		check.OK(t, errors.Join(errs...))
		check.Equal(t, "effects", db.Count(t, "effects"), 2)
	})
}

func TestTheInboxKeepsVersionsAndPrunesOnlyOldIDs(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		in, handle := newInbox(t, db)
		check.OK(t, handle("g", transport.Message{ID: "old", Key: "\xff", Version: 2}, nil))
		db.Do(t, "UPDATE holdfast_inbox SET handled_at = '2001-01-01 00:00:00'")
		check.OK(t, handle("g", transport.Message{ID: "new", Key: "\xff", Version: 1}, nil))
		check.OK(t, in.Prune(t.Context()))
		check.Equal(t, "IDs", db.Count(t, "holdfast_inbox"), 1)
		for group, want := range map[string]int64{"g": 2, "other": 0} {
			last, err := in.Last(t.Context(), group, "\xff")
			check.OK(t, err)
			check.Equal(t, "the version of "+group, last, want)
		}
	})
}

func TestARenamedGroupStillKnowsItsDuplicatesAndVersions(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		in, handle := newInbox(t, db)
		check.OK(t, handle("old", transport.Message{ID: "a", Key: "k", Version: 5}, nil))
		check.OK(t, handle("old", transport.Message{ID: "both", Key: "l", Version: 1}, nil))
		check.OK(t, handle("new", transport.Message{ID: "both", Key: "l", Version: 2}, nil))
		check.OK(t, handle("other", transport.Message{ID: "c"}, nil))
		for range 2 {
			check.OK(t, in.Rename(t.Context(), "old", "new"))
		}
		check.Names(t, in.Rename(t.Context(), "new", "new"), "that name already")
		check.Is(t, in.Rename(t.Context(), "new", ""), transport.ErrPermanent)

		check.OK(t, handle("new", transport.Message{ID: "a"}, nil))
		check.OK(t, handle("other", transport.Message{ID: "c"}, nil))
		check.Equal(t, "effects", db.Count(t, "effects"), 4)
		check.Equal(t, "records", db.Count(t, "holdfast_inbox"), 3)
		for _, c := range []struct {
			group, key string
			want       int64
		}{{"new", "k", 5}, {"new", "l", 2}, {"old", "k", 0}} {
			version, err := in.Last(t.Context(), c.group, c.key)
			check.OK(t, err)
			check.Equal(t, c.group+"'s version of "+c.key, version, c.want)
		}
	})
}
