package ops

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	// A replay first tries so many events, and waits for as long as they took to die before, up to the longest time. That time
	// begins when they no longer wait behind a backlog, or after the longest wait.
	trialSize                  = 10
	longestTrial, longestQueue = 2 * time.Minute, 10 * time.Minute

	// It stops once so many have died again, if they are also one in so many of those that it has replayed.
	minDeaths, deathShare = 5, 10

	countEvery = time.Second

	// After the last event it watches for this long: the longer time, while the backlog is higher than it was.
	minWatch, maxWatch = 2 * time.Second, 15 * time.Second
)

// lookout learns what becomes of a careful replay's events. It cannot see a death without reading all the dead letters, since
// new ones come last. So it counts them each second, and reads them only if there are more than the replay has left.
type lookout struct {
	replay   *repairing
	picks    func(transport.Dead) bool
	group    eventbus.Group
	sweeping bool

	seed     maphash.Seed
	replayed map[uint64]struct{} // by ID

	lifetimes             map[int]time.Duration // the shortest of the trial's events, by their attempts
	trialBegan, trialEnds time.Time
	tried                 bool

	now                transport.GroupStatus
	counted, nextCount time.Time
	uncounted          error // why now is out of date
	lowestBacklog      int64
	fell               time.Time // when it came to that

	base      int64 // the dead letters that there would be with none replayed, and no new one
	arrived   int   // new dead letters
	checked   int   // how many had arrived when they were last read
	removed   bool  // somebody else has removed some, which may have hidden new ones
	unchecked bool  // that has happened since they were last read
	nextCheck time.Time
}

func newLookout(w *repairing, g eventbus.Group) lookout {
	return lookout{replay: w, picks: w.Picks, group: g, seed: maphash.MakeSeed(), replayed: map[uint64]struct{}{}, lifetimes: map[int]time.Duration{}}
}

// note is told of each event before it is replayed.
func (l *lookout) note(d transport.Dead) {
	l.replayed[maphash.String(l.seed, d.Message.ID)] = struct{}{}
	if !l.trialBegan.IsZero() {
		return
	}
	// An event's age at its death also has any time in a backlog, and earlier deaths. So the shortest is nearest the truth.
	age := longestTrial
	if !d.Time.IsZero() {
		age = min(max(d.Time.Sub(d.Message.Time), 0), longestTrial)
	}
	if known, ok := l.lifetimes[d.Attempts]; !ok || age < known {
		l.lifetimes[d.Attempts] = age
	}
	if l.replay.decided == trialSize-1 {
		l.trialBegan, l.trialEnds = time.Now(), time.Now().Add(l.trialTime())
	}
}

func (l *lookout) trialTime() time.Duration {
	lifetime := slices.Max(slices.Collect(maps.Values(l.lifetimes)))
	return lifetime + lifetime/20 + countEvery
}

func (l *lookout) onTrial() bool { return !l.trialBegan.IsZero() && !l.tried }

// trialIsQueued takes a small backlog that has stopped falling for one that is always there, and is quickly passed.
func (l *lookout) trialIsQueued() bool {
	ahead := l.now.Backlog >= worryingBacklog || l.now.Backlog > 0 && time.Since(later(l.fell, l.trialBegan)) < maxWatch
	return l.onTrial() && ahead && time.Since(l.trialBegan) < longestQueue
}

// obstacle says why nobody would learn what becomes of the next event.
func (l *lookout) obstacle() string {
	switch {
	case l.replay.Care.KeepGoing:
		return ""
	case l.uncounted != nil:
		return "the broker: " + l.uncounted.Error()
	case l.now.Paused:
		return "the group to be resumed"
	case l.now.Members == 0:
		return "the group to have a member"
	case l.trialIsQueued(), l.now.Backlog > l.lowestBacklog+maxAhead:
		return "the group to work off its backlog"
	case l.onTrial():
		return fmt.Sprintf("the first %d events to show whether they are dead-lettered again, which takes %v", trialSize, l.trialTime().Round(time.Second))
	}
	return ""
}

// look is for the time between sweeps. It returns [ErrDiesAgain], or why the broker cannot be asked.
func (l *lookout) look(ctx context.Context) error {
	if l.count(ctx); l.uncounted != nil {
		return l.uncounted
	}
	if l.trialIsQueued() || l.onTrial() && (l.now.Paused || l.now.Members == 0) {
		l.trialEnds = time.Now().Add(l.trialTime())
	}
	verdictDue := l.onTrial() && !l.counted.Before(l.trialEnds)
	if l.isSuspect() || verdictDue && l.couldStop() {
		if l.uncounted = l.check(ctx); l.uncounted != nil {
			return l.uncounted
		}
		if l.diesAgain(l.replay.DiedAgain) {
			return ErrDiesAgain
		}
	}
	l.tried = l.tried || verdictDue
	return nil
}

// count asks the broker, unless it has just done so.
func (l *lookout) count(ctx context.Context) {
	if l.replay.Care.KeepGoing || time.Now().Before(l.nextCount) {
		return
	}
	began := time.Now()
	status, err := countGroup(ctx, l.group)
	if l.uncounted, l.nextCount = err, time.Now().Add(max(countEvery, min(4*time.Since(began), 5*countEvery))); err != nil {
		return
	}
	if l.counted.IsZero() {
		l.base, l.lowestBacklog = status.Dead, status.Backlog
	}
	if l.now, l.counted = status, began; status.Backlog < l.lowestBacklog {
		l.lowestBacklog, l.fell = status.Backlog, began
	}
	switch arrived := int(status.Dead-l.base) + l.replay.Done; {
	case arrived >= l.arrived:
		l.arrived = arrived
	case !l.sweeping: // when the count may lack those that the sweep hides
		l.base, l.removed, l.unchecked = l.base-int64(l.arrived-arrived), true, true
	}
}

func (l *lookout) diesAgain(deaths int) bool {
	return deaths >= minDeaths && deaths*deathShare >= l.replay.decided
}

// couldStop reports whether the replay would have to, if all the dead letters that are new were its own.
func (l *lookout) couldStop() bool {
	return l.replay.decided > 0 && (l.unchecked || l.arrived > l.checked && l.diesAgain(l.replay.DiedAgain+l.arrived-l.checked))
}

// isSuspect leaves a replay most of the time, in a group that has failures of its own.
func (l *lookout) isSuspect() bool { return l.couldStop() && !time.Now().Before(l.nextCheck) }

// check reads the dead letters, to tell the replayed events among them from the group's other failures.
func (l *lookout) check(stopped context.Context) error {
	w, began, found := l.replay, time.Now(), 0
	w.wait("a reading of the new dead letters")
	for d, err := range ReadDead(oversee.WithManners(stopped, oversee.Manners{}), l.group, eventbus.DeadFilter{}, w.Grace) {
		if err != nil {
			return err
		}
		if _, ours := l.replayed[maphash.String(l.seed, d.Message.ID)]; ours && !l.picks(d) {
			found++
		}
		w.report()
	}
	l.checked, l.unchecked, l.nextCount, l.nextCheck = l.arrived, false, time.Time{}, time.Now().Add(max(4*time.Since(began), 2*countEvery))
	if l.count(stopped); !l.removed {
		found = min(found, l.arrived) // an event may have had another dead letter all along
	}
	w.DiedAgain = min(found, w.Done)
	return nil
}

// watchTheLast gives the last events a moment to fail. With nothing left to hold back, it does not wait for their retries.
func (l *lookout) watchTheLast(ctx context.Context) error {
	w := l.replay
	if w.Care.KeepGoing || w.Done == 0 {
		return nil
	}
	w.wait("the group to handle the last events")
	for began := time.Now(); time.Since(began) < minWatch || l.now.Backlog > l.lowestBacklog && time.Since(began) < maxWatch; l.count(ctx) {
		if !pace.Sleep(ctx, countEvery) {
			return nil
		}
	}
	if (l.arrived > l.checked || l.unchecked) && l.check(ctx) == nil && (l.diesAgain(w.DiedAgain) || w.DiedAgain == w.Done) {
		return ErrDiesAgain
	}
	return nil
}
