package ops

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
)

// Moment is the longest that a [Desk] keeps a reader waiting. After that it answers with what it knows.
const Moment = 400 * time.Millisecond

// Sources are what a [Desk] looks at. All but Bus and Logger may be unset.
type Sources struct {
	Bus       *eventbus.Bus
	Events    *eventlog.Reader
	Outbox    *outbox.Outbox
	Sagas     *saga.Store
	Contracts []Flow
	Viewer    Viewer
	Logger    *slog.Logger
}

// Desk knows the state of a system for any number of readers, at the cost of one. It asks the broker and the database in the
// background, and only while somebody looks. It is safe for concurrent use.
//
// Each part has a lock of its own, and holds it while it calls no other.
type Desk struct {
	Sources
	can transport.Capabilities

	groups  groups
	scans   scans
	runs    runs
	queries queries

	life    context.Context
	end     context.CancelFunc
	mu      sync.Mutex // keeps spawn from racing Close
	workers sync.WaitGroup
}

// NewDesk does no I/O.
func NewDesk(s Sources) *Desk {
	d := &Desk{Sources: s, can: inside.Of(s.Bus).Can}
	d.life, d.end = context.WithCancel(context.Background())
	d.groups = groups{Desk: d, known: map[string]*group{}, listed: make(chan struct{})}
	d.scans = scans{Desk: d, turns: semaphore.NewWeighted(scansAtOnce), groups: map[string]*scanned{}}
	d.runs = runs{Desk: d, id: rand.Text(), known: map[string]*run{}, stops: map[string]time.Time{}, wake: make(chan struct{}, 1), tried: make(chan struct{}), news: make(chan struct{})}
	d.queries = queries{Desk: d, turns: semaphore.NewWeighted(queriesAtOnce), known: map[string]*query{}}
	return d
}

// System names the broker.
func (d *Desk) System() string { return d.can.System }

// CanPause reports whether the transport can pause a group.
func (d *Desk) CanPause() bool { return d.can.Coordinator != nil }

// spawn runs work in the background, unless the desk is closed.
func (d *Desk) spawn(work func()) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Err() != nil {
		return false
	}
	d.workers.Go(work)
	return true
}

// Cancel tells the desk's replays and scans to end, and lets no more begin. It does not wait.
func (d *Desk) Cancel() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.end()
}

// Close stops the desk's replays and scans, and waits for them. It leaves the bus open.
func (d *Desk) Close() {
	d.Cancel()
	d.workers.Wait()
}
