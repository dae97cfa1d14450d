package buffer_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/testkit/windowtest"
	"github.com/holdfast/holdfast/transport"
)

// ledger is a broker with faults that keeps its own account of every event, from what callers, the
// broker and OnDrop saw. An event's ID is its index in events, which is the order of publishing.
type ledger struct {
	mu       sync.Mutex
	faults   faults
	events   []*account
	arrivals []*account // first arrivals, in order
}

type faults struct {
	down    bool
	latency time.Duration
	cuts    []cut  // of the next batches
	badKey  string // is unavailable while the others work
	fullKey string // is over quota
}

// cut breaks the link in mid-batch: some events are confirmed, and some more stored without a confirm.
type cut struct{ confirmed, unconfirmed int }

type account struct {
	index         int
	key           string
	size          int
	poison        bool
	confirmedOnly bool
	mishaps       []windowtest.Fate // of its next attempts in a window

	returned       bool
	result         error
	arrived, acked bool
	drops          []buffer.Drop
}

func (l *ledger) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *ledger) account(m *transport.Message) *account {
	i, _ := strconv.Atoi(m.ID)
	return l.events[i]
}

func (l *ledger) onDrop(d buffer.Drop) {
	l.locked(func() {
		a := l.account(d.Message)
		a.drops = append(a.drops, d)
	})
}

func (l *ledger) Publish(ctx context.Context, msgs ...*transport.Message) error {
	var latency time.Duration
	l.locked(func() { latency = l.faults.latency })
	return slow(latency, l.store)(ctx, msgs...)
}

func (l *ledger) store(_ context.Context, msgs ...*transport.Message) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.faults.down {
		return errDown
	}
	c := cut{confirmed: len(msgs)}
	if len(l.faults.cuts) > 0 {
		c, l.faults.cuts = l.faults.cuts[0], l.faults.cuts[1:]
	}
	errs := make([]error, len(msgs))
	for i, m := range msgs {
		switch a := l.account(m); {
		case i >= c.confirmed+c.unconfirmed:
			errs[i] = errUnknown
		case a.poison:
			errs[i] = transport.ErrPermanent
		case a.key == l.faults.badKey:
			errs[i] = errDown
		case a.key == l.faults.fullKey:
			errs[i] = errors.Join(transport.ErrQuota, transport.ErrNotSent)
		default:
			l.arrive(a)
			if a.acked = i < c.confirmed; !a.acked {
				errs[i] = errUnknown
			}
		}
	}
	return transport.JoinOutcomes(errs)
}

func (l *ledger) arrive(a *account) {
	if !a.arrived {
		a.arrived, l.arrivals = true, append(l.arrivals, a)
	}
}

var mishaps = []windowtest.Fate{
	{Fault: windowtest.Cut}, {Fault: windowtest.Unheard}, {Fault: windowtest.TimedOut}, {Delay: time.Second},
	{Fault: windowtest.Unsent, Err: errDown}, {Fault: windowtest.Unsent, Err: transport.ErrPermanent},
	{Fault: windowtest.Refused, Err: window.UnlessOvertaken(errUnknown, transport.ErrQuota)},
}

// model returns the same broker as a transport that has many calls in flight.
func (l *ledger) model(promise window.Order) *windowtest.Model {
	return &windowtest.Model{
		Promise:   promise,
		Stored:    func(m *transport.Message) { l.locked(func() { l.arrive(l.account(m)) }) },
		Confirmed: func(m *transport.Message) { l.locked(func() { l.account(m).acked = true }) },
		Decide: func(m *transport.Message) (f windowtest.Fate) {
			l.mu.Lock()
			defer l.mu.Unlock()
			switch a := l.account(m); {
			case l.faults.down, a.key == l.faults.badKey:
				f = windowtest.Fate{Fault: windowtest.Unsent, Err: errDown}
			case a.poison:
				f = windowtest.Fate{Fault: windowtest.Refused, Err: transport.ErrPermanent}
			case a.key == l.faults.fullKey:
				f = windowtest.Fate{Fault: windowtest.Refused, Err: errors.Join(transport.ErrQuota, transport.ErrNotSent)}
			case len(a.mishaps) > 0:
				f, a.mishaps = a.mishaps[0], a.mishaps[1:]
			}
			f.Delay += l.faults.latency
			return f
		},
	}
}

// audit compares the buffer's counts with the ledger's, while nothing is moving.
func (l *ledger) audit(t *rapid.T, got buffer.Stats) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var want buffer.Stats
	var undecided int64 // their callers still wait, so the ledger cannot tell whether they are accepted
	for _, a := range l.events {
		if fault := a.fault(); fault != "" {
			t.Fatalf("event %d %s: %+v", a.index, fault, *a)
		}
		switch {
		case len(a.drops) > 0:
			want.Dropped++
		case !a.returned:
			undecided++
		case a.result != nil:
		case a.acked:
			want.Confirmed++
		default:
			want.Held++
			want.Bytes += int64(a.size)
		}
	}
	want.Accepted = want.Confirmed + want.Held + want.Dropped
	agrees := got == want
	if undecided > 0 {
		agrees = got.Dropped == want.Dropped && got.Confirmed >= want.Confirmed && got.Held >= want.Held &&
			got.Accepted+got.Waiting <= want.Accepted+undecided
	}
	if !agrees || got.Accepted != got.Confirmed+got.Held+got.Dropped {
		t.Fatalf("the buffer has %+v; the ledger has %+v and %d undecided", got, want, undecided)
	}
}

func (a *account) fault() string {
	dropped := len(a.drops) > 0
	switch {
	case len(a.drops) > 1:
		return "was dropped twice"
	case dropped && (a.result != nil || a.confirmedOnly):
		return "was dropped without having been held"
	case dropped && a.arrived && !a.drops[0].MayHaveArrived:
		return "arrived, though its drop says that it cannot have"
	case a.result != nil && a.arrived && !transport.MayHaveArrived(a.result):
		return "arrived, though its error says that it cannot have"
	case a.confirmedOnly && a.returned && a.result == nil && !a.acked:
		return "is confirmed-only, and returned nil without a confirm"
	}
	return ""
}

// auditOrder checks first arrivals: per key, or overall.
func (l *ledger) auditOrder(t *rapid.T, overall bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	latest := map[string]int{}
	for _, a := range l.arrivals {
		lane := a.key
		if overall {
			lane = ""
		}
		if a.index < latest[lane] {
			t.Fatalf("event %d first arrived after event %d", a.index, latest[lane])
		}
		latest[lane] = a.index
	}
}
