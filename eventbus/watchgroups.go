package eventbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

const (
	defaultSampleEvery = 30 * time.Second
	sampledAtOnce      = 4
	sampleTimeout      = 30 * time.Second // for one call, while nothing moves

	// The pause after a round is at least sampleBackoff times as long as the round, up to maxSampleBackoff.
	sampleBackoff    = 4
	maxSampleBackoff = 5 * time.Minute

	describeEvery = 5 * time.Minute  // a group that cannot be inspected
	remindEvery   = 10 * time.Minute // of a failure that lasts
)

// WatchGroups reads the backlog, dead letters, members, pause and oldest event of every group in the
// namespace, and shows them to [Config.Watchers]. The argument every is the wait between rounds, and 0 means
// 30 seconds. The wait is longer after a slow round. One process in a namespace is enough.
//
// It returns nil when ctx ends or the bus closes. What it cannot read is logged, and tried again. It fails at
// once if every is negative, if it is running already, or with [ErrUnsupported] if the transport cannot list
// and inspect groups.
func (b *Bus) WatchGroups(ctx context.Context, every time.Duration) error {
	switch {
	case every < 0:
		return fmt.Errorf("eventbus: WatchGroups: every is %v; it cannot be negative", every)
	case b.can.Admin == nil || b.can.Registry == nil:
		return fmt.Errorf("%w: this transport cannot list and inspect groups", ErrUnsupported)
	case pace.Closed(b.functions.stopping):
		return nil
	}
	s := &sampler{admin: b.can.Admin, registry: b.can.Registry, log: &b.monitor.log, every: cmp.Or(every, defaultSampleEvery)}
	s.plan(0)
	if !b.sampler.CompareAndSwap(nil, s) {
		return errors.New("eventbus: WatchGroups is already running on this bus")
	}
	defer b.sampler.Store(nil)

	ctx, cancel := context.WithCancel(ctx)
	var polling sync.WaitGroup
	polling.Go(func() { s.run(ctx) })
	pace.Wait(ctx, b.functions.stopping) // which comes before the transport closes
	cancel()
	polling.Wait()
	return nil
}

func (b *Bus) groupSamples() middleware.GroupSamples {
	if s := b.sampler.Load(); s != nil {
		return s.samples()
	}
	return middleware.GroupSamples{}
}

// sampler is one call of WatchGroups.
type sampler struct {
	admin    transport.Admin
	registry transport.Registry
	log      *logQueue
	every    time.Duration

	// These belong to run.
	caveat   string
	failing  bool   // a warning stands
	warning  string // the kind of the last one
	warnedAt time.Time

	mu         sync.Mutex
	readings   map[string]reading // by group; "" is the list of groups
	staleAfter time.Duration
}

type reading struct {
	sample      middleware.GroupSample
	at          time.Time // zero if there is nothing to show
	describedAt time.Time
}

func (s *sampler) samples() (all middleware.GroupSamples) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.readings)) {
		switch r := s.readings[name]; {
		case r.at.IsZero():
		case name == "":
			all.Watching, all.ListUnknown = true, r.sample.Unknown || time.Since(r.at) > s.staleAfter
		case time.Since(r.at) > s.staleAfter:
			all.Samples = append(all.Samples, middleware.GroupSample{Name: name, Unknown: true})
		default:
			all.Samples = append(all.Samples, r.sample)
		}
	}
	return all
}

func (s *sampler) run(ctx context.Context) {
	for ctx.Err() == nil {
		took, failures := s.round(ctx)
		if ctx.Err() == nil {
			s.report(failures)
			pace.Sleep(ctx, s.plan(took))
		}
	}
}

// plan returns the pause after a round, and lets samples last until the next round is well overdue.
func (s *sampler) plan(took time.Duration) time.Duration {
	pause := max(s.every, min(sampleBackoff*took, maxSampleBackoff))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.staleAfter = 2*pause + min(took, maxSampleBackoff) + sampleTimeout
	return pause
}

// round shows each sample as it comes. It takes no time if the listing fails, so that the end of an outage shows soon.
func (s *sampler) round(ctx context.Context) (took time.Duration, failures []error) {
	began := time.Now()
	call, cancel := progress.WithTimeout(ctx, sampleTimeout)
	found, err := s.registry.Groups(call)
	if cancel(); ctx.Err() != nil {
		return 0, nil
	}
	if s.noteList(found.Names, err); err != nil {
		return 0, []error{fmt.Errorf("list the groups: %w", err)}
	}
	if found.Caveat != "" && found.Caveat != s.caveat {
		s.caveat = found.Caveat
		s.log.add(slog.LevelInfo, "holdfast: some groups may not be watched", "reason", found.Caveat)
	}
	failures = make([]error, len(found.Names))
	var asking errgroup.Group
	asking.SetLimit(sampledAtOnce)
	for i, name := range found.Names {
		asking.Go(func() error {
			if err := s.update(ctx, name); err != nil {
				failures[i] = fmt.Errorf("group %q: %w", name, err)
			}
			return nil
		})
	}
	_ = asking.Wait() // one group's failure does not stop the others
	return time.Since(began), slices.DeleteFunc(failures, func(err error) bool { return err == nil })
}

// noteList forgets the groups that are gone. If the listing failed, none is known.
func (s *sampler) noteList(names []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, readings := time.Now(), make(map[string]reading, len(names)+1)
	if err != nil {
		for name, r := range s.readings {
			readings[name] = reading{middleware.GroupSample{Name: name, Unknown: true}, now, r.describedAt}
		}
	}
	for _, name := range names {
		readings[name] = s.readings[name]
	}
	readings[""] = reading{sample: middleware.GroupSample{Unknown: err != nil}, at: now}
	s.readings = readings
}

// update reads one group. One whose oldest event cannot be dated keeps its other figures.
func (s *sampler) update(ctx context.Context, name string) error {
	if ctx.Err() != nil {
		return nil
	}
	s.mu.Lock()
	r := reading{sample: middleware.GroupSample{Name: name}, describedAt: s.readings[name].describedAt}
	s.mu.Unlock()

	status, gone, err := s.inspect(ctx, name, &r.describedAt)
	if !gone {
		r.at = time.Now()
		if r.sample.Unknown = err != nil; err == nil {
			r.sample.Status = status
			err = s.date(ctx, &r.sample)
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readings[name] = r
	return err
}

// inspect describes a group that it is refused, now and then: that is how RabbitMQ's transport learns the name of a queue.
func (s *sampler) inspect(ctx context.Context, name string, describedAt *time.Time) (status transport.GroupStatus, gone bool, err error) {
	ctx, cancel := progress.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	status, err = s.admin.Inspect(oversee.Polling(ctx), name)
	if !errors.Is(err, ErrPermanent) || time.Since(*describedAt) < describeEvery {
		return status, false, err
	}
	*describedAt = time.Now()
	if _, err := s.registry.Describe(ctx, name); errors.Is(err, ErrNoGroup) {
		return status, true, nil
	}
	status, err = s.admin.Inspect(oversee.Polling(ctx), name)
	return status, false, err
}

func (s *sampler) date(ctx context.Context, sample *middleware.GroupSample) error {
	dater, can := s.admin.(oversee.Dater)
	if !can || sample.Status.Backlog == 0 {
		sample.OldestKnown = can
		return nil
	}
	ctx, cancel := progress.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	switch stored, err := dater.Oldest(ctx, sample.Name); {
	case errors.Is(err, ErrUnsupported), errors.Is(err, ErrNoGroup):
		return nil
	case err != nil:
		return fmt.Errorf("read the age of its oldest event: %w", err)
	case !stored.IsZero():
		sample.Oldest = max(time.Since(stored), 0) // the broker's clock may be ahead
	}
	sample.OldestKnown = true
	return nil
}

// report logs at most one line for a round, and one warning a minute.
func (s *sampler) report(failures []error) {
	if len(failures) == 0 {
		if s.failing {
			s.failing = false
			s.log.add(slog.LevelInfo, "holdfast: all groups can be read again")
		}
		return
	}
	kind, quiet := kindOf(failures[0]), time.Since(s.warnedAt)
	if quiet >= remindEvery || quiet >= causePause && kind != s.warning {
		s.failing, s.warning, s.warnedAt = true, kind, time.Now()
		s.log.add(slog.LevelWarn, "holdfast: some metrics of groups are missing", "failures", len(failures), "error", failures[0])
	}
}
