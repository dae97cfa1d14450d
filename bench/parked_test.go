package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
)

// BenchmarkParked times other keys while a parked row has twice -rows behind it, and while there is none.
func BenchmarkParked(b *testing.B) {
	db, rows := startDatabase(b), *outboxRows/2
	all := race(b, []contender{{name: "clear"}, {name: "parked"}}, func(t *trial, who contender) sample {
		db.exec(t, "CHECKPOINT")
		box := db.filled(t, usual, rows)
		const columns = "event_id, topic, event_key, record"
		db.exec(t, fmt.Sprintf("CREATE TABLE later AS SELECT * FROM %s; TRUNCATE %[1]s", t.name))
		t.atEnd(func() { db.exec(t, "DROP TABLE later") })
		if who.name == "parked" {
			db.exec(t, fmt.Sprintf(`INSERT INTO %s (%s, state, attempts)
				SELECT event_id, topic, 'stuck', record, CASE n WHEN 0 THEN 'parked' ELSE 'pending' END, (n = 0)::int
				FROM (SELECT * FROM later LIMIT 1) one, generate_series(0, %d) n ORDER BY n; ANALYZE %[1]s`, t.name, columns, 2**outboxRows))
		}
		to := newBus(t, openMemory(t), eventbus.Config{}, usual, eventbus.Subscription{})
		sent := func(n int) {
			for ; to.Stats().Confirmed < int64(n); time.Sleep(time.Millisecond) {
				t.must(t.ctx.Err())
			}
		}
		db.relay(t, box, to.Bus, outbox.RelayConfig{Poll: 5 * time.Millisecond})
		t.must(db.store(t.ctx, box, usual, rows, 1))
		sent(1)
		db.exec(t, fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM later ORDER BY seq", t.name, columns))
		watch := startWatch()
		sent(1 + rows)
		return watch.stop(rows)
	})
	printTable([][]string{
		{"Rows a second, with none parked", "Beside a parked row and its backlog", "Ratio"},
		{rate.median(all["clear"]), rate.median(all["parked"]), rate.ratio(all["parked"], all["clear"]).String()},
	})
}
