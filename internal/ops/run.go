package ops

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/transport"
)

const (
	maxActive = 8 // runs of one desk
	runGrace  = 20 * time.Second
)

// Stage is how far a [Run] has come. Its values are shared with other releases.
type Stage string

// The stages. A run is active in the first two.
const (
	Starting  Stage = "starting" // it makes sure that no other desk begins a run of the same group
	Going     Stage = "going"
	Finished  Stage = "finished"
	Stopped   Stage = "stopped"
	DiesAgain Stage = "dies-again"
	Failed    Stage = "failed"
	Lost      Stage = "lost" // its desk has fallen silent
)

// Run is a replay or a purge that goes on in the background of some desk. It is what desks tell each other.
type Run struct {
	// ID is chosen by whoever asks for the run, so that asking twice starts one.
	ID    string `json:"id"`
	Group string `json:"group"`
	Purge bool   `json:"purge,omitempty"`

	// What says in words which dead letters it is for, and By who asked.
	What string `json:"what"`
	By   string `json:"by,omitempty"`

	Count     int     `json:"count"`
	Rate      float64 `json:"rate,omitempty"`
	KeepGoing bool    `json:"keep_going,omitempty"`

	Stage Stage `json:"stage"`
	Progress
	Stopping bool      `json:"stopping,omitempty"`
	Problem  string    `json:"problem,omitempty"`
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended,omitzero"`
}

// Active reports whether the run may still change dead letters.
func (r Run) Active() bool { return r.Stage == Starting || r.Stage == Going }

// BusyError refuses a run, since its group has one.
type BusyError struct{ Other Run }

func (e *BusyError) Error() string {
	return fmt.Sprintf("a replay or a purge of group %q is under way; wait for it, or stop it", e.Other.Group)
}

var errStopped = errors.New("it was stopped")

// Start begins r on the dead letters that sel picks, unless some desk knows r's ID already. It reports whether it did.
func (d *Desk) Start(ctx context.Context, r Run, sel Selection) (begun bool, err error) {
	repair := Repair{Group: r.Group, Fate: transport.Remove, Picks: sel.Picks(d.Viewer), Count: r.Count, Grace: runGrace}
	if !r.Purge {
		repair.Fate, repair.Care = transport.Replay, &Care{Rate: r.Rate, KeepGoing: r.KeepGoing}
		if err := repair.Care.Validate(); err != nil {
			return false, err
		}
	}
	s := &d.runs
	s.join(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known[r.ID] != nil {
		return false, nil
	}
	active := 0
	for _, other := range s.known {
		switch shown := other.shown(); {
		case shown.Active() && other.Group == r.Group:
			return false, &BusyError{shown}
		case shown.Active() && other.desk == s.id:
			active++
		}
	}
	if active >= maxActive {
		return false, fmt.Errorf("%d replays or purges are under way here, which is the limit; wait for one to end", maxActive)
	}
	running, stop := context.WithCancelCause(d.life)
	r.Stage, r.Started, r.What, r.By = Starting, time.Now(), Shorten(r.What, 400), Shorten(r.By, 100)
	own := &run{Run: r, desk: s.id, stop: stop, echo: make(chan struct{})}
	if !d.spawn(func() { defer stop(nil); s.carryOut(running, own, repair) }) {
		stop(nil)
		return false, transport.ErrClosed
	}
	s.remember(own)
	s.speak()
	return true, nil
}

func (s *runs) carryOut(ctx context.Context, own *run, repair Repair) {
	var last Progress
	err := s.claim(ctx, own)
	if err == nil {
		s.scans.giveWay(own.Group)
		repair.Report = func(p Progress) {
			if p != last {
				last, p.Waiting = p, s.brief(p.Waiting)
				s.mu.Lock()
				defer s.mu.Unlock()
				own.Progress = p
			}
		}
		last, err = repair.Run(ctx, s.Bus)
	}
	if errors.Is(err, context.Canceled) {
		err = context.Cause(ctx)
	}
	s.scans.outdate(own.Group)
	s.groups.one(s.life, own.Group, 0)

	s.mu.Lock()
	own.Progress, own.Ended, own.Stopping = last, time.Now(), false
	switch {
	case err == nil:
		own.Stage = Finished
	case errors.Is(err, ErrDiesAgain):
		own.Stage = DiesAgain
	case errors.Is(err, errStopped):
		own.Stage = Stopped
	case s.life.Err() != nil:
		own.Stage, own.Problem = Stopped, "its process was shut down"
	default:
		own.Stage, own.Problem = Failed, s.brief(err.Error())
	}
	ended, counts := own.Run, s.known[own.ID] == own
	s.speak()
	if s.mu.Unlock(); counts {
		s.Logger.Info("holdfast: a console's replay or purge has ended", "run", ended.ID, "group", ended.Group, "purge", ended.Purge,
			"result", ended.Stage, "done", ended.Done, "count", ended.Count, "died_again", ended.DiedAgain, "error", ended.Problem)
	}
}

func (s *runs) brief(text string) string {
	if text == "" {
		return ""
	}
	return Shorten(s.Viewer.Text(text), 400)
}

// Stop asks the desk that has a run to stop it. It is fine if the run has ended.
func (d *Desk) Stop(ctx context.Context, id string) {
	s := &d.runs
	s.join(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.stops) < maxRemembered {
		s.stops[id] = time.Now()
	}
	s.halt(id)
	s.speak()
}

// halt needs the lock.
func (s *runs) halt(id string) {
	if r := s.known[id]; r != nil && r.Active() {
		if r.Stopping = true; r.stop != nil {
			r.stop(errStopped)
		}
	}
}
