package bench

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
)

// BenchmarkInserts compares a handler that commits one row for each event with one that commits a batch of them.
func BenchmarkInserts(b *testing.B) {
	server := pgtest.StartDurable(b)
	table := [][]string{{"The database", "Its round trip", "One row for each event", "Batches of 500", "Ratio; target 10"}}
	for _, link := range []struct {
		name, title string
		added       time.Duration
	}{{"local", "On the same machine", 0}, {"remote", "Behind a delay", time.Millisecond}} {
		b.Run(link.name, func(b *testing.B) {
			dsn := server.DSN(b)
			if link.added > 0 {
				proxy := faultnet.New(b, server.Addr())
				proxy.Over(faultnet.NewWire(faultnet.Shape{RoundTrip: link.added}))
				dsn = strings.Replace(dsn, server.Addr(), proxy.Addr(), 1)
			}
			db := pgtest.Open(b, dsn)
			trip, all := roundTrip(b, db), raceInserts(b, db)
			table = append(table, []string{
				link.title, fmt.Sprintf("%.2f ms", trip.Seconds()*1000),
				rate.median(all["single"]), rate.median(all["batch"]), rate.ratio(all["batch"], all["single"]).String(),
			})
		})
	}
	printTable(table)
}

// roundTrip is measured, since timers make a short delay longer than was asked for.
func roundTrip(b *testing.B, db *sql.DB) time.Duration {
	const pings = 200
	must(b, db.Ping())
	began := time.Now()
	for range pings {
		must(b, db.Ping())
	}
	return time.Since(began) / pings
}

func raceInserts(b *testing.B, db *sql.DB) results {
	_, err := db.Exec("CREATE TABLE rows (id bigserial PRIMARY KEY, body bytea)")
	must(b, err)
	events := map[string]int{"single": 2000, "batch": 50_000}
	return race(b, []contender{{name: "single"}, {name: "batch"}}, func(t *trial, who contender) sample {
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
}
