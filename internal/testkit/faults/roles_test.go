//go:build unix

package faults

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/impatient"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

const (
	topic      = "ledger.entry"
	group      = "books"
	partitions = 4
	leaseTTL   = 2 * time.Second
)

// child is a process that plays a role. Only a consumer can stop in good order: the test kills the rest.
type child struct {
	spec
	stores
	batches chan batch
}

// playRole returns nil only for a consumer that has closed its bus.
func playRole(encoded string) error {
	c := &child{batches: make(chan batch, 1)}
	if err := json.Unmarshal([]byte(encoded), &c.spec); err != nil {
		return err
	}
	go c.readInput()
	db, err := sql.Open("pgx", c.Database)
	if err != nil {
		return err
	}
	db.SetMaxIdleConns(16)
	if c.stores, err = newStores(db, c.Name); err != nil {
		return err
	}
	return map[string]func(context.Context) error{
		"spooler": c.spooler, "writer": c.writer, "relay": c.relay, "consumer": c.consumer, "nats": c.natsServer,
		"loader": c.loader, "follower": c.follower,
	}[c.Role](context.Background())
}

func (c *child) readInput() {
	for lines := json.NewDecoder(os.Stdin); ; {
		var b batch
		if lines.Decode(&b) != nil {
			os.Exit(0) // the test has ended
		}
		c.batches <- b
	}
}

// newBus returns a bus whose changes of state are reported.
func (c *child) newBus(store buffer.Store) (*eventbus.Bus, error) {
	t, err := impatient.Transport(c.URLs, c.Namespace, c.SessionTimeout)
	if err != nil {
		return nil, err
	}
	if c.NoConfirms && c.Role == "spooler" {
		t = withoutConfirms(t)
	}
	bus, err := eventbus.New(t, eventbus.Config{Service: c.Name, Buffer: buffer.Config{Store: store, OnDrop: func(d buffer.Drop) {
		n, _ := strconv.Atoi(d.Message.ID)
		tell(report{What: saysDropped, N: n})
	}}})
	if err != nil {
		return nil, err
	}
	go func() {
		was := transport.Idle
		for range time.Tick(20 * time.Millisecond) {
			if now := bus.Stats().Status.State; now != was {
				was = now
				tell(report{What: saysState, State: now})
			}
		}
	}()
	return bus, nil
}

// publishEach answers each batch with the outcome of publish.
func (c *child) publishEach(publish func(batch, []*eventbus.Message) error) error {
	tell(report{What: saysReady})
	for {
		b := <-c.batches
		var msgs []*eventbus.Message
		for i, key := range b.Keys {
			id := strconv.Itoa(b.First + i)
			msgs = append(msgs, &eventbus.Message{ID: id, Topic: topic, Key: key, Body: []byte(id)})
		}
		answer := report{What: saysAccepted, N: b.First}
		if err := publish(b, msgs); err != nil {
			slog.Warn("a batch failed", "first", b.First, "error", err)
			answer.What = saysFailed
		} else if b.RollBack {
			answer.What = saysRolledBack
		}
		tell(answer)
	}
}

func (c *child) spooler(ctx context.Context) error {
	store, err := disk.Open(c.Path)
	if err != nil {
		return err
	}
	bus, err := c.newBus(store)
	if err != nil {
		return err
	}
	return c.publishEach(func(_ batch, msgs []*eventbus.Message) error { return bus.Publish(ctx, msgs...) })
}

func (c *child) writer(ctx context.Context) error {
	return c.publishEach(func(b batch, msgs []*eventbus.Message) error {
		tx, err := c.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if _, err := tx.ExecContext(ctx, "INSERT INTO batches VALUES ($1, $2)", b.First, len(msgs)); err != nil {
			return err
		}
		if err := c.outbox.In(tx).Publish(ctx, msgs...); err != nil || b.RollBack {
			return err
		}
		return tx.Commit()
	})
}

func (c *child) relay(ctx context.Context) error {
	bus, err := c.newBus(nil)
	if err != nil {
		return err
	}
	relay, err := outbox.NewRelay(c.outbox, bus, outbox.RelayConfig{RetryDelay: 50 * time.Millisecond})
	if err != nil {
		return err
	}
	tell(report{What: saysReady})
	return c.lease.Run(ctx, relay.Run, c.keepWriting)
}

// keepWriting makes fenced writes. Like a leader that has not noticed a pause, it makes one more after
// its term has ended, so that nothing but the fence can keep it out.
func (c *child) keepWriting(ctx context.Context, term *leader.Term) error {
	token := int(term.Token())
	for leading := true; leading; {
		leading = pace.Sleep(ctx, 50*time.Millisecond)
		err := c.fencedWrite(context.WithoutCancel(ctx), term)
		switch {
		case err == nil:
			tell(report{What: saysWritten, N: token})
		case errors.Is(err, leader.ErrLost):
			tell(report{What: saysFenced, N: token})
		default:
			slog.Warn("a fenced write failed", "token", token, "error", err)
			leading = true // the last write must get an answer
			time.Sleep(50 * time.Millisecond)
		}
	}
	tell(report{What: saysEnded, N: token})
	return nil
}

func (c *child) fencedWrite(ctx context.Context, term *leader.Term) error {
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := term.Fence(ctx, tx); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, "INSERT INTO fenced_writes (token) VALUES ($1)", term.Token()); err != nil {
		return err
	}
	return tx.Commit()
}

func (c *child) consumer(ctx context.Context) error {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	bus, err := c.newBus(nil)
	if err != nil {
		return err
	}
	sub := eventbus.Subscription{
		Group: group, Topics: []string{topic}, Ordered: true, Concurrency: 8, Partitions: partitions,
		// A dead letter would count as lost, so an event is tried for as long as the database is away.
		Retry: middleware.RetryPolicy{Retries: new(-1), Delays: []time.Duration{200 * time.Millisecond}},
	}
	for {
		if _, err = bus.Subscribe(ctx, sub, c.apply); err == nil {
			tell(report{What: saysReady})
			<-terminated
			return bus.Close(ctx)
		}
		if !errors.Is(err, eventbus.ErrUnavailable) {
			return err
		}
		slog.Warn("subscribing failed", "error", err)
		time.Sleep(100 * time.Millisecond)
	}
}

func (c *child) apply(ctx context.Context, m *eventbus.Message) error {
	n, err := strconv.Atoi(string(m.Body))
	if err != nil {
		return eventbus.Permanent(err)
	}
	err = c.inbox.Once(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO effects (event) VALUES ($1)", n)
		return err
	})
	if err == nil {
		tell(report{What: saysHandled, N: n})
	}
	return err
}

func (c *child) natsServer(context.Context) error {
	options := &server.Options{Host: "127.0.0.1", Port: c.Port, JetStream: true, StoreDir: c.Path, NoSigs: true}
	if c.Hosted {
		natstest.Hosted(options)
	}
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	return fmt.Errorf("the server on port %d shut down", c.Port)
}
