package saga_test

import (
	"os"
	"testing"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

// The sample has the instance a, which is running with a timer, and c, which has a kept event. See docs/reference/formats.md.
func TestVersion1InstancesGoOnWithTheirTimersAndKeptEvents(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		base := "testdata/v1/saga" + map[outbox.Dialect]string{outbox.PostgreSQL: ".postgresql", outbox.SQLite: ".sqlite", outbox.MySQL: ".mysql"}[db.Dialect]
		schema, err := os.ReadFile(base + ".sql")
		check.OK(t, err)
		rows, err := os.ReadFile(base + ".rows.sql")
		check.OK(t, err)
		db.Do(t, string(schema))
		r := newRig(t, db)
		check.List(t, "the scripts", r.store.Schema(), string(schema))
		db.Do(t, string(rows))

		run(r, r.diary(), 1)
		r.send(opened, "sleep") // a duplicate
		check.OK(t, opened.Publish(t.Context(), r.bus, note{"c", "open"}))
		r.settle()
		r.comeDue()
		check.Eventually(t, "the timer fires", func() bool { return len(r.notes()) == 2 })
		check.List(t, "the notes of a", r.notes(), "sleep", "ring")
		r.wantHistory("diary.opened applied asleep", "timer alarm applied asleep")
		info, err := r.store.Find(t.Context(), "diary", "c")
		check.OK(t, err)
		check.Equal(t, "the instance c", string(info.Status)+string(info.State), string(saga.Running)+`{"Notes":["open","early"]}`)
		r.wantDead()
	})
}
