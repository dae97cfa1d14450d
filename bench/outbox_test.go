package bench

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/outbox/pgx"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
	"github.com/holdfast/holdfast/transport"
)

var outboxRows = flag.Int("rows", 100_000, "how many rows an outbox has before it is drained")

// database is PostgreSQL with fsync on.
type database struct {
	*sql.DB
	server  *pgtest.Server
	dsn     string
	samples map[string]bool // the tables of rows to copy that have been made
}

func startDatabase(b *testing.B) *database {
	server := pgtest.StartDurable(b)
	dsn := server.DSN(b)
	return &database{DB: pgtest.Open(b, dsn), server: server, dsn: dsn, samples: map[string]bool{}}
}

func (d *database) exec(t *trial, statement string) {
	_, err := d.ExecContext(t.Context(), statement)
	t.must(err)
}

func (d *database) newOutbox(t *trial, cfg outbox.Config) *outbox.Outbox {
	cfg.Dialect, cfg.Service = outbox.PostgreSQL, service
	box, err := outbox.New(d.DB, cfg)
	t.must(err)
	t.must(box.Migrate(t.ctx))
	return box
}

// trialsOutbox returns an empty outbox, which is dropped when the trial ends.
func (d *database) trialsOutbox(t *trial, notify bool) *outbox.Outbox {
	t.atEnd(func() { d.exec(t, "DROP TABLE "+t.name) })
	return d.newOutbox(t, outbox.Config{Table: t.name, Notify: notify})
}

func (d *database) store(ctx context.Context, box *outbox.Outbox, l load, first, n int) error {
	tx, err := d.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := box.In(tx).Publish(ctx, l.messages(first, n)...); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

// filled returns an outbox with the given number of rows. They are copied from a sample, which is quicker.
func (d *database) filled(t *trial, l load, rows int) *outbox.Outbox {
	sample := fmt.Sprintf("sample_%d_%d", l.keys, rows)
	if !d.samples[sample] {
		box := d.newOutbox(t, outbox.Config{Table: sample, NoKeyLocks: true})
		for first := 0; first < rows; first += batch {
			t.must(d.store(t.ctx, box, l, first, min(batch, rows-first)))
		}
		d.samples[sample] = true
	}
	box := d.trialsOutbox(t, false)
	const columns = "event_id, topic, event_key, record"
	d.exec(t, fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM %s ORDER BY seq", t.name, columns, sample))
	d.exec(t, "CHECKPOINT")
	return box
}

// relay runs a relay until stop is called, or the trial ends.
func (d *database) relay(t *trial, box *outbox.Outbox, to transport.Publisher, cfg outbox.RelayConfig) (stop func()) {
	cfg.Logger = slog.New(slog.DiscardHandler)
	relay, err := outbox.NewRelay(box, to, cfg)
	t.must(err)
	lease, err := leader.New(d.DB, leader.Config{Dialect: leader.PostgreSQL, Name: t.name, Logger: cfg.Logger})
	t.must(err)
	t.must(lease.Migrate(t.ctx))
	_, stop, err = leader.Start(t.ctx, lease, []leader.Job{relay.Run})
	t.must(err)
	stop = sync.OnceFunc(stop)
	t.atEnd(stop)
	return stop
}

// drain times a relay from its start until it has marked every row.
func (d *database) drain(t *trial, box *outbox.Outbox, to *bus, cfg outbox.RelayConfig, rows int) sample {
	before, watch := to.Stats().Confirmed, startWatch()
	stop := d.relay(t, box, to.Bus, cfg)
	for left := true; left; {
		time.Sleep(2 * time.Millisecond)
		if t.must(t.ctx.Err()); to.Stats().Confirmed-before >= int64(rows) {
			t.must(d.QueryRow("SELECT EXISTS (SELECT FROM " + t.name + " WHERE done_at IS NULL)").Scan(&left))
		}
	}
	defer stop()
	return watch.stop(rows)
}

// relays times Holdfast as it drains an outbox. The bare client streams as many events, and has no database.
func relays(db func() *database, l load, unordered bool) work {
	return func(t *trial, who contender) (s sample) {
		rows := *outboxRows
		l := l
		l.async = who.name == bare
		c := who.open(t, l)
		t.must(errors.Join(c.send(t.ctx, rows, 1), c.flush(t.ctx))) // it connects
		if who.name == ours {
			s = db().drain(t, db().filled(t, l, rows), c.(*bus), outbox.RelayConfig{UnorderedWithoutKey: unordered}, rows)
		} else {
			var next atomic.Int64
			watch := startWatch()
			t.sendWhile(c, 1, 1, &next, func() bool { return next.Load() < int64(rows) })
			s = watch.stop(rows)
		}
		t.wantAll(who.nearby(t, l, c), rows+1)
		return s
	}
}

// relaying drains an outbox into a broker that keeps nothing.
func relaying(b *testing.B) func(*trial, int) (sample, float64) {
	db := startDatabase(b)
	return func(t *trial, rows int) (sample, float64) {
		arrived, box, before := newTally(rows), db.filled(t, usual, rows), heap()
		s := db.drain(t, box, newBus(t, counter{openMemory(t), arrived}, eventbus.Config{}, usual, eventbus.Subscription{}), outbox.RelayConfig{}, rows)
		arrived.await(t)
		return s, heap() - before
	}
}

func (d *database) listener(t *trial) outbox.Listener {
	l, err := pgx.NewListener(d.dsn)
	t.must(err)
	return l
}

// BenchmarkCommit times events from the return of their commit to their handler. The database and the broker are
// both a round trip away.
func BenchmarkCommit(b *testing.B) {
	table := [][]string{{"Broker", "Round trip", "Polling", "With a listener", "Target"}}
	near := startDatabase(b)
	for _, broker := range brokers {
		b.Run(broker.name, func(b *testing.B) {
			s := broker.start(b, 1)
			for _, trip := range roundTrips {
				b.Run(trip.String(), func(b *testing.B) {
					wire, proxy := faultnet.NewWire(faultnet.Shape{RoundTrip: trip}), faultnet.New(b, near.server.Addr())
					proxy.Over(wire)
					db := &database{dsn: strings.Replace(near.dsn, near.server.Addr(), proxy.Addr(), 1)}
					db.DB = pgtest.Open(b, db.dsn)
					db.SetMaxIdleConns(16)
					open := s.at(s.behind(b, wire))[0].open
					all := race(b, []contender{{"poll", open}, {"listen", open}}, db.commitToHandler)
					target := micros(2*trip + 10*time.Millisecond)
					verdict := "under " + figure(target) + " µs"
					if quantile(p50.values(all["listen"]), 0.5) >= target {
						verdict = "**short of " + figure(target) + " µs**"
					}
					table = append(table, []string{broker.name, fmt.Sprint(trip.Milliseconds(), " ms"), p50.median(all["poll"]), p50.spread(all["listen"]), verdict})
				})
			}
		})
	}
	printTable(table)
}

func (d *database) commitToHandler(t *trial, who contender) sample {
	const perSecond = 20
	l, total := load{size: 256, keys: 1000, far: true}, int(2*turn.Seconds()*perSecond)+2
	var cfg outbox.RelayConfig
	if who.name == "listen" {
		cfg.Listener = d.listener(t)
	}
	c, box, arrived := who.open(t, l).(*bus), d.trialsOutbox(t, cfg.Listener != nil), newTally(total+1)
	committed, handled, ready := make([]time.Time, total), make([]atomic.Pointer[time.Time], total+1), make(chan struct{})
	c.consume(func(body []byte) {
		if n := number(body); handled[n].CompareAndSwap(nil, new(time.Now())) && n == total {
			close(ready)
		}
		arrived.note(body)
	})
	d.relay(t, box, c.Bus, cfg)
	t.must(d.store(t.ctx, box, l, total, 1))
	pace.Wait(t.ctx, ready)
	var writers errgroup.Group
	arriving(total, perSecond, func(n int) {
		writers.Go(func() error {
			defer func() { committed[n] = time.Now() }()
			return d.store(t.ctx, box, l, n, 1)
		})
	})
	t.must(writers.Wait())
	arrived.await(t)
	took := make([]float64, total)
	for n := range took {
		took[n] = micros(handled[n].Load().Sub(committed[n]))
	}
	return sample{p50: quantile(took, 0.5)}
}

// BenchmarkNotify shows what a listener costs 64 writers, each of which commits one event at a time while a relay
// sends them to the memory transport.
func BenchmarkNotify(b *testing.B) {
	const writers = 64
	db := startDatabase(b)
	db.SetMaxIdleConns(2 * writers)
	all := race(b, []contender{{name: "poll"}, {name: "listen"}}, func(t *trial, who contender) sample {
		var cfg outbox.RelayConfig
		if who.name == "listen" {
			cfg.Listener = db.listener(t)
		}
		box, c := db.trialsOutbox(t, cfg.Listener != nil), newBus(t, openMemory(t), eventbus.Config{}, usual, eventbus.Subscription{})
		db.relay(t, box, c.Bus, cfg)
		w := writer{c, db, box}
		var next atomic.Int64
		t.sendWhile(w, writers, 1, &next, during(*turn/2))
		warm, watch := next.Load(), startWatch()
		t.sendWhile(w, writers, 1, &next, during(2**turn))
		s := watch.stop(int(next.Load() - warm))
		t.wantAll(c, int(next.Load()))
		return s
	})
	c := comparison{line: line{measure: rate}}
	printTable([][]string{
		{"Commits a second, polling", "With a listener", "Ratio"},
		{rate.median(all["poll"]), rate.median(all["listen"]), c.against(rate.ratio(all["listen"], all["poll"]), 0.9)},
	})
}

// writer is a client that publishes through an outbox.
type writer struct {
	*bus
	db  *database
	box *outbox.Outbox
}

func (w writer) send(ctx context.Context, first, n int) error {
	return w.db.store(ctx, w.box, w.load, first, n)
}
