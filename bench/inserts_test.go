package bench

import (
	"context"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
)

// BenchmarkInserts compares a handler that commits one row for each event with one that commits a batch of them.
func BenchmarkInserts(b *testing.B) {
	db := pgtest.Open(b, pgtest.Start(b).DSN(b))
	_, err := db.Exec("CREATE TABLE rows (id bigserial PRIMARY KEY, body bytea)")
	must(b, err)
	events := map[string]int{"single": 5000, "batch": 50_000}
	all := race(b, []contender{{name: "single"}, {name: "batch"}}, func(t *trial, who contender) sample {
		arrived := newTally(events[who.name])
		insert := func(ctx context.Context, msgs []*eventbus.Message) error {
			bodies := make([][]byte, len(msgs))
			for i, m := range msgs {
				bodies[i] = m.Body
			}
			if _, err := db.ExecContext(ctx, "INSERT INTO rows (body) SELECT unnest($1::bytea[])", bodies); err != nil {
				return err
			}
			for _, body := range bodies {
				arrived.note(body)
			}
			return nil
		}
		bus, s := newBus(t, openRabbit(t), eventbus.Config{}, usual, eventbus.Subscription{}), eventbus.Subscription{Group: "rows", Topics: []string{"#"}}
		subscribe := func() (c *eventbus.Consumer, err error) {
			if who.name == "batch" {
				return bus.SubscribeBatch(t.ctx, s, eventbus.Batch{Size: 500}, insert)
			}
			return bus.Subscribe(t.ctx, s, func(ctx context.Context, m *eventbus.Message) error { return insert(ctx, []*eventbus.Message{m}) })
		}
		c, err := subscribe()
		t.must(err)
		t.must(c.Stop(t.ctx))
		for first := 0; first < events[who.name]; first += 500 {
			t.must(bus.send(t.ctx, first, 500))
		}
		t.must(bus.flush(t.ctx))
		watch := startWatch()
		_, err = subscribe()
		t.must(err)
		arrived.await(t)
		return watch.stop(events[who.name])
	})
	printTable([][]string{
		{"One row for each event", "Batches of 500", "Ratio; target 10"},
		{rate.median(all["single"]), rate.median(all["batch"]), rate.ratio(all["batch"], all["single"]).String()},
	})
}
