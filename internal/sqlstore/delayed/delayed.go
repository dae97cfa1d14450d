// Package delayed keeps the events of an outbox that are not due yet. They have a table of their own, which the first
// release does not read, and are moved to the outbox's table when their time has come.
package delayed

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/store/record"
	"github.com/holdfast/holdfast/transport"
)

// Table is the table of an outbox's delayed events. It is safe for concurrent use.
type Table struct {
	sqlstore.Schema
	outbox sqlstore.Table
	usable atomic.Bool
}

// Outbox is what sagas need of an outbox, besides its publisher.
type Outbox struct {
	DB      sqlstore.Database
	Delayed *Table
	Payload packing.Packer
}

// New returns the companion of an outbox's table. Its schema also has the companion "_relay", where a running relay
// shows that it is alive.
//
// A row's record has no DeliverAt, so it can be copied to the outbox as it is.
func New(outbox sqlstore.Table) *Table {
	statements := slices.Concat(outbox.Create("_delayed", `
	seq       {serial},
	due_at    {time} NOT NULL,
	event_id  {text:765} NOT NULL,
	topic     {text:255} NOT NULL,
	event_key {name:1024} NOT NULL,
	record    {bytes} NOT NULL`,
		sqlstore.Index{Suffix: "_due", Columns: "due_at, seq"},
		sqlstore.Index{Suffix: "_id", Columns: "event_id"},
		sqlstore.Index{Suffix: "_key", Columns: "event_key, topic"},
	), outbox.Create("_relay", `
	id      integer PRIMARY KEY,
	seen_at {time} NOT NULL`,
	))
	for i, statement := range statements {
		statements[i] = outbox.SQL(statement)
	}
	return &Table{Schema: sqlstore.Schema{Table: outbox.Beside(outbox.Name() + "_delayed"), Steps: [][]string{statements}}, outbox: outbox}
}

// Usable reports whether the table exists and the account may use it. It does not spoil a transaction if not.
func (t *Table) Usable(ctx context.Context, tx sqlstore.Tx) (bool, error) {
	if t.usable.Load() {
		return true, nil
	}
	var n int64
	var err error
	if t.Dialect == sqlstore.PostgreSQL { // where any error ends the transaction
		n, err = t.Exec(ctx, tx, `SELECT 1 FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS wanted
			HAVING bool_and(has_table_privilege(to_regclass($1), wanted))`, t.SQL("{table}"))
	} else if _, err = t.Exec(ctx, tx, `DELETE FROM {table} WHERE 1 = 0`); err == nil { // after a read, SQLite would not wait to write
		n = 1
	}
	if err != nil && !t.IsOutOfReach(err) {
		return false, err
	}
	if n > 0 {
		t.usable.Store(true)
	}
	return n > 0, nil
}

// Closed reports whether a table that is not usable is there all the same, for other accounts.
func (t *Table) Closed(ctx context.Context, q sqlstore.Querier) bool {
	version, err := t.Version(ctx, q)
	return version > 0 || t.IsForbidden(err)
}

// Need returns [sqlstore.ErrSchema] unless the table is usable.
func (t *Table) Need(ctx context.Context, tx sqlstore.Tx) error {
	var usable bool
	err := t.Excused(ctx, func() (err error) { usable, err = t.Usable(ctx, tx); return err })
	if err == nil && !usable {
		err = fmt.Errorf("%w: %s", sqlstore.ErrSchema, t.Advice())
	}
	return err
}

// Advice says what to do if the table is not usable.
func (t *Table) Advice() string {
	return fmt.Sprintf("table %s is missing, or this account may not read and write it; call the outbox's Migrate, or apply the scripts from its DelaySchema", t.SQL("{table}"))
}

// Add stores up to 1,000 events until their DeliverAt.
func (t *Table) Add(ctx context.Context, tx sqlstore.Tx, msgs []*transport.Message) error {
	args := make([]any, 0, 5*len(msgs))
	for _, m := range msgs {
		due := *m
		due.DeliverAt = time.Time{}
		args = append(args, t.Time(m.DeliverAt), sqlstore.Readable(m.ID), m.Topic, sqlstore.Blob(m.Key), record.Append(nil, &due))
	}
	_, err := t.Exec(ctx, tx, `INSERT INTO {table} (due_at, event_id, topic, event_key, record) VALUES `+sqlstore.List("(?, ?, ?, ?, ?)", len(msgs)), args...)
	return err
}

// from keeps MySQL to an index, since a scan would wait for other transactions' rows.
func (t *Table) from(index string) string {
	return ` FROM {table}` + t.Pick(``, ``, ` FORCE INDEX ({index:`+index+`})`)
}

func (t *Table) delete(index string) string {
	return t.Pick(`DELETE`, `DELETE`, `DELETE {table}`) + t.from(index)
}

// Cancel deletes the events with an ID, and returns how many there were.
func (t *Table) Cancel(ctx context.Context, tx sqlstore.Tx, id string) (int64, error) {
	return t.Exec(ctx, tx, t.delete("_id")+` WHERE event_id = $1`, sqlstore.Readable(id))
}

// CancelKey deletes the events of a topic that have a key, and returns how many there were.
func (t *Table) CancelKey(ctx context.Context, tx sqlstore.Tx, topic, key string) (int64, error) {
	return t.Exec(ctx, tx, t.delete("_key")+` WHERE event_key = $1 AND topic = $2`, sqlstore.Blob(key), topic)
}

// Lock returns the numbers of the events of a topic that have a key, oldest first, and keeps them from being moved.
func (t *Table) Lock(ctx context.Context, tx sqlstore.Querier, topic, key string) ([]int64, error) {
	seqs, err := t.Numbers(ctx, tx, `SELECT seq`+t.from("_key")+` WHERE event_key = $1 AND topic = $2`+t.Pick(` FOR UPDATE`, ``, ` FOR UPDATE`),
		sqlstore.Blob(key), topic)
	slices.Sort(seqs)
	return seqs, err
}

// Read returns the event with a number.
func (t *Table) Read(ctx context.Context, q sqlstore.Querier, seq int64) (*transport.Message, error) {
	var stored []byte
	if err := t.Row(ctx, q, `SELECT record FROM {table} WHERE seq = $1`, seq).Scan(&stored); err != nil {
		return nil, err
	}
	m, err := record.Parse(stored)
	if err != nil {
		return nil, fmt.Errorf("%w: the row cannot be read: %w", transport.ErrPermanent, err)
	}
	return m, nil
}

// Release moves the locked events with these numbers to the outbox, due or not.
func (t *Table) Release(ctx context.Context, tx sqlstore.Tx, seqs ...int64) error {
	p := t.Params()
	statement := t.outbox.SQL(`INSERT INTO {table} (event_id, topic, event_key, record)`) +
		` SELECT event_id, topic, event_key, record FROM {table} WHERE ` + p.In("seq", seqs) + ` ORDER BY due_at, seq`
	if _, err := t.Exec(ctx, tx, statement, p.Values...); err != nil {
		return err
	}
	return t.RemoveRows(ctx, tx, seqs)
}

// due selects the first rows whose time has come by the database's clock.
func (t *Table) due() string {
	return t.from("_due") + ` WHERE due_at <= {now} ORDER BY due_at, seq` + t.Limit("$1")
}

// AnyDue reports whether an event's time has come. It takes no lock.
func (t *Table) AnyDue(ctx context.Context, q sqlstore.Querier) (bool, error) {
	first, err := t.Numbers(ctx, q, `SELECT seq`+t.due(), 1)
	return len(first) > 0, err
}

// ReleaseDue moves due events to the outbox, up to the bounds, and reports whether it reached one. It passes over
// those that another transaction is cancelling.
func (t *Table) ReleaseDue(ctx context.Context, tx sqlstore.Querier, maxRows, maxBytes int) (moved int, more bool, err error) {
	var seqs []int64
	size := 0
	err = t.Each(ctx, tx, func(rows sqlstore.Rows) error {
		var seq int64
		var bytes int
		if err := rows.Scan(&seq, &bytes); err != nil || size >= maxBytes {
			return err
		}
		seqs, size = append(seqs, seq), size+bytes
		return nil
	}, `SELECT seq, length(record)`+t.due()+t.Pick(` FOR UPDATE SKIP LOCKED`, ``, ` FOR UPDATE SKIP LOCKED`), maxRows)
	if err != nil || len(seqs) == 0 {
		return 0, false, err
	}
	return len(seqs), len(seqs) == maxRows || size >= maxBytes, t.Release(ctx, tx, seqs...)
}
