package replica

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"

	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"
	_ "modernc.org/sqlite"             // registers "sqlite"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/middleware/eventlog"
)

const logKeys = "2026a:MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="

// Database gives a replica an outbox, a lease, an event log, and an inbox around its handlers.
type Database struct {
	Dialect outbox.Dialect
	DSN     string
	Migrate bool // otherwise the tables are only checked
}

type tables struct {
	db     *sql.DB
	box    *outbox.Outbox
	inbox  *outbox.Inbox
	lease  *leader.Lease
	log    *eventlog.Log
	reader *eventlog.Reader

	tx     *sql.Tx      // between Store and Commit
	token  atomic.Int64 // of the latest term
	resign func()
}

type schema interface {
	Migrate(context.Context) error
	Check(context.Context) error
}

func (d Database) open() (*tables, error) {
	db, err := sql.Open(map[outbox.Dialect]string{outbox.PostgreSQL: "pgx", outbox.SQLite: "sqlite"}[d.Dialect], d.DSN)
	if err != nil {
		return nil, err
	}
	box, boxErr := outbox.New(db, outbox.Config{Dialect: d.Dialect, Service: Service})
	inbox, inboxErr := outbox.NewInbox(db, outbox.InboxConfig{Dialect: d.Dialect})
	lease, leaseErr := leader.New(db, leader.Config{Dialect: d.Dialect, Name: "relay"})
	store, storeErr := eventlog.NewSQLStore(db, eventlog.SQLConfig{Dialect: d.Dialect})
	keys, keysErr := eventlog.ParseKeys(logKeys)
	if err := errors.Join(boxErr, inboxErr, leaseErr, storeErr, keysErr); err != nil {
		return nil, err
	}
	for _, s := range []schema{box, inbox, lease, store} {
		if d.Migrate {
			err = errors.Join(err, s.Migrate(ctx))
		}
		err = errors.Join(err, s.Check(ctx))
	}
	log, logErr := eventlog.New(store, eventlog.Config{Keys: keys})
	reader, readerErr := eventlog.NewReader(store, keys...)
	t := &tables{db: db, box: box, inbox: inbox, lease: lease, log: log, reader: reader, resign: func() {}}
	return t, errors.Join(err, logErr, readerErr)
}

// Store writes events to the outbox, in a transaction that stays open until Commit.
func (r *Replica) Store(msgs []*eventbus.Message, _ *None) (err error) {
	if r.tables.tx, err = r.tables.db.BeginTx(ctx, nil); err != nil {
		return err
	}
	return r.tables.box.In(r.tables.tx).Publish(ctx, msgs...)
}

// Commit ends the transaction of Store.
func (r *Replica) Commit(None, *None) error { return r.tables.tx.Commit() }

// Compete competes for the lease in the background, and relays the outbox while it leads.
func (r *Replica) Compete(None, *None) error {
	t := r.tables
	relay, err := outbox.NewRelay(t.box, r.bus, outbox.RelayConfig{})
	if err != nil {
		return err
	}
	lead := func(ctx context.Context, term *leader.Term) error {
		t.token.Store(term.Token())
		return relay.Run(ctx, term)
	}
	running, stop := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		must(t.lease.Run(running, lead))
	}()
	t.resign = func() {
		stop()
		<-done
	}
	return nil
}

// Token is the fencing token of the replica's latest term, or 0 if it has never led.
func (r *Replica) Token(_ None, token *int64) error {
	*token = r.tables.token.Load()
	return nil
}

// Failures lists the outbox's rows that hold back their keys.
func (r *Replica) Failures(_ None, failures *[]outbox.Failure) (err error) {
	*failures, err = r.tables.box.Failures(ctx)
	return err
}

// Discard gives up a failed row.
func (r *Replica) Discard(seq int64, _ *None) error { return r.tables.box.Discard(ctx, seq) }

// Entity is a key, as one group knows it.
type Entity struct{ Group, Key string }

// LastVersion is the version that the inbox has for an entity.
func (r *Replica) LastVersion(e Entity, version *int64) (err error) {
	*version, err = r.tables.inbox.Last(ctx, e.Group, e.Key)
	return err
}

// Records lists what the event log has for an event's ID.
func (r *Replica) Records(id string, records *[]eventlog.Record) error {
	if err := r.tables.log.Flush(ctx); err != nil {
		return err
	}
	for record, err := range r.tables.reader.Records(ctx, eventlog.Query{ID: id}) {
		if err != nil {
			return err
		}
		*records = append(*records, record)
	}
	return nil
}

// Original decrypts an event in the event log.
func (r *Replica) Original(id string, m *eventbus.Message) error {
	original, err := r.tables.reader.Original(ctx, eventlog.Ref{ID: id})
	if err == nil {
		*m = *original
	}
	return err
}

// Resend publishes an event in the event log again.
func (r *Replica) Resend(id string, _ *None) error {
	return r.tables.reader.Resend(ctx, r.bus, eventlog.Ref{ID: id})
}
