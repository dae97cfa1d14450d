package saga_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

func TestPruningDoesNotWaitForAnotherInstancesOpenStep(t *testing.T) {
	const (
		instance = `INSERT INTO holdfast_saga (saga, id, status, stage, version, state, timers, early, entries, created_at, updated_at, closed_at)
			VALUES ('%s', '%s', 'finished', '', 1, '', '', 0, 1, '2001-01-01', '2001-01-01', '2001-01-01')`
		entry = `INSERT INTO holdfast_saga_history (saga, id, event_id, step, entry, handled_at, outcome, stage, detail)
			VALUES ('%s', '%s', 'e', 's', 1, '2001-01-01', 'applied', '', '')`
	)
	for _, finished := range []int{1, 20, 260} { // the plan depends on it, and the last is more than a transaction takes
		t.Run(fmt.Sprint(finished), func(t *testing.T) {
			sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
				r := newRig(t, db)
				add := func(tx sqltest.Tx, name, id string) {
					for _, statement := range []string{instance, entry} {
						_, err := tx.ExecContext(t.Context(), fmt.Sprintf(statement, name, id))
						check.OK(t, err)
					}
				}
				past := db.Tx(t)
				for i := range finished {
					add(past, "diary", fmt.Sprint("é", i))
				}
				add(past, "other", "é0")
				check.OK(t, past.Commit())
				if db.Dialect == sqlstore.MySQL {
					db.Do(t, "ANALYZE TABLE holdfast_saga, holdfast_saga_history")
				}
				step := db.Tx(t)
				add(step, "diary", "é0 and its neighbour")

				run(r, r.diary().WithConfig(saga.Config{Keep: time.Hour}), 1)
				check.Eventually(t, "the finished ones are pruned", func() bool { return db.Count(t, "holdfast_saga WHERE saga = 'diary'") == 0 })
				check.OK(t, step.Commit())
				check.Equal(t, "instances", db.Count(t, "holdfast_saga"), 2)
				check.Equal(t, "entries", db.Count(t, "holdfast_saga_history"), 2)
			})
		})
	}
}
