// Package consume is the delivery engine. Every delivery of a subscription, ordered or not, takes one path:
//
//	receive → admit → schedule → attempt → decide → settle → report
//
// One lock guards an [Engine], and its methods run with that lock held. They let go of it, through unlocked, to
// call a transport or a user's code.
package consume

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// Config describes a subscription to its engine. It is valid, and has its defaults filled in.
type Config struct {
	Group              string
	Ephemeral, Ordered bool
	Concurrency        int

	// Ready, if set, must be closed before any attempt starts.
	Ready <-chan struct{}

	// Values is the parent of every handler's context.
	Values context.Context

	// Chain is the handler with all of its middleware. Verdicts is the middleware that judges an attempt, around [Crashed].
	Chain, Verdicts transport.Handler

	// Identify, if set, finds each message's ID, key and topic before it is scheduled.
	Identify func(m *transport.Message) *guard.Crash

	// ReadOnly is nil if the broker stores retries and dead letters.
	ReadOnly *ReadOnly

	// UnmatchedWait is how long a topic may be without a member that handles it. Discarded counts an event of a topic
	// that was unbound. See [Unmatched].
	UnmatchedWait time.Duration
	Discarded     func()

	// BatchOf returns the batch handler that m is for, or nil. It is nil if there is none.
	BatchOf func(m *transport.Message) *Batch

	// AroundBatch wraps each call of a batch handler.
	AroundBatch middleware.HandleBatch

	Timeout, StuckAfter time.Duration

	// MaxHeld is how long a delivery may be held back before it is returned to the broker; 0 is no limit.
	MaxHeld time.Duration

	// MaxUnpacked bounds what the packed bodies of running attempts grow to; one alone may be larger. It is 0 if the
	// chain unpacks nothing.
	MaxUnpacked int

	// LimitsReturns says that a release would count towards a delivery limit.
	LimitsReturns bool

	Rate    float64
	Breaker *Breaker

	// Redact hides an event's secrets. Log does not block. Report is told how each attempt ended.
	Redact Redactor
	Log    func(level slog.Level, text string, args ...any)
	Report func(middleware.Settled)

	// Simulator, if set, has the clock.
	Simulator Simulator
}

// Engine runs one subscription.
type Engine struct {
	cfg     Config
	clock   Clock
	source  transport.Consumer
	yielder transport.Yielder // nil if source is none

	intake     context.Context // ends when a stop begins
	stopIntake context.CancelFunc
	work       context.Context // ends when a stop runs out of time
	cancelWork context.CancelFunc
	done       chan struct{}

	mu       sync.Mutex
	stopping bool
	tasks    int    // goroutines in the engine, asleep or not
	steps    uint64 // how often one of them has come to rest

	crew
	queues
	batches
	gate
	watch
	breaker *breaker
	rate    *rate
}

// New returns an engine that takes no deliveries yet.
func New(cfg Config) *Engine {
	e := &Engine{cfg: cfg, clock: realClock{}, done: make(chan struct{})}
	if cfg.Simulator != nil {
		e.clock = cfg.Simulator
	}
	e.intake, e.stopIntake = context.WithCancel(context.Background())
	e.work, e.cancelWork = context.WithCancel(cfg.Values)
	e.turn.L = &e.mu
	e.lines, e.resting, e.stalls = map[string]*line{}, map[*job]struct{}{}, map[string]*stall{}
	e.orphans = map[string]*orphan{}
	if cfg.Breaker != nil {
		e.breaker = newBreaker(e, *cfg.Breaker)
	}
	if cfg.Rate > 0 {
		e.rate = newRate(e)
	}
	return e
}

// Start begins to take deliveries from source.
func (e *Engine) Start(source transport.Consumer) {
	if e.cfg.Simulator != nil {
		e.cfg.Simulator.Started(source, e.activity)
	}
	e.do(func() {
		e.source = source
		e.awaitReady()
		if !e.cfg.Ephemeral { // it has nobody to leave its events to
			e.flow, _ = source.(transport.Suspender)
			e.yielder, _ = source.(transport.Yielder)
		}
		for range e.cfg.Concurrency {
			e.spawn(e.runWorker)
		}
		if e.inPlace() {
			e.spawn(e.runReceiver)
		}
	})
}

// Stop starts no more attempts. The channel is closed once those that are running have been settled.
func (e *Engine) Stop() <-chan struct{} {
	e.do(e.stop)
	return e.done
}

// Stopped is the channel of Stop, and stops nothing.
func (e *Engine) Stopped() <-chan struct{} { return e.done }

// Cancel ends the contexts of the running attempts.
func (e *Engine) Cancel() { e.cancelWork() }

func (e *Engine) stop() {
	if e.stopping {
		return
	}
	e.stopping = true
	e.stopIntake()
	e.sleeping = 0
	e.turn.Broadcast()
	e.ejectAll()
	e.breaker.stop()
	e.rate.stop()
	for j := range e.resting {
		j.rest.fire()
	}
	e.heldTooLong.stop()
	e.stopWatching()
}

// do runs f under the lock, and then whatever follows from it.
func (e *Engine) do(f func()) {
	e.mu.Lock()
	e.tasks++
	e.run(f)
}

// spawn is do on a goroutine of its own, for a caller who has the lock.
func (e *Engine) spawn(f func()) {
	e.tasks++
	go func() {
		e.mu.Lock()
		e.run(f)
	}()
}

func (e *Engine) run(f func()) {
	defer e.mu.Unlock()
	defer func() { // also if a handler ends the goroutine
		e.settleDue()
		e.regulate()
		e.rouse()
		if e.tasks--; e.tasks == 0 && e.stopping && !e.stopped() {
			close(e.done)
		}
		e.rested()
	}()
	f()
}

func (e *Engine) stopped() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

func (e *Engine) unlocked(f func()) {
	e.mu.Unlock()
	defer e.mu.Lock()
	f()
}
