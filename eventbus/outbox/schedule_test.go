package outbox_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

// failedLooks is a database on which each look for due events ends as fail says.
type failedLooks struct {
	sqlstore.Database
	fail func(context.Context) error
}

func (db failedLooks) Query(ctx context.Context, query string, args ...any) (sqlstore.Rows, error) {
	if strings.Contains(query, "due_at <=") {
		return nil, db.fail(ctx)
	}
	return db.Database.Query(ctx, query, args...)
}

func TestARelayThatCannotLookForDueEventsIsNotCalledMissing(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		db.On = sqlstore.Wrap(failedLooks{sqlstore.Unwrap(db.On), func(context.Context) error { return errors.New("a broken index") }})
		r, log := newRig(t, db), new(check.Log)
		r.relay(r, outbox.RelayConfig{Logger: log.Logger()})
		check.Eventually(t, "the failure is logged", func() bool { return log.Count("a broken index") > 0 })
		r.awaitRelay()
	})
}

func TestARelayWhoseLookForDueEventsHangsIsNotCalledMissing(t *testing.T) {
	db := sqltest.SQLite(t)
	db.On = sqlstore.Wrap(failedLooks{sqlstore.Unwrap(db.On), func(context.Context) error { <-t.Context().Done(); return context.Canceled }})
	r := newRig(t, db)
	r.relay(r, outbox.RelayConfig{})
	r.awaitRelay()
}

func (r *rig) awaitRelay() {
	r.t.Helper()
	check.Eventually(r.t, "the relay shows itself", func() bool {
		status, err := r.Status(r.t.Context())
		return err == nil && !status.RelayMissing
	})
}
