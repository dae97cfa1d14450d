package saga_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/outbox/pgx"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(sqltest.Tests{M: m}) }

var quiet = slog.New(slog.DiscardHandler)

// note is an event that tells its step what to do.
type note struct{ For, Text string }

func (n note) instance() string { return n.For }

type diary struct{ Notes []string }

var (
	opened = eventbus.NewTopic[note]("diary.opened")
	noted  = eventbus.NewTopic[note]("diary.noted")
	echoed = eventbus.NewTopic[note]("diary.echoed")
)

// rig is a diary saga, which writes each note to its state, to the table effects and to the topic echoed.
type rig struct {
	t         *testing.T
	db        sqltest.DB
	broker    *memory.Transport
	payload   eventbus.Packer
	box       *outbox.Outbox
	store     *saga.Store
	bus       *eventbus.Bus
	buses     []*eventbus.Bus
	stopRelay func()
	echoes    check.Record[string]
	hooks     sync.Map // by a note's text: what its step does last
}

type hook = func(context.Context, *saga.Instance[diary]) error

func newRig(t *testing.T, db sqltest.DB) *rig { return newRigWith(t, db, nil) }

func newRigWith(t *testing.T, db sqltest.DB, payload eventbus.Packer) *rig {
	r := &rig{t: t, db: db, payload: payload}
	var errs [3]error
	r.broker, errs[0] = memory.New(memory.Config{})
	r.box, errs[1] = outbox.NewOn(db.On, outbox.Config{Payload: payload, PublishMiddleware: []eventbus.PublishMiddleware{addTenant}})
	r.store, errs[2] = saga.NewStore(r.box, saga.StoreConfig{Logger: quiet})
	check.OK(t, errors.Join(errs[:]...))
	check.OK(t, r.store.Migrate(t.Context()))
	db.Do(t, "CREATE TABLE effects (n integer)")
	r.bus = r.newBus()
	_, err := echoed.Subscribe(t.Context(), r.bus, func(_ context.Context, n note) error { r.echoes.Add(n.Text); return nil })
	check.OK(t, err)

	ctx, stop := context.WithCancel(context.Background())
	var relay sync.WaitGroup
	relay.Go(func() {
		check.Is(t, r.box.Serve(ctx, r.bus, outbox.RelayConfig{Poll: 10 * time.Millisecond, Logger: quiet, Lease: leader.Config{TTL: 10 * time.Second}}), nil)
	})
	r.stopRelay = func() { stop(); relay.Wait() }
	t.Cleanup(r.stopRelay)
	return r
}

type tenantKey struct{}

func addTenant(next eventbus.Publisher) eventbus.Publisher {
	return eventbus.PublisherFunc(func(ctx context.Context, msgs ...*eventbus.Message) error {
		for _, m := range msgs {
			if tenant, ok := ctx.Value(tenantKey{}).(string); ok {
				m.Headers["tenant"] = tenant
			}
		}
		return next.Publish(ctx, msgs...)
	})
}

// newBus returns one whose events have one retry, at once.
func (r *rig) newBus() *eventbus.Bus {
	bus, closeBus, err := eventbus.Provide(r.broker.Peer(), eventbus.Config{
		Service: "test", Logger: quiet, Payload: r.payload, Retry: eventbus.RetryPolicy{Retries: new(1), Delays: []time.Duration{time.Millisecond}},
	})
	check.OK(r.t, err)
	r.t.Cleanup(closeBus)
	r.buses = append(r.buses, bus)
	return bus
}

func stepTx(ctx context.Context, c *saga.Instance[diary]) outbox.Tx {
	if tx := pgx.StepTx(ctx); tx != nil {
		return outbox.Pgx(tx)
	}
	return c.Tx()
}

func (r *rig) write(ctx context.Context, c *saga.Instance[diary], n note) error {
	c.State.Notes = append(c.State.Notes, n.Text)
	if _, err := stepTx(ctx, c).ExecContext(ctx, "INSERT INTO effects VALUES (1)"); err != nil {
		return err
	}
	if err := echoed.Publish(ctx, c, n); err != nil {
		return err
	}
	if h, ok := r.hooks.Load(n.Text); ok {
		return h.(hook)(ctx, c)
	}
	return nil
}

func (r *rig) on(text string, h hook) { r.hooks.Store(text, h) }

// then is [rig.on] for what cannot fail.
func (r *rig) then(text string, f func(*saga.Instance[diary])) {
	r.on(text, func(_ context.Context, c *saga.Instance[diary]) error { f(c); return nil })
}

func (r *rig) diary(more ...saga.Step[diary]) saga.Saga[diary] {
	return saga.New("diary", append(more,
		saga.Start(opened, note.instance, r.write),
		saga.On(noted, note.instance, r.write),
		saga.Timer("alarm", func(ctx context.Context, c *saga.Instance[diary]) error { return r.write(ctx, c, note{c.ID, "ring"}) }),
	)...)
}

// run starts a replica.
func run[S any](r *rig, s saga.Saga[S], concurrency int) *eventbus.Consumer {
	r.t.Helper()
	consumer, err := s.Subscribe(r.t.Context(), r.newBus(), r.store, eventbus.Subscription{Concurrency: concurrency, Prefetch: 2 * concurrency})
	check.OK(r.t, err)
	return consumer
}

// send publishes a note for the instance "a", whose ID is its text.
func (r *rig) send(topic eventbus.Topic[note], texts ...string) {
	r.t.Helper()
	for _, text := range texts {
		m, err := topic.Message(note{"a", text})
		check.OK(r.t, err)
		m.ID = text
		check.OK(r.t, r.bus.Publish(r.t.Context(), m))
	}
}

// settle waits until the saga's group has no event left.
func (r *rig) settle() {
	r.t.Helper()
	check.Eventually(r.t, "the group has handled all", func() bool {
		unsent := r.db.Count(r.t, "holdfast_outbox WHERE done_at IS NULL")
		status, err := r.bus.Group("saga.diary").Status(r.t.Context())
		return unsent == 0 && err == nil && status.Backlog == 0 && r.db.Count(r.t, "holdfast_outbox WHERE done_at IS NULL") == 0
	})
}

func (r *rig) info() saga.Info {
	r.t.Helper()
	info, err := r.store.Find(r.t.Context(), "diary", "a")
	if !errors.Is(err, saga.ErrNotFound) {
		check.OK(r.t, err)
	}
	return info
}

func (r *rig) notes() []string {
	r.t.Helper()
	info := r.info()
	info.Saga = "diary"
	state, err := r.diary().State(info)
	check.OK(r.t, err)
	return state.Notes
}

// wantNotes checks the state, and that the table and the events agree with it.
func (r *rig) wantNotes(want ...string) {
	r.t.Helper()
	check.Eventually(r.t, fmt.Sprint("the notes are ", want), func() bool { return len(r.notes()) >= len(want) && len(r.echoes.All()) >= len(want) })
	r.settle()
	check.List(r.t, "notes", r.notes(), want...)
	check.Equal(r.t, "effects", r.db.Count(r.t, "effects"), len(want))
	check.Equal(r.t, "events", r.db.Count(r.t, "holdfast_outbox WHERE topic = 'diary.echoed'"), len(want))
}

func (r *rig) wantHistory(want ...string) {
	r.t.Helper()
	history, err := r.store.History(r.t.Context(), "diary", "a")
	check.OK(r.t, err)
	var got []string
	for _, e := range history {
		got = append(got, strings.TrimSpace(fmt.Sprint(e.Step, " ", e.Outcome, " ", e.Stage)))
	}
	check.List(r.t, "history", got, want...)
}

// wantDead waits for dead letters with these causes, in any order.
func (r *rig) wantDead(causes ...string) (dead []eventbus.Dead) {
	r.t.Helper()
	check.Eventually(r.t, fmt.Sprint("the dead letters are ", causes), func() bool {
		dead = nil
		for d, err := range r.bus.Group("saga.diary").Dead(r.t.Context(), eventbus.DeadFilter{}) {
			check.OK(r.t, err)
			dead = append(dead, d)
		}
		return len(dead) >= len(causes)
	})
	var got []string
	for _, d := range dead {
		got = append(got, d.Cause)
	}
	all := strings.Join(got, "\n")
	check.Equal(r.t, "dead letters: "+all, len(dead), len(causes))
	check.Contains(r.t, all, causes...)
	return dead
}

func (r *rig) replay() {
	r.t.Helper()
	_, err := r.bus.Group("saga.diary").Replay(r.t.Context(), eventbus.DeadFilter{All: true})
	check.OK(r.t, err)
}

// comeDue stands in for the passing of any time.
func (r *rig) comeDue() {
	r.db.Do(r.t, "UPDATE holdfast_outbox_delayed SET due_at = '2001-01-01 00:00:00'")
}

func (r *rig) wantWaiting(n int) {
	r.t.Helper()
	check.Equal(r.t, "delayed events", r.db.Count(r.t, "holdfast_outbox_delayed"), n)
}
