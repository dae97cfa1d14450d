package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	scansAtOnce = 2
	maxScanned  = 64       // groups that have a snapshot, or wait for one
	maxKept     = 40 << 20 // bytes of all snapshots, besides the newest
	maxWanted   = 16       // bodies past a snapshot's bound

	// A scan hides dead letters on RabbitMQ, whose ack timeout is 30 minutes by default.
	longestScan = 10 * time.Minute

	// After a scan, the next of the same group waits ten times as long as it took, and at least this long.
	shortestRest = 2 * time.Second

	freshFor  = time.Minute // is a snapshot whose count is still right
	scanGrace = 10 * time.Second
)

var (
	errGaveWay = errors.New("it was stopped for a replay or another reader")
	errTooLong = errors.New("it reached its time limit")
	errTooMany = fmt.Errorf("it reached its limit of %d dead letters", MaxPicked)
)

// DeadLetters is what is known of a group's dead letters.
type DeadLetters struct {
	// Snapshot is the latest. Until a scan has ended it is that scan's so far, or else nil.
	*Snapshot

	// Cut says why the snapshot is of only the oldest dead letters, if it is.
	Cut error

	// Outdated says that dead letters have come or gone since, and Repaired that a replay or a purge has ended since.
	Outdated, Repaired bool

	// Scanning says that a scan is under way or waits for its turn. Read is how far it is, and Moved when it last read one.
	Scanning, First bool
	Read            int
	Moved           time.Time

	// Err is why the last scan failed.
	Err error
}

// scans keeps a snapshot of the dead letters of each group that somebody looks at. However many do, there is one scan.
type scans struct {
	*Desk
	turns *semaphore.Weighted

	mu     sync.Mutex
	groups map[string]*scanned
}

type scanned struct {
	last     *Snapshot
	cut, err error
	changed  time.Time // when a replay or a purge last ended

	building       *Snapshot
	stop           context.CancelCauseFunc
	done           chan struct{}
	started, moved time.Time

	ended, looked time.Time
	took          time.Duration
	asked         bool
	wanted        map[Fingerprint]time.Time // since when
}

// DeadLetters returns a group's dead letters and its counts within a moment. It starts a scan if one is due or, unless there has
// just been one, if again is set.
func (d *Desk) DeadLetters(ctx context.Context, group string, again bool) (DeadLetters, GroupState) {
	ctx, cancel := context.WithTimeout(ctx, Moment)
	defer cancel()
	d.runs.join(ctx)
	s, state, busy := &d.scans, d.Group(ctx, group), d.runs.isBusy(group)
	if errors.Is(state.Err, transport.ErrNoGroup) {
		return DeadLetters{}, state
	}
	s.mu.Lock()
	g := s.find(group)
	if g == nil {
		s.mu.Unlock()
		return DeadLetters{Err: fmt.Errorf("the dead letters of %d other groups wait to be read; try again in a moment", maxScanned)}, state
	}
	if g.asked = g.asked || again && g.building == nil; g.building == nil && !busy && g.isDue(state) {
		s.start(group, g)
	}
	done, fresh := g.done, time.Since(g.started) < Moment // a long scan is not worth waiting for
	if s.mu.Unlock(); done != nil && fresh {
		pace.Wait(ctx, done)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	known := DeadLetters{Snapshot: g.last, Cut: g.cut, Err: g.err, Outdated: g.isOutdated(state), Repaired: g.last != nil && g.changed.After(g.last.At)}
	if g.building != nil {
		known.Scanning, known.Read, known.Moved = true, g.building.Total, g.moved
		if known.First = g.last == nil; known.First && known.Read > 0 {
			known.Snapshot = g.building.soFar()
		}
	}
	return known, state
}

// Fetch has the next look at a group start a scan that keeps one dead letter whole, whatever its bounds. It does so once for each,
// and returns when that was.
func (d *Desk) Fetch(group string, f Fingerprint) (asked time.Time) {
	s := &d.scans
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[group]
	if g == nil {
		return time.Now()
	}
	if g.wanted[f].IsZero() {
		if len(g.wanted) == maxWanted {
			forgetOldest(g.wanted, func(at time.Time) (time.Time, bool) { return at, true })
		}
		g.asked, g.wanted[f] = true, time.Now()
	}
	return g.wanted[f]
}

// find returns nil if there is no room for another group.
func (s *scans) find(name string) *scanned {
	if s.groups[name] == nil {
		if len(s.groups) == maxScanned && !s.forgetOne(nil) {
			return nil
		}
		s.groups[name] = &scanned{wanted: map[Fingerprint]time.Time{}}
	}
	g := s.groups[name]
	g.looked = time.Now()
	return g
}

// forgetOne drops the snapshot that has not been looked at for longest.
func (s *scans) forgetOne(except *scanned) bool {
	return forgetOldest(s.groups, func(g *scanned) (time.Time, bool) { return g.looked, g.building == nil && g != except })
}

func (g *scanned) isOutdated(state GroupState) bool {
	return g.last != nil && (g.changed.After(g.last.At) || g.cut == nil && state.At.After(g.ended) && int(state.Dead) != g.last.Total)
}

func (g *scanned) isDue(state GroupState) bool {
	switch rested := time.Since(g.ended); {
	case g.changed.After(g.ended):
		return true
	case g.asked || g.last == nil || g.err != nil || errors.Is(g.cut, errGaveWay):
		return rested >= max(shortestRest, min(g.took, scanGrace))
	default:
		return rested >= max(shortestRest, 10*g.took) && (g.isOutdated(state) || rested >= freshFor)
	}
}

func (s *scans) start(name string, g *scanned) {
	ctx, stop := context.WithCancelCause(s.life)
	g.asked, g.started = false, time.Now()
	g.building, g.stop, g.done, g.moved = &Snapshot{latecomers: map[Fingerprint][]byte{}}, stop, make(chan struct{}), time.Now()
	if !s.spawn(func() { defer stop(nil); s.scan(ctx, name, g) }) {
		g.building, g.done = nil, nil
		stop(nil)
	}
}

func (s *scans) scan(ctx context.Context, name string, g *scanned) {
	err := s.turns.Acquire(ctx, 1)
	began := time.Now()
	if err == nil {
		err = s.read(ctx, name, g)
		s.turns.Release(1)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	found := g.building
	close(g.done)
	g.building, g.done, g.ended, g.took, g.err = nil, nil, time.Now(), time.Since(began), nil
	switch gaveWay := errors.Is(err, errGaveWay); {
	case gaveWay && (g.last != nil || found.Total == 0):
	case err == nil || gaveWay || errors.Is(err, errTooLong) || errors.Is(err, errTooMany):
		found.rows.close()
		found.bodies.close()
		g.last, g.cut = found, err
	default:
		g.err = err
	}
	for s.keptBytes(g) > maxKept && s.forgetOne(g) {
	}
}

func (s *scans) keptBytes(except *scanned) (n int) {
	for _, g := range s.groups {
		if g != except {
			n += g.last.bytes()
		}
	}
	return n
}

// read ends with a dead letter, and not with its context, so that RabbitMQ's go back in order.
func (s *scans) read(stopped context.Context, name string, g *scanned) error {
	s.mu.Lock()
	snapshot, stop := g.building, g.stop
	snapshot.At, g.moved = time.Now(), time.Now()
	s.mu.Unlock()
	defer time.AfterFunc(min(longestScan, cmp.Or(s.can.MaxHold, longestScan)), func() { stop(errTooLong) }).Stop()
	ctx := oversee.WithManners(stopped, oversee.Manners{GiveWay: func() { stop(errGaveWay) }})
	for d, err := range ReadDead(ctx, s.Bus.Group(name), eventbus.DeadFilter{}, scanGrace) {
		if err != nil {
			return err
		}
		if snapshot.Total == MaxPicked {
			return errTooMany
		}
		l := s.Viewer.Letter(d)
		s.mu.Lock()
		snapshot.add(l, !g.wanted[l.Fingerprint].IsZero())
		g.moved = time.Now()
		s.mu.Unlock()
	}
	return nil
}

// giveWay ends a group's scan, on any broker, since its result would be out of date.
func (s *scans) giveWay(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.groups[name]; g != nil && g.building != nil {
		g.stop(errGaveWay)
	}
}

// outdate has the next look at a group start a scan.
func (s *scans) outdate(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.groups[name]; g != nil {
		g.changed = time.Now()
	}
}

// moment waits a little for work in the background, so that a page of a small system is complete at once.
func moment(ctx context.Context, done <-chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, Moment)
	defer cancel()
	pace.Wait(ctx, done)
}
