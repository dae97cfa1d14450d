//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/service"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/impatient"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/mysqltest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware"
)

var (
	checkouts = flag.Int("faults.checkouts", 200, "how many checkouts a run has")
	rounds    = flag.Int("faults.rounds", 1, "how often it kills each replica, the broker and the database")
	seed      = flag.Uint64("faults.seed", 1, "picks the orders")
)

// stall is how long a run may stand still. Only a failing one waits that long.
const stall = 3 * time.Minute

func TestCheckoutsEndOnceAndAddUpThroughFaults(t *testing.T) {
	brokers := map[string]func(*testing.T) (urls []string, restart func()){
		"RabbitMQ": func(t *testing.T) ([]string, func()) {
			node := rabbittest.Start(t, rabbittest.Options{})
			return []string{node.URL()}, func() { node.Crash(); node.Restart(t) }
		},
		"NATS": func(t *testing.T) ([]string, func()) {
			server := natstest.Start(t)
			return []string{server.URL()}, server.Restart
		},
		"Kafka": func(t *testing.T) ([]string, func()) {
			cluster := kafkatest.Start(t, kafkatest.Options{Nodes: 1})
			return cluster.URLs(), func() { cluster.Crash(t)() }
		},
	}
	databases := map[string]func(*testing.T) (string, sqltest.Server){
		"PostgreSQL": func(t *testing.T) (string, sqltest.Server) { s := pgtest.Start(t); return s.DSN(t), s },
		"MySQL": func(t *testing.T) (string, sqltest.Server) {
			s := mysqltest.Start(t)
			return "mysql://" + s.DSN(t), s
		},
	}
	for _, pair := range [][2]string{{"PostgreSQL", "RabbitMQ"}, {"PostgreSQL", "NATS"}, {"PostgreSQL", "Kafka"}, {"MySQL", "NATS"}} {
		t.Run(pair[0]+"-"+pair[1], func(t *testing.T) {
			t.Parallel()
			where, server := databases[pair[0]](t)
			urls, restartBroker := brokers[pair[1]](t)
			newTrial(t, site{where, urls}).run(restartBroker, func() { server.Restart(t) })
		})
	}
}

// site is where a run's replicas work.
type site struct {
	Database string
	Brokers  []string
}

// open returns a shop that sends a tenth of its events twice, and that puts off a tenth both before and after handling them.
func (s site) open(logs io.Writer) (*Shop, func(), error) {
	db, err := openDatabase(s.Database)
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxIdleConns(20)
	logger := slog.New(slog.NewTextHandler(logs, &slog.HandlerOptions{Level: slog.LevelWarn}))
	shop, closeBus, err := newShop(db, impatient.Config(s.Brokers, "shop", 6*time.Second), eventbus.Config{
		Service: "shop", Logger: logger, Retry: eventbus.RetryPolicy{Retries: new(0)}, // no fault may cost an attempt
		PublishMiddleware: []eventbus.PublishMiddleware{duplicate}, HandleMiddleware: []eventbus.HandleMiddleware{disorder},
	}, outbox.RelayConfig{Poll: 20 * time.Millisecond, Lease: leader.Config{TTL: 5 * time.Second}})
	return shop, func() { closeBus(); _ = db.Close() }, err
}

func duplicate(next eventbus.Publisher) eventbus.Publisher {
	return eventbus.PublisherFunc(func(ctx context.Context, msgs ...*eventbus.Message) error {
		err := next.Publish(ctx, msgs...)
		if err == nil && rand.IntN(10) == 0 {
			_ = next.Publish(ctx, msgs...)
		}
		return err
	})
}

func disorder(next eventbus.Handler) eventbus.Handler {
	return func(ctx context.Context, m *eventbus.Message) error {
		if rand.IntN(10) > 0 {
			if err := next(ctx, m); err != nil || rand.IntN(10) > 0 {
				return err
			}
		}
		return middleware.Postpone(ctx, errors.New("disorder"), time.Second)
	}
}

// serveAsReplica runs a shop until its input ends, which it does when the test dies.
func serveAsReplica(encoded string) error {
	var s site
	if err := json.Unmarshal([]byte(encoded), &s); err != nil {
		return err
	}
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); os.Exit(0) }()
	shop, _, err := s.open(os.Stderr)
	if err != nil {
		return err
	}
	return shop.Run(context.Background(), service.Task(func(context.Context) error { fmt.Println("open"); return nil }))
}

// trial is one run. Its own shop only places orders, pays and audits.
type trial struct {
	t        *testing.T
	site     site
	shop     *Shop
	log      string
	stock    int
	allowed  atomic.Int64 // how many orders may be placed so far
	payments atomic.Int64
}

const items, customers, balance = 20, 100, 1_000_000

func newTrial(t *testing.T, s site) *trial {
	shop, closeShop, err := s.open(io.Discard)
	check.OK(t, err)
	t.Cleanup(closeShop)
	check.OK(t, errors.Join(shop.DB.Migrate(t.Context()), shop.Sagas.Migrate(t.Context())))
	r := &trial{t: t, site: s, shop: shop, log: filepath.Join(t.TempDir(), "log"), stock: *checkouts * 3 / 2 / items}
	for i := range customers {
		r.write(`INSERT INTO shop_accounts (customer, balance) VALUES (?, ?)`, fmt.Sprint("customer-", i), balance)
	}
	for i := range items {
		r.write(`INSERT INTO shop_stock (item, available) VALUES (?, ?)`, fmt.Sprint("item-", i), r.stock)
	}
	t.Cleanup(func() {
		if log, _ := os.ReadFile(r.log); t.Failed() {
			t.Logf("the replicas' log ends:\n%s", log[max(0, len(log)-6000):])
		}
	})
	return r
}

func (r *trial) write(statement string, args ...any) {
	_, err := r.shop.DB.Write(r.t.Context(), r.shop.DB, statement, args...)
	check.OK(r.t, err)
}

// startReplica returns its kill -9, once it has subscribed. It starts it again if it comes up before a server does.
func (r *trial) startReplica() (kill func()) {
	self, err := os.Executable()
	check.OK(r.t, err)
	encoded, err := json.Marshal(r.site)
	check.OK(r.t, err)
	log, err := os.OpenFile(r.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check.OK(r.t, err)
	defer log.Close()
	r.await("a replica to start", func() (int, bool) {
		cmd := exec.Command(self)
		cmd.Env, cmd.Stderr = append(os.Environ(), replicaVariable+"="+string(encoded), "GORACE=halt_on_error=1"), log
		_, inErr := cmd.StdinPipe()
		output, outErr := cmd.StdoutPipe()
		check.OK(r.t, errors.Join(inErr, outErr, cmd.Start()))
		if _, err := output.Read(make([]byte, 16)); err != nil {
			_ = cmd.Wait()
			return 0, false
		}
		kill = sync.OnceFunc(func() {
			_ = cmd.Process.Kill()
			if _ = cmd.Wait(); cmd.ProcessState.Exited() {
				r.t.Errorf("a replica ended by itself: %v", cmd.ProcessState)
			}
		})
		r.t.Cleanup(kill)
		return 0, true
	})
	return kill
}

// await polls until done, and fails if progress stays the same for too long.
func (r *trial) await(what string, poll func() (progress int, done bool)) {
	r.t.Helper()
	for last, since := -1, time.Now(); ; time.Sleep(100 * time.Millisecond) {
		progress, done := poll()
		if done {
			return
		}
		if progress != last {
			last, since = progress, time.Now()
		} else if time.Since(since) > stall {
			r.t.Fatalf("stalled at %d while waiting for %s; dead letters: %v", progress, what, r.dead())
		}
	}
}

// number is -1 while the database is away.
func (r *trial) number(query string) int {
	n, err := r.shop.DB.Number(r.t.Context(), query)
	if err != nil {
		return -1
	}
	return n
}

// run strikes each time that another share of the orders has begun, so that every fault meets checkouts under way.
func (r *trial) run(restartBroker, restartDatabase func()) {
	began := time.Now()
	var faults []func()
	for range 3 {
		kill := r.startReplica()
		faults = append(faults, func() { kill(); kill = r.startReplica() })
	}
	faults = []func(){faults[0], restartBroker, faults[1], restartDatabase, faults[2]}

	ctx, stop := context.WithCancel(r.t.Context())
	var shoppers sync.WaitGroup
	defer shoppers.Wait()
	defer stop()
	var next atomic.Int64
	for range 4 {
		shoppers.Go(func() {
			for n := next.Add(1); n <= int64(*checkouts) && ctx.Err() == nil; n = next.Add(1) {
				_ = until(ctx, func() (bool, error) { return n <= r.allowed.Load(), nil })
				r.buy(ctx, uint64(n))
			}
		})
	}
	strikes := *rounds * len(faults)
	share := *checkouts / strikes
	for i := range strikes {
		r.allowed.Store(int64((i + 1) * share))
		r.await("checkouts to begin", func() (int, bool) {
			n := r.number(`SELECT count(*) FROM holdfast_saga WHERE status <> 'waiting'`)
			return n, n >= i*share+share/3
		})
		faults[i%len(faults)]()
	}
	r.allowed.Store(int64(*checkouts))
	r.await("the checkouts to end", func() (int, bool) {
		n := r.number(`SELECT count(*) FROM shop_outcomes`)
		return n, n >= *checkouts
	})
	shoppers.Wait()
	r.audit()
	r.t.Logf("%d checkouts and %d faults took %v: %s", *checkouts, strikes, time.Since(began).Round(time.Second), r.ends())
}

// buy places order n, and tries until that has worked. Most customers pay, some of them before they order or with too little
// money. The time to pay is either ample, or so short that the timer races with the other events.
func (r *trial) buy(ctx context.Context, n uint64) {
	dice := rand.New(rand.NewPCG(*seed, n))
	o := Order{
		ID: fmt.Sprint("order-", n), Customer: fmt.Sprint("customer-", dice.IntN(customers)), Item: fmt.Sprint("item-", dice.IntN(items)),
		Quantity: 1 + dice.IntN(3), Total: 1 + dice.IntN(100), PayWithin: time.Hour,
	}
	pays := dice.IntN(10) > 0
	if !pays || dice.IntN(5) == 0 {
		o.PayWithin = time.Duration(dice.IntN(1000)) * time.Millisecond
	}
	if dice.IntN(10) == 0 {
		o.Total += balance
	}
	steps := []func() (bool, error){func() (bool, error) {
		return r.shop.Orders.Place(ctx, o) == nil || r.number(`SELECT count(*) FROM shop_orders WHERE id = '`+o.ID+`'`) == 1, nil
	}}
	if pays {
		payment, err := PaymentSubmitted.Message(Payment{Order: o.ID, Customer: o.Customer, Amount: o.Total})
		check.Is(r.t, err, nil)
		payment.ID = "payment-" + o.ID
		r.payments.Add(1)
		steps = append(steps, func() (bool, error) { return r.shop.Bus.Publish(buffer.Confirmed(ctx), payment) == nil, nil })
	}
	dice.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	for _, step := range steps {
		_ = until(ctx, step) // it fails only with the test
	}
}
