//go:build unix

package faults

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
)

// The application's own tables have no constraints, so only Holdfast keeps wrong rows out.
const applicationSchema = `
CREATE TABLE batches (first bigint, size int);
CREATE TABLE effects (seq bigserial, event bigint);
CREATE TABLE fenced_writes (seq bigserial, token bigint)`

// stores are Holdfast's parts in one database.
type stores struct {
	db     *sql.DB
	outbox *outbox.Outbox
	inbox  *outbox.Inbox
	lease  *leader.Lease
}

func newStores(db *sql.DB, holder string) (stores, error) {
	s := stores{db: db}
	var errs [3]error
	s.outbox, errs[0] = outbox.New(db, outbox.Config{Dialect: outbox.PostgreSQL})
	s.inbox, errs[1] = outbox.NewInbox(db, outbox.InboxConfig{Dialect: outbox.PostgreSQL})
	s.lease, errs[2] = leader.New(db, leader.Config{Dialect: leader.PostgreSQL, Name: "relay", Holder: holder, TTL: leaseTTL})
	return s, errors.Join(errs[:]...)
}

// database is a run's own PostgreSQL.
type database struct {
	t      *testing.T
	server *pgtest.Server
	url    string
}

func startDatabase(t *testing.T) *database {
	t.Helper()
	d := &database{t: t, server: pgtest.Start(t)}
	d.url = d.server.DSN(t)
	db := pgtest.Open(t, d.url)
	defer db.Close()
	s, err := newStores(db, "test")
	check.OK(t, err)
	_, err = db.ExecContext(t.Context(), applicationSchema)
	check.OK(t, errors.Join(err, s.outbox.Migrate(t.Context()), s.inbox.Migrate(t.Context()), s.lease.Migrate(t.Context())))
	return d
}

// committedBatches returns the batches whose transactions committed, whatever their writers heard.
func (d *database) committedBatches() (batches []batch) {
	sizes := d.column("SELECT size FROM batches ORDER BY first")
	for i, first := range d.column("SELECT first FROM batches ORDER BY first") {
		batches = append(batches, batch{First: first, Keys: make([]string, sizes[i])})
	}
	return batches
}

func (d *database) effects() []int { return d.column("SELECT event FROM effects ORDER BY seq") }

func (d *database) fencedWrites() []int {
	return d.column("SELECT token FROM fenced_writes ORDER BY seq")
}

func (d *database) column(query string) (values []int) {
	d.t.Helper()
	rows, err := pgtest.Open(d.t, d.url).QueryContext(d.t.Context(), query)
	check.OK(d.t, err)
	defer rows.Close()
	for rows.Next() {
		var v int
		check.OK(d.t, rows.Scan(&v))
		values = append(values, v)
	}
	check.OK(d.t, rows.Err())
	return values
}
