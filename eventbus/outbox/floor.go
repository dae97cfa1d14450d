package outbox

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/sqlstore"
)

const (
	floorRows   = 1000 // a read passes over fewer than this faster than the floor can be verified
	maxBlockers = 1000
	raiseEvery  = 500 * time.Millisecond
	floorLasts  = 5 * time.Minute // it is then found anew, in case someone has edited the table
)

// floor lets reads skip the rows that wait behind failed ones, which would otherwise all be passed over each time.
//
// Each unsent row up to seq is one of the blockers, or is behind one that has its key. That stays true until a blocker is
// finished, which any replica may do. So the blockers are looked at after each read, and not before it.
type floor struct {
	relay    *Relay
	seq      int64
	blockers []int64 // in order
	rows     int     // about how many unsent rows are under it

	raiseAt, dropAt time.Time
	horizon         horizon
}

func (f *floor) helps() bool { return f.rows >= floorRows }

func (f *floor) drop() { f.seq, f.blockers, f.rows, f.dropAt = 0, nil, 0, time.Now().Add(floorLasts) }

// above returns the condition for the rows over the floor.
func (f *floor) above(params *sqlstore.Params) string {
	if f.seq == 0 {
		return "" // a range of all rows would tempt the planner to walk the sent ones too
	}
	return ` AND o.seq > ` + params.Add(f.seq)
}

// verify lowers the floor if a blocker is finished. Otherwise it returns the blockers that are to be tried again.
func (f *floor) verify(ctx context.Context) (stands bool, retry []int64, err error) {
	box := f.relay.box
	params, left := box.schema.Params(), map[int64]bool{}
	statement := `SELECT seq, done_at IS NULL, state <> 'parked' AND (retry_at IS NULL OR retry_at <= {now}) FROM {table} WHERE ` + params.In("seq", f.blockers)
	err = box.schema.Each(ctx, box.db, func(rows sqlstore.Rows) error {
		var seq int64
		var unsent, due bool
		err := rows.Scan(&seq, &unsent, &due)
		if left[seq] = unsent; due {
			retry = append(retry, seq)
		}
		return err
	}, statement, params.Values...)
	if err != nil {
		return false, nil, err
	}
	switch i := slices.IndexFunc(f.blockers, func(seq int64) bool { return !left[seq] }); {
	case i < 0:
		return true, retry, nil
	case i == 0:
		f.drop()
	default:
		f.seq, f.blockers = f.blockers[i]-1, f.blockers[:i]
	}
	return false, nil, nil
}

// raise lifts the floor, now and then, to just under the first row that may be sent or may yet commit.
func (f *floor) raise(ctx context.Context) error {
	if time.Now().Before(f.raiseAt) {
		return nil
	}
	defer func() { f.raiseAt = time.Now().Add(raiseEvery); progress.Note(ctx) }()
	box, t := f.relay.box, f.relay.box.schema.Table
	failures, err := t.Numbers(ctx, box.db, fmt.Sprint(`SELECT f.seq`, failed(t), ` LIMIT `, maxBlockers))
	if len(failures) == 0 || time.Now().After(f.dropAt) {
		f.drop()
	}
	if err == nil && len(f.blockers) > 0 {
		_, _, err = f.verify(ctx)
	}
	if err != nil || len(failures) == 0 || len(f.blockers) >= maxBlockers {
		return err
	}
	top, err := f.horizon.advance(ctx, box)
	if err != nil || top <= f.seq {
		return err
	}

	params := t.Params()
	statement := `SELECT seq` + unsent(t) + f.above(params) + ` AND ` + params.NotIn("o.seq", failures)
	statement += ` AND ` + f.relay.notHeldBack(` AND `+params.In("f.seq + 0", failures)) + oldestFirst + t.Limit(params.Add(1))
	free, err := t.Numbers(ctx, box.db, statement, params.Values...)
	if len(free) > 0 {
		top = min(top, free[0]-1)
	}
	if slices.Sort(failures); err != nil || top <= f.seq || top < failures[0] {
		return err
	}

	var passed int
	params = t.Params()
	statement = `SELECT count(*) FROM (SELECT 1 AS one` + unsent(t) + f.above(params) + ` AND o.seq <= ` + params.Add(top) + oldestFirst +
		t.Limit(params.Add(floorRows)) + `) AS passed`
	if err := t.Row(ctx, box.db, statement, params.Values...).Scan(&passed); err != nil {
		return err
	}
	f.blockers = append(f.blockers, slices.DeleteFunc(failures, func(seq int64) bool { return seq <= f.seq || seq > top })...)
	f.seq, f.rows = top, f.rows+passed
	return nil
}
