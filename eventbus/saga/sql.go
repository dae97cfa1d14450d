package saga

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/sagas"
	"github.com/holdfast/holdfast/internal/sqlstore"
)

// sqlStore is one saga's part of a store.
type sqlStore struct {
	*Store
	saga *sagas.Definition
}

func (sqlStore) Now() time.Time { return time.Now() }

func (s sqlStore) Do(ctx context.Context, f func(sagas.Tx) error) error {
	return s.inTx(ctx, func(tx sqlstore.OpenTx) error { return f(&sqlTx{sqlStore: s, OpenTx: tx}) })
}

// inTx runs f under READ COMMITTED, so that what it reads after a lock is what the lock's last holder wrote.
func (s *Store) inTx(ctx context.Context, f func(sqlstore.OpenTx) error) error {
	return sqlstore.InTx(ctx, sqlstore.Guarded(s.parts.DB), sql.LevelReadCommitted, func(tx sqlstore.OpenTx) error {
		if s.schema.Dialect == sqlstore.SQLite { // a transaction waits for the write lock only if its first statement writes
			if err := s.exec(ctx, tx, `DELETE FROM {table} WHERE 1 = 0`); err != nil {
				return err
			}
		}
		return f(tx)
	})
}

func (s *Store) exec(ctx context.Context, tx sqlstore.Tx, statement string, args ...any) error {
	return s.schema.Excused(ctx, func() error { _, err := s.schema.Exec(ctx, tx, statement, args...); return err })
}

// sqlTx is a [sagas.Tx].
type sqlTx struct {
	sqlStore
	sqlstore.OpenTx
	id string
}

func (tx *sqlTx) Lock(ctx context.Context, id string, step sagas.Kind) (in *sagas.Instance, err error) {
	if tx.id = id; step != sagas.Start { // for which there mostly is none
		if in, err = tx.lock(ctx); in != nil || err != nil || step != sagas.On {
			return in, err
		}
	}
	// A plain INSERT IGNORE would take a shared lock on MySQL, and two of those cannot both become exclusive.
	err = tx.exec(ctx, tx.OpenTx, `
		INSERT INTO {table} (saga, id, status, stage, version, state, timers, early, entries, created_at, updated_at)
		VALUES ($1, $2, 'waiting', '', 0, '', '', 0, 0, {now}, {now}) `+
		tx.schema.Pick(`ON CONFLICT DO NOTHING`, `ON CONFLICT DO NOTHING`, `ON DUPLICATE KEY UPDATE id = id`), tx.saga.Name, id)
	if err != nil {
		return nil, err
	}
	if in, err = tx.lock(ctx); in == nil && err == nil {
		err = sqlstore.Unavailable(errors.New("the instance was pruned at that moment"))
	}
	return in, err
}

func (tx *sqlTx) lock(ctx context.Context) (in *sagas.Instance, err error) {
	err = tx.schema.Excused(ctx, func() error {
		return tx.schema.Each(ctx, tx.OpenTx, func(rows sqlstore.Rows) (err error) { in, err = scanInstance(rows); return err },
			tx.selectInstances("state")+` WHERE saga = $1 AND id = $2`+tx.schema.Pick(` FOR UPDATE`, ``, ` FOR UPDATE`), tx.saga.Name, tx.id)
	})
	if err != nil {
		return nil, err
	}
	return in, nil
}

func (s *Store) selectInstances(state string) string {
	return `SELECT saga, id, status, stage, version, ` + state + `, timers, early, entries, ` +
		s.schema.Millis("created_at") + `, ` + s.schema.Millis("updated_at") + ` FROM {table}`
}

func scanInstance(rows sqlstore.Rows) (*sagas.Instance, error) {
	in := new(sagas.Instance)
	var state, timers []byte
	var created, updated int64
	if err := rows.Scan(&in.Saga, &in.ID, &in.Status, &in.Stage, &in.Version, &state, &timers, &in.Early, &in.Entries, &created, &updated); err != nil {
		return nil, err
	}
	if in.Created, in.Updated = sqlstore.FromMillis(created), sqlstore.FromMillis(updated); len(state) > 0 {
		in.State = state
	}
	if len(timers) > 0 {
		if err := json.Unmarshal(timers, &in.Timers); err != nil {
			return nil, fmt.Errorf("%w: the timers of instance %q cannot be read: %w", eventbus.ErrPermanent, in.ID, err)
		}
	}
	return in, nil
}

func (tx *sqlTx) Save(ctx context.Context, in *sagas.Instance) error {
	var timers []byte
	if len(in.Timers) > 0 {
		timers, _ = json.Marshal(in.Timers) // their times were checked when they were set
	}
	p := tx.schema.Params()
	statement := `UPDATE {table} SET status = ` + p.Add(string(in.Status)) + `, stage = ` + p.Add(in.Stage) + `, version = ` + p.Add(in.Version) +
		`, state = ` + p.Add(string(in.State)) + `, timers = ` + p.Add(string(timers)) + `, early = ` + p.Add(in.Early) + `, entries = ` + p.Add(in.Entries)
	switch in.Status {
	case sagas.Waiting:
		statement += `, closed_at = {now+` + p.Add(tx.saga.EarlyWait.Milliseconds()) + `}`
	case sagas.Running:
		statement += `, closed_at = NULL`
	case sagas.Finished:
		statement += `, closed_at = {now}`
	}
	statement += `, updated_at = {now} WHERE saga = ` + p.Add(in.Saga) + ` AND id = ` + p.Add(in.ID)
	return tx.exec(ctx, tx.OpenTx, statement, p.Values...)
}

func (tx *sqlTx) Outcome(ctx context.Context, step, eventID string) (outcome sagas.Outcome, err error) {
	err = tx.schema.Excused(ctx, func() error {
		return tx.schema.Each(ctx, tx.OpenTx, func(rows sqlstore.Rows) error { return rows.Scan(&outcome) },
			`SELECT outcome FROM {table:_history} WHERE saga = $1 AND id = $2 AND event_id = $3 AND step = $4`,
			tx.saga.Name, tx.id, sqlstore.Blob(eventID), sqlstore.Readable(step))
	})
	return outcome, err
}

func (tx *sqlTx) Record(ctx context.Context, e sagas.Entry) error {
	const conflict = `ON CONFLICT (saga, id, event_id, step) DO UPDATE SET`
	return tx.exec(ctx, tx.OpenTx, `
		INSERT INTO {table:_history} (saga, id, event_id, entry, handled_at, step, outcome, stage, detail) VALUES ($1, $2, $3, $4, {now}, $5, $6, $7, $8) `+
		tx.schema.Pick(conflict, conflict, `ON DUPLICATE KEY UPDATE`)+` entry = $4, handled_at = {now}, outcome = $6, stage = $7, detail = $8`,
		tx.saga.Name, tx.id, sqlstore.Blob(e.EventID), e.Number, sqlstore.Readable(e.Step), string(e.Outcome), e.Stage, sqlstore.Readable(e.Detail))
}

func (tx *sqlTx) Publish(ctx context.Context, msgs ...*eventbus.Message) error {
	return tx.box.In(tx.OpenTx).Publish(ctx, msgs...)
}

// Cancel does without the outbox's table of delayed events, as for an operator who has not named it. The timer is then
// ignored when it comes.
func (tx *sqlTx) Cancel(ctx context.Context, eventID string) error {
	table := tx.parts.Delayed
	return tx.schema.Excused(ctx, func() error {
		usable, err := table.Usable(ctx, tx.OpenTx)
		if usable {
			_, err = table.Cancel(ctx, tx.OpenTx, eventID)
		}
		return err
	})
}

func (tx *sqlTx) TakeEarly(ctx context.Context, topic, key string, apply func(*eventbus.Message) error) error {
	table := tx.parts.Delayed
	return tx.schema.Excused(ctx, func() error {
		seqs, err := table.Lock(ctx, tx.OpenTx, topic, key)
		if err != nil {
			return err
		}
		for i, seq := range seqs {
			failure, err := sqlstore.Try(ctx, tx.OpenTx, "holdfast_saga", func() error {
				m, err := table.Read(ctx, tx.OpenTx, seq)
				if err == nil {
					m, err = packing.Unpack(ctx, tx.parts.Payload, m)
				}
				if err == nil {
					err = apply(m)
				}
				if err != nil {
					return err
				}
				return table.RemoveRows(ctx, tx.OpenTx, []int64{seq})
			})
			if err != nil { // as when a driver closes the connection of a statement that ran out of time
				return sqlstore.Unavailable(fmt.Errorf("%w: %w", sagas.ErrSpoiled, err))
			}
			if failure != nil {
				return table.Release(ctx, tx.OpenTx, seqs[i:]...)
			}
		}
		return nil
	})
}
