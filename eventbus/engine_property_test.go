package eventbus_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/batch"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

// audited is a transport that counts what is settled, and fails the test if a delivery is settled twice.
type audited struct {
	*broker
	t          *testing.T
	acks, dead atomic.Int64
}

type auditedConsumer struct {
	transport.Consumer
	transport.Suspender
	a *audited
}

func (a *audited) Subscribe(ctx context.Context, s transport.Subscription) (transport.Consumer, error) {
	c, err := a.broker.Subscribe(ctx, s)
	if err != nil {
		return nil, err
	}
	return auditedConsumer{c, c.(transport.Suspender), a}, nil
}

func (c auditedConsumer) Receive(ctx context.Context) (*transport.Delivery, error) {
	d, err := c.Consumer.Receive(ctx)
	if err != nil {
		return nil, err
	}
	var settled atomic.Bool
	settle := d.Settle
	d.Settle = func(ctx context.Context, o transport.Settlement) error {
		if settled.Load() {
			c.a.t.Errorf("event %s was settled twice", d.Message.ID)
		}
		err := settle(ctx, o)
		switch settled.Store(err == nil); {
		case err != nil:
		case o.Action == transport.Ack:
			c.a.acks.Add(1)
		case o.Action == transport.DeadLetter:
			c.a.dead.Add(1)
		}
		return err
	}
	return d, nil
}

// scenario is one seeded run of the engine.
type scenario struct {
	t    *testing.T
	seed uint64
	sub  eventbus.Subscription

	entered, reported atomic.Int64 // attempts

	mu    sync.Mutex
	calls map[int]uint64
	ended map[int]bool // it has succeeded, or failed for good
	acked check.Record[int]
}

func (s *scenario) Watch(middleware.Watched) middleware.Hooks {
	return middleware.Hooks{
		Handle: func(next eventbus.Handler) eventbus.Handler {
			return func(ctx context.Context, m *eventbus.Message) error {
				err := next(ctx, m)
				s.entered.Add(1)
				return err
			}
		},
		Settled: func(o middleware.Settled) {
			if s.reported.Add(1); o.Settlement.Action == transport.Ack {
				n, _ := strconv.Atoi(o.Delivery.ID)
				s.acked.Add(n)
			}
		},
	}
}

// dice depend on the event and how often it has been handled, and not on how goroutines were scheduled.
func (s *scenario) dice(n int) *rand.Rand {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[n]++
	return rand.New(rand.NewPCG(s.seed, uint64(n)<<32|s.calls[n]))
}

func (s *scenario) handle(ctx context.Context, ns []int) error {
	s.mu.Lock()
	for i, n := range ns {
		if before := n - 10; s.sub.Ordered && before >= 0 && !s.ended[before] && !slices.Contains(ns[:i], before) {
			s.t.Errorf("%d began before %d had ended", n, before)
		}
	}
	s.mu.Unlock()
	dice := s.dice(ns[0])
	if pace.Sleep(ctx, time.Duration(dice.IntN(3))*300*time.Millisecond); ctx.Err() != nil {
		return ctx.Err()
	}
	switch dice.IntN(30) {
	case 0:
		panic("boom")
	case 1:
		runtime.Goexit()
	case 2, 3:
		return eventbus.ErrUnavailable
	case 4, 5:
		return errBoom
	}
	results := append([]error{eventbus.Permanent(errBoom), errBoom, eventbus.RetryAfter(errBoom, 0), eventbus.ErrUnavailable}, make([]error, 26)...)
	errs, held := make([]error, len(ns)), map[int]bool{}
	for i, n := range ns {
		pick := s.dice(n).IntN(len(results))
		errs[i], held[n%10] = results[pick], held[n%10] || pick > 0 && results[pick] != nil
		s.mu.Lock()
		s.ended[n] = !held[n%10]
		s.mu.Unlock()
	}
	return eventbus.BatchResult(errs)
}

func (s *scenario) play() {
	t, dice := s.t, rand.New(rand.NewPCG(s.seed, 0))
	s.sub = eventbus.Subscription{
		Group: "g", Ordered: dice.IntN(2) == 0, Concurrency: 1 + dice.IntN(4), Prefetch: 4 + dice.IntN(40), Rate: []float64{0, 0, 0.5, 20}[dice.IntN(4)],
		Retry:   eventbus.RetryPolicy{Retries: new(-1), Delays: []time.Duration{time.Second}},
		Breaker: []*eventbus.Breaker{nil, {Failures: 2}}[dice.IntN(2)],
	}
	route := number.BatchRoute(eventbus.Batch{Size: 1 + dice.IntN(25)}, s.handle)
	if dice.IntN(2) == 0 {
		route = number.Route(func(ctx context.Context, n int) error {
			err := s.handle(ctx, []int{n})
			if errs, own := batch.Split(err, 1); own {
				return errs[0]
			}
			return err
		})
	}
	a := &audited{broker: newBroker(t, memory.Config{}), t: t}
	a.can.MaxHold = 30 * time.Second
	bus, err := eventbus.New(a, eventbus.Config{Logger: slog.New(slog.DiscardHandler), Watchers: []eventbus.Watcher{s}})
	check.OK(t, err)
	r := &rig{Bus: bus, t: t, broker: a.broker}
	members, published := []*eventbus.Consumer{r.route(s.sub, route), r.route(s.sub, route)}, 0
	for range 30 {
		switch i := dice.IntN(2); dice.IntN(10) {
		case 0:
			r.broker.restart()
		case 1:
			check.OK(t, members[i].Stop(t.Context()))
			members[i] = r.route(s.sub, route)
		case 2:
			check.OK(t, members[i].Abort(t.Context()))
			members[i] = r.route(s.sub, route)
		case 3:
			check.OK(t, r.Group("g").Pause(t.Context()))
		case 4, 5:
			check.OK(t, r.Group("g").Resume(t.Context()))
		default:
			r.count(published, published+12)
			published += 12
		}
		time.Sleep(time.Duration(dice.IntN(4)) * 300 * time.Millisecond)
	}
	check.OK(t, r.Group("g").Resume(t.Context()))
	pass(6 * time.Hour)
	health := r.Health()
	check.OK(t, r.Close(t.Context()))

	check.List(t, "the events that ended", sorted(append(s.acked.All(), r.deadNumbers()...)), span(0, published)...)
	stats := r.Stats()
	check.Equal(t, "Handled", stats.Handled, a.acks.Load())
	check.Equal(t, "DeadLettered", stats.DeadLettered, a.dead.Load())
	check.Equal(t, "the sum of the counters", stats.Handled+stats.Retried+stats.Postponed+stats.DeadLettered+stats.Released, s.entered.Load())
	check.Equal(t, "the attempts that were reported", s.reported.Load(), s.entered.Load())
	check.List(t, "the reasons", health.Reasons)
}

var engineSeeds = flag.Uint64("engine.seeds", 60, "how many scenarios the engine's property test plays")

func TestTheEngineSettlesEachDeliveryOnceAndKeepsOrderWhateverHappens(t *testing.T) {
	for seed := range *engineSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &scenario{t: t, seed: seed, calls: map[int]uint64{}, ended: map[int]bool{}}
				s.play()
			})
		})
	}
}
