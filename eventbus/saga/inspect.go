package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/sagas"
	"github.com/holdfast/holdfast/internal/sqlstore"
)

// ErrNotFound is the error for an instance that has had no event, or has been pruned.
var ErrNotFound = errors.New("there is no such instance")

const maxListed, maxHistory = 100_000, 1000

// Query picks instances. A field that is unset picks all.
type Query struct {
	// Saga is the saga's name.
	Saga string

	// Status is how far the instance has come.
	Status Status

	// Stage is what a step last gave to Enter or Finish.
	Stage string

	// Since and Until bound when the instance's first event came.
	Since, Until time.Time

	// Limit is how many of the oldest to return, up to 100,000. Unset is 100.
	Limit int
}

// List returns the instances that match, oldest first, without their State. It reads through all of a saga's instances, so
// it is for operators.
func (s *Store) List(ctx context.Context, q Query) ([]Info, error) {
	return s.listInState(ctx, q, "")
}

// listInState also requires that the status or the stage is state, unless that is empty.
func (s *Store) listInState(ctx context.Context, q Query, state string) ([]Info, error) {
	if q.Limit < 0 || q.Limit > maxListed {
		return nil, fmt.Errorf("saga: the Limit is %d; it must be from 1 to %d", q.Limit, maxListed)
	}
	p, where := s.schema.Params(), ` WHERE 1 = 1`
	if state != "" {
		where = ` WHERE ` + p.Add(sqlstore.Readable(state)) + ` IN (status, stage)`
	}
	return s.list(ctx, p, where, q)
}

// list adds q to a condition.
func (s *Store) list(ctx context.Context, p *sqlstore.Params, where string, q Query) ([]Info, error) {
	if q.Saga != "" {
		where += ` AND saga = ` + p.Add(sqlstore.Readable(q.Saga))
	}
	if q.Status != "" {
		where += ` AND status = ` + p.Add(sqlstore.Readable(string(q.Status)))
	}
	if q.Stage != "" {
		where += ` AND stage = ` + p.Add(sqlstore.Readable(q.Stage))
	}
	if !q.Since.IsZero() {
		where += ` AND created_at >= ` + p.Add(s.schema.Time(q.Since))
	}
	if !q.Until.IsZero() {
		where += ` AND created_at < ` + p.Add(s.schema.Time(q.Until))
	}
	where += ` ORDER BY created_at, saga, id LIMIT ` + p.Add(cmp.Or(q.Limit, 100))
	return s.instances(ctx, s.selectInstances("''")+where, p.Values...)
}

// Find returns one instance, or [ErrNotFound]. [Saga.State] decodes its state.
func (s *Store) Find(ctx context.Context, saga, id string) (Info, error) {
	found, err := s.instances(ctx, s.selectInstances("state")+` WHERE saga = $1 AND id = $2`, sqlstore.Readable(saga), sqlstore.Readable(id))
	if len(found) == 0 {
		return Info{}, cmp.Or(err, about(saga, id, ErrNotFound))
	}
	return found[0], nil
}

func about(saga, id string, err error) error {
	return fmt.Errorf("saga %.64q, instance %.255q: %w", saga, id, err)
}

func (s *Store) instances(ctx context.Context, query string, args ...any) (found []Info, err error) {
	err = s.schema.Each(ctx, s.parts.DB, func(rows sqlstore.Rows) error {
		in, err := scanInstance(rows)
		if err == nil {
			found = append(found, newInfo(in.Info))
		}
		return err
	}, query, args...)
	if err != nil {
		return nil, s.unread(ctx, err)
	}
	return found, nil
}

// unread words the error of a query, if it had one.
func (s *Store) unread(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if s.schema.IsOutOfReach(err) {
		err = cmp.Or(s.schema.Check(ctx, s.parts.DB), err)
	}
	return fmt.Errorf("saga: read table %s: %w", s.schema, err)
}

// History returns an instance's last 1,000 entries, oldest first. A step that failed changed nothing, and so has none.
func (s *Store) History(ctx context.Context, saga, id string) ([]Entry, error) {
	var history []Entry
	err := s.schema.Each(ctx, s.parts.DB, func(rows sqlstore.Rows) error {
		var e Entry
		var at int64
		var eventID []byte
		err := rows.Scan(&e.Number, &at, &eventID, &e.Step, &e.Outcome, &e.Stage, &e.Detail)
		e.Time, e.EventID = sqlstore.FromMillis(at), string(eventID)
		history = append(history, e)
		return err
	}, `SELECT entry, `+s.schema.Millis("handled_at")+`, event_id, step, outcome, stage, detail FROM {table:_history}
		WHERE saga = $1 AND id = $2 ORDER BY entry DESC LIMIT $3`, sqlstore.Readable(saga), sqlstore.Readable(id), maxHistory)
	if err != nil {
		return nil, about(saga, id, fmt.Errorf("read its history: %w", err))
	}
	slices.Reverse(history)
	return history, nil
}

// End finishes an instance in the stage "ended", cancels its timers, and notes why in its history. No step runs, so
// nothing is compensated. It waits for a step that is under way, and fails with [ErrNotFound] or [ErrFinished].
func (s *Store) End(ctx context.Context, saga, id, why string) error {
	err := sqlStore{s, &sagas.Definition{Name: sqlstore.Readable(saga)}}.Do(ctx, func(tx sagas.Tx) error {
		in, err := tx.Lock(ctx, sqlstore.Readable(id), sagas.Late)
		if in == nil {
			return cmp.Or(err, ErrNotFound)
		}
		return sagas.End(ctx, tx, in, fmt.Sprintf("%.1000s", why))
	})
	if err != nil {
		return about(saga, id, err)
	}
	return nil
}
