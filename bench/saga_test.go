package bench

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
)

var waitingInstances = flag.Int("instances", 100_000, "how many instances wait in the smaller database of BenchmarkSagaGrowth")

// A deposit adds to an account's state, and is passed on as an event with a key.
type (
	deposit struct {
		Account string
		Amount  int
	}
	account struct{ Balance, Deposits int }
)

func (d deposit) ref() string { return d.Account }

var (
	accountOpened = eventbus.NewTopic[deposit]("account.opened")
	depositMade   = eventbus.NewTopic[deposit]("account.deposit")
	depositBooked = eventbus.NewTopic[deposit]("account.booked").WithKey(deposit.ref)
)

const stepWorkers = 8

// bank is a database with a saga's tables.
type bank struct {
	*database
	box   *outbox.Outbox
	store *saga.Store
	rung  atomic.Int64
}

func newBank(b *testing.B, server *pgtest.Server) *bank {
	k := &bank{database: &database{DB: pgtest.Open(b, server.DSN(b))}}
	k.SetMaxIdleConns(2 * stepWorkers)
	var err error
	k.box, err = outbox.New(k.DB, outbox.Config{Dialect: outbox.PostgreSQL, Service: service})
	must(b, err)
	k.store, err = saga.NewStore(k.box, saga.StoreConfig{})
	must(b, err)
	must(b, k.store.Migrate(b.Context()))
	return k
}

// saga has each step also set a timer, if timed.
func (k *bank) saga(timed bool) saga.Saga[account] {
	book := func(ctx context.Context, c *saga.Instance[account], d deposit) error {
		c.State.Balance, c.State.Deposits = c.State.Balance+d.Amount, c.State.Deposits+1
		if timed {
			c.After("idle", 24*time.Hour)
		}
		return depositBooked.Publish(ctx, c, d)
	}
	return saga.New("account", saga.Start(accountOpened, deposit.ref, book), saga.On(depositMade, deposit.ref, book),
		saga.Timer("idle", func(ctx context.Context, c *saga.Instance[account]) error {
			k.rung.Add(1)
			return depositBooked.Publish(ctx, c, deposit{Account: c.ID})
		}))
}

// byHand is the saga's step as one transaction of plain SQL. Its history is also its record of duplicates.
func (k *bank) byHand(ctx context.Context, d deposit) error {
	tx, err := k.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	event := eventbus.DeliveryFrom(ctx)
	result, err := tx.ExecContext(ctx, `INSERT INTO history (id, event_id, step) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, d.Account, event.ID, event.Topic)
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); n == 0 {
		return err
	}
	var a account
	var state []byte
	write := `UPDATE accounts SET state = $2, updated_at = now() WHERE id = $1`
	if err = tx.QueryRowContext(ctx, `SELECT state FROM accounts WHERE id = $1 FOR UPDATE`, d.Account).Scan(&state); errors.Is(err, sql.ErrNoRows) {
		write = `INSERT INTO accounts (id, state) VALUES ($1, $2)`
	} else if err := errors.Join(err, json.Unmarshal(state, &a)); err != nil {
		return err
	}
	a.Balance, a.Deposits = a.Balance+d.Amount, a.Deposits+1
	state, _ = json.Marshal(a)
	if _, err := tx.ExecContext(ctx, write, d.Account, string(state)); err != nil {
		return err
	}
	if err := depositBooked.Publish(ctx, k.box.In(tx), d); err != nil {
		return err
	}
	return tx.Commit()
}

// teller is a bus with a subscription that can be stopped, so that a backlog builds up.
type teller struct {
	t         *trial
	bus       *eventbus.Bus
	subscribe func() (*eventbus.Consumer, error)
	consumer  *eventbus.Consumer
	accounts  []string
}

func (k *bank) newTeller(t *trial, byHand, timed bool) *teller {
	w := &teller{t: t, bus: newBus(t, openMemory(t), eventbus.Config{}, usual, eventbus.Subscription{}).Bus}
	sub := eventbus.Subscription{Group: "accounts", Concurrency: stepWorkers}
	w.subscribe = func() (*eventbus.Consumer, error) {
		if byHand {
			return w.bus.SubscribeRoutes(t.ctx, sub, accountOpened.Route(k.byHand), depositMade.Route(k.byHand))
		}
		return k.saga(timed).Subscribe(t.ctx, w.bus, k.store, sub)
	}
	var err error
	w.consumer, err = w.subscribe()
	t.must(err)
	for range int(4000 * turn.Seconds()) {
		w.accounts = append(w.accounts, rand.Text()) // all over the indexes
	}
	return w
}

// steps times one event for each account.
func (w *teller) steps(topic eventbus.Topic[deposit]) sample {
	w.t.must(w.consumer.Stop(w.t.ctx))
	for _, id := range w.accounts {
		w.t.must(topic.Publish(w.t.ctx, w.bus, deposit{id, 1}))
	}
	return w.timed(func() (err error) { w.consumer, err = w.subscribe(); return err })
}

// timed runs from begin until an event of each account has been handled.
func (w *teller) timed(begin func() error) sample {
	want, watch := w.bus.Stats().Handled+int64(len(w.accounts)), startWatch()
	for w.t.must(begin()); w.bus.Stats().Handled < want; time.Sleep(2 * time.Millisecond) {
		w.t.must(w.t.ctx.Err())
	}
	return watch.stop(len(w.accounts))
}

// BenchmarkSagaStep compares a saga's step with a hand-written transaction that does the same.
func BenchmarkSagaStep(b *testing.B) {
	k := newBank(b, pgtest.StartDurable(b))
	_, err := k.Exec(`
		CREATE TABLE accounts (id text PRIMARY KEY, state text NOT NULL, updated_at timestamptz NOT NULL DEFAULT now());
		CREATE TABLE history (id text, event_id text, step text NOT NULL, handled_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (id, event_id))`)
	must(b, err)
	starts := results{}
	steps := race(b, []contender{{name: "saga"}, {name: "hand"}}, func(t *trial, who contender) sample {
		w := k.newTeller(t, who.name == "hand", false)
		starts[who.name] = append(starts[who.name], w.steps(accountOpened))
		return w.steps(depositMade)
	})
	table, c := [][]string{{"Steps a second", "A saga", "By hand", "Ratio"}}, comparison{line: line{measure: rate}}
	for i, all := range []results{starts, steps} {
		table = append(table, []string{
			[]string{"Starting an instance", "Changing one"}[i], rate.median(all["saga"]), rate.median(all["hand"]), c.against(rate.ratio(all["saga"], all["hand"]), 0.7),
		})
	}
	printTable(table)
}

// fill adds instances that wait, each with an entry and a timer. They are copied from one, which is quicker.
func (k *bank) fill(b *testing.B, instances int) {
	runTrial(b, func(t *trial) sample {
		w := k.newTeller(t, false, true)
		w.accounts = w.accounts[:1]
		w.steps(accountOpened)
		const id = `upper(left(md5(n::text), 26))`
		each := fmt.Sprintf(`, generate_series(2, %d) n`, instances)
		k.exec(t, `INSERT INTO holdfast_saga SELECT saga, `+id+`, status, stage, version, state, timers, early, entries, created_at, updated_at FROM holdfast_saga`+each)
		k.exec(t, `INSERT INTO holdfast_saga_history SELECT saga, `+id+`, event_id, step, entry, handled_at, outcome, stage, detail FROM holdfast_saga_history`+each)
		k.exec(t, `INSERT INTO holdfast_outbox_delayed (due_at, event_id, topic, event_key, record)
			SELECT due_at + n * interval '1 second' + interval '1 day', gen_random_uuid(), topic, convert_to(`+id+`, 'UTF8'), record FROM holdfast_outbox_delayed`+each)
		k.exec(t, `DELETE FROM holdfast_outbox_delayed WHERE seq = 1`)
		k.exec(t, "VACUUM ANALYZE")
		k.exec(t, "CHECKPOINT")
		return sample{}
	})
}

// BenchmarkSagaGrowth times a step that sets its timer again, and a due timer, beside many and ten times as many waiting instances.
func BenchmarkSagaGrowth(b *testing.B) {
	server, banks := pgtest.StartDurable(b), map[string]*bank{}
	small, large := strconv.Itoa(*waitingInstances), strconv.Itoa(10**waitingInstances)
	for i, name := range []string{small, large} {
		banks[name] = newBank(b, server)
		banks[name].fill(b, []int{1, 10}[i]**waitingInstances)
	}
	timers := results{}
	steps := race(b, []contender{{name: small}, {name: large}}, func(t *trial, who contender) sample {
		k := banks[who.name]
		w := k.newTeller(t, false, true)
		w.steps(accountOpened)
		s, rung := w.steps(depositMade), k.rung.Load()
		k.exec(t, `TRUNCATE holdfast_outbox`)
		k.exec(t, `UPDATE holdfast_outbox_delayed SET due_at = now() WHERE due_at < now() + interval '1 day'`)
		timers[who.name] = append(timers[who.name], w.timed(func() error {
			k.relay(t, k.box, w.bus, outbox.RelayConfig{})
			return nil
		}))
		if fired := k.rung.Load() - rung; fired != int64(len(w.accounts)) {
			t.Fatalf("%d of %d timers fired", fired, len(w.accounts))
		}
		return s
	})
	each := measure{func(s sample) float64 { return 1e6 / s.rate }, " µs", true}
	table, c := [][]string{{"Time for each", "Beside " + figure(float64(*waitingInstances)), "Beside ten times as many", "Ratio"}}, comparison{line: line{measure: each}}
	for i, all := range []results{steps, timers} {
		table = append(table, []string{
			[]string{"Step that sets its timer again", "Due timer, to the end of its step"}[i],
			each.median(all[small]), each.median(all[large]), c.against(each.ratio(all[large], all[small]), 1.3),
		})
	}
	printTable(table)
}
