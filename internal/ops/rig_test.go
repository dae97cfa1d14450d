package ops

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

// rig is a memory broker in a bubble, whose group "g" fails the events that fails picks. Their IDs are numbers.
type rig struct {
	*testing.T
	broker   *memory.Transport
	bus      *eventbus.Bus
	consumer *eventbus.Consumer
	sent     int

	fails   atomic.Pointer[func(n int) bool]
	handled check.Record[int]

	// These count the calls of operators' transports, and let a test script them.
	inspections, sweeps atomic.Int64
	longestSweep        atomic.Int64
	readTime            time.Duration // of each dead letter
	silent              atomic.Bool   // no count is answered
	deaf                atomic.Bool   // no note is heard
}

var noRetries = eventbus.RetryPolicy{Retries: new(0)}

func inBubble(t *testing.T, retry eventbus.RetryPolicy, test func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		broker, err := memory.New(memory.Config{})
		check.OK(t, err)
		r := &rig{T: t, broker: broker}
		r.bus = r.newBus(broker)
		r.fail(func(int) bool { return true })
		r.consumer, err = r.bus.Subscribe(t.Context(), eventbus.Subscription{Group: "g", Topics: []string{"t"}, Retry: retry}, func(_ context.Context, m *eventbus.Message) error {
			n, _ := strconv.Atoi(m.ID)
			if (*r.fails.Load())(n) {
				return fmt.Errorf("event %d is %s", n, []string{"even", "odd"}[n%2])
			}
			r.handled.Add(n)
			return nil
		})
		check.OK(t, err)
		test(r)
	})
}

func (r *rig) newBus(tr transport.Transport) *eventbus.Bus {
	bus, closeBus, err := eventbus.Provide(tr, eventbus.Config{Logger: slog.New(slog.DiscardHandler)})
	check.OK(r, err)
	r.Cleanup(closeBus)
	return bus
}

func (r *rig) fail(pick func(n int) bool) { r.fails.Store(&pick) }
func (r *rig) fix()                       { r.fail(func(int) bool { return false }) }

func (r *rig) publish(n int) {
	for range n {
		check.OK(r, r.bus.Publish(r.Context(), &eventbus.Message{ID: strconv.Itoa(r.sent), Topic: "t"}))
		r.sent++
	}
}

// bury leaves n more dead letters, and returns the selection of all so far.
func (r *rig) bury(n int) Selection {
	r.publish(n)
	pass(2 * time.Minute)
	defer pass(time.Second)
	return Selection{Through: time.Now()}
}

func (r *rig) dead() int { return len(r.broker.DeadLetters("g")) }

func pass(d time.Duration) { time.Sleep(d); synctest.Wait() }

// operator returns the bus of another process.
func (r *rig) operator() *eventbus.Bus { return r.newBus(watched{r.broker.Peer(), r}) }

func (r *rig) desk() *Desk {
	d := NewDesk(Sources{Bus: r.operator(), Logger: slog.New(slog.DiscardHandler)})
	r.Cleanup(d.Close)
	return d
}

type watched struct {
	transport.Transport
	rig *rig
}

func (w watched) Capabilities() transport.Capabilities {
	can := w.Transport.Capabilities()
	can.Admin = watchedAdmin{can.Admin, w.rig}
	return can
}

type watchedAdmin struct {
	transport.Admin
	rig *rig
}

func (a watchedAdmin) Inspect(ctx context.Context, group string) (transport.GroupStatus, error) {
	if a.rig.inspections.Add(1); a.rig.silent.Load() {
		<-ctx.Done()
	}
	return a.Admin.Inspect(ctx, group)
}

func (a watchedAdmin) Sweep(ctx context.Context, s transport.Sweep) error {
	a.rig.sweeps.Add(1)
	began, decide := time.Now(), s.Decide
	defer func() { a.rig.longestSweep.Store(max(a.rig.longestSweep.Load(), int64(time.Since(began)))) }()
	s.Decide = func(d transport.Dead) (transport.Fate, bool) { time.Sleep(a.rig.readTime); return decide(d) }
	return a.Admin.Sweep(ctx, s)
}

func (a watchedAdmin) Convene(ctx context.Context, hear func([]byte)) (transport.Broadcast, error) {
	return a.Admin.(oversee.Host).Convene(ctx, func(note []byte) {
		if !a.rig.deaf.Load() {
			hear(note)
		}
	})
}

// replaying is a careful replay in the background.
type replaying struct {
	stop   context.CancelFunc
	latest atomic.Pointer[Progress]
	result func() (Progress, error)
}

func (r *rig) replay(sel Selection, count int, care Care) *replaying {
	ctx, stop := context.WithCancel(r.Context())
	p := &replaying{stop: stop}
	repair := Repair{Group: "g", Fate: transport.Replay, Picks: sel.Picks(Viewer{}), Count: count, Care: &care, Grace: time.Second, Report: func(now Progress) { p.latest.Store(&now) }}
	var running sync.WaitGroup
	result, err := Progress{}, errors.New("it has not ended")
	bus := r.operator()
	running.Go(func() { result, err = repair.Run(ctx, bus) })
	p.result = func() (Progress, error) { running.Wait(); return result, err }
	r.Cleanup(running.Wait)
	return p
}

func (p *replaying) finishes(r *rig, done, diedAgain int) {
	r.Helper()
	result, err := p.result()
	check.OK(r, err)
	check.Equal(r, "the result", result, Progress{Done: done, DiedAgain: diedAgain})
}
