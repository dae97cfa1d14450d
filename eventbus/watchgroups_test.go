package eventbus_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

type sample = middleware.GroupSample

// sampled is a bus whose questions about groups a test can count, delay and fail.
type sampled struct {
	*rig
	transport.Admin
	transport.Registry
	samples func() middleware.GroupSamples
	calls   check.Log // such as "inspect g;"
	fault   atomic.Pointer[func(call string) error]
}

func (s *sampled) Watch(b middleware.Watched) middleware.Hooks {
	s.samples = b.Groups
	return middleware.Hooks{}
}

func (s *sampled) fail(f func(call string) error) { s.fault.Store(&f) }

func (s *sampled) ask(call string) error {
	_, _ = fmt.Fprint(&s.calls, call, ";")
	if f := *s.fault.Load(); f != nil {
		return f(call)
	}
	return nil
}

func (s *sampled) Inspect(ctx context.Context, group string) (transport.GroupStatus, error) {
	check.Equal(s.t, "polling", oversee.IsPolling(ctx), true)
	if err := s.ask("inspect " + group); err != nil {
		return transport.GroupStatus{Backlog: 99}, err
	}
	return s.Admin.Inspect(ctx, group)
}

func (s *sampled) Oldest(ctx context.Context, group string) (time.Time, error) {
	if err := s.ask("date " + group); err != nil {
		return time.Time{}, err
	}
	return s.Admin.(oversee.Dater).Oldest(ctx, group)
}

func (s *sampled) Describe(ctx context.Context, group string) (transport.GroupDescription, error) {
	if err := s.ask("describe " + group); err != nil {
		return transport.GroupDescription{}, err
	}
	return s.Registry.Describe(ctx, group)
}

func (s *sampled) Groups(ctx context.Context) (transport.GroupNames, error) {
	if err := s.ask("list"); err != nil {
		return transport.GroupNames{}, err
	}
	return s.Registry.Groups(ctx)
}

// runSampled has groups with no members, each on the topic of its name.
func runSampled(t *testing.T, groups []string, test func(*testing.T, *sampled)) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t, memory.Config{})
		s := &sampled{Admin: b.can.Admin, Registry: b.can.Registry}
		s.fail(nil)
		b.can.Admin, b.can.Registry = s, s
		s.rig = open(t, b, eventbus.Config{Watchers: []eventbus.Watcher{s}})
		for _, name := range groups {
			c, err := b.Subscribe(t.Context(), transport.Subscription{Group: name, Topics: []string{name}, Prefetch: 1})
			check.OK(t, err)
			check.OK(t, c.Close(t.Context()))
		}
		test(t, s)
	})
}

// start returns after the first round, if that takes no time.
func (s *sampled) start(ctx context.Context) (wait func()) {
	var watching sync.WaitGroup
	watching.Go(func() { check.OK(s.t, s.WatchGroups(ctx, 0)) })
	s.t.Cleanup(watching.Wait)
	synctest.Wait()
	return watching.Wait
}

// after lets time pass, and checks the samples.
func (s *sampled) after(d time.Duration, list listState, want ...sample) {
	s.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	got := s.samples()
	check.Equal(s.t, "the list of groups", listState{got.Watching, got.ListUnknown}, list)
	check.List(s.t, "samples", got.Samples, want...)
}

func only(call string, err error) func(string) error {
	return func(made string) error {
		if made == call {
			return err
		}
		return nil
	}
}

type listState struct{ watching, unknown bool }

var unwatched, listed, unlisted = listState{}, listState{watching: true}, listState{watching: true, unknown: true}

var idleA, idleB = sample{Name: "a", OldestKnown: true}, sample{Name: "b", OldestKnown: true}

func TestWatchGroupsSamplesEveryGroupUntilItEnds(t *testing.T) {
	runSampled(t, []string{"a", "b"}, func(t *testing.T, s *sampled) {
		s.after(0, unwatched)
		ctx, cancel := context.WithCancel(t.Context())
		wait := s.start(ctx)
		s.publish("a", "a")
		s.after(29*time.Second, listed, idleA, idleB)
		s.after(time.Second, listed, sample{Name: "a", Status: transport.GroupStatus{Backlog: 2}, Oldest: 30 * time.Second, OldestKnown: true}, idleB)
		check.Equal(t, "backlogs dated", s.calls.Count("date"), 1)
		check.OK(t, s.Delete(ctx, "a"))
		s.after(30*time.Second, listed, idleB)
		check.Names(t, s.WatchGroups(ctx, 0), "already")
		cancel()
		wait()
		s.after(0, unwatched)

		wait = s.start(t.Context())
		s.after(0, listed, idleB)
		check.OK(t, s.Close(t.Context()))
		wait()
		check.OK(t, s.WatchGroups(t.Context(), 0))
		check.Equal(t, "warnings", s.log.Count("metrics of groups"), 0)
	})
}

func TestWatchGroupsRefusesWhatItCannotDo(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		check.Names(t, r.WatchGroups(t.Context(), -time.Second), "every", "-1s")
		noAdmin, noRegistry := r.broker.peer(), r.broker.peer()
		noAdmin.can.Admin, noRegistry.can.Registry = nil, nil
		for _, b := range []*broker{noAdmin, noRegistry} {
			check.Is(t, open(t, b, eventbus.Config{}).WatchGroups(t.Context(), 0), eventbus.ErrUnsupported)
		}
	})
}

func TestWatchGroupsShowsAndLogsWhatItCannotRead(t *testing.T) {
	runSampled(t, []string{"a", "b"}, func(t *testing.T, s *sampled) {
		unknownA := sample{Name: "a", Unknown: true}
		s.fail(only("inspect a", errBoom))
		s.start(t.Context())
		s.after(15*time.Minute, listed, unknownA, idleB)
		check.Equal(t, "warnings", s.log.Count("boom"), 2)
		check.Equal(t, "descriptions", s.calls.Count("describe"), 0)

		s.fail(only("list", transport.ErrUnavailable))
		s.after(30*time.Second, unlisted, unknownA, sample{Name: "b", Unknown: true})
		check.Equal(t, "warnings of the listing", s.log.Count("list the groups"), 1)
		s.fail(nil)
		s.after(time.Minute, listed, idleA, idleB)
		check.Equal(t, "recoveries", s.log.Count("can be read again"), 1)
	})
}

func TestWatchGroupsKeepsTheCountsOfAGroupThatItCannotDate(t *testing.T) {
	for err, warnings := range map[error]int{transport.ErrUnsupported: 0, errBoom: 1} {
		runSampled(t, []string{"a"}, func(t *testing.T, s *sampled) {
			s.publish("a")
			s.fail(only("date a", err))
			s.start(t.Context())
			s.after(0, listed, sample{Name: "a", Status: transport.GroupStatus{Backlog: 1}})
			check.Equal(t, "warnings", s.log.Count("oldest event"), warnings)
		})
	}
}

func TestWatchGroupsDescribesARefusedGroupNowAndThen(t *testing.T) {
	runSampled(t, []string{"a"}, func(t *testing.T, s *sampled) {
		s.fail(func(call string) error {
			if call == "inspect a" && s.calls.Count("describe a") < 2 {
				return transport.ErrPermanent
			}
			return nil
		})
		s.start(t.Context())
		s.after(299*time.Second, listed, sample{Name: "a", Unknown: true})
		s.after(time.Second, listed, idleA)
	})
}

func TestWatchGroupsLeavesOutAGroupThatIsDeletedDuringARound(t *testing.T) {
	runSampled(t, []string{"a", "b"}, func(t *testing.T, s *sampled) {
		s.fail(func(call string) error {
			if call == "inspect a" {
				return s.Delete(t.Context(), "a")
			}
			return nil
		})
		s.start(t.Context())
		s.after(0, listed, idleB)
	})
}

func TestWatchGroupsDisownsAStaleSample(t *testing.T) {
	runSampled(t, []string{"a"}, func(t *testing.T, s *sampled) {
		s.start(t.Context())
		s.fail(func(string) error { <-t.Context().Done(); return errBoom })
		s.after(90*time.Second, listed, idleA)
		s.after(time.Second, unlisted, sample{Name: "a", Unknown: true})
	})
}

func TestWatchGroupsAsksAFewAtOnceAndBacksOffAfterASlowRound(t *testing.T) {
	runSampled(t, []string{"a", "b", "c", "d", "e", "f", "g", "h"}, func(t *testing.T, s *sampled) {
		s.fail(func(call string) error {
			if call != "list" {
				time.Sleep(20 * time.Second)
			}
			return nil
		})
		s.start(t.Context())
		check.Equal(t, "asked at once", s.calls.Count("inspect"), 4)
		time.Sleep(199 * time.Second)
		check.Equal(t, "rounds", s.calls.Count("list"), 1)
		check.Equal(t, "a sample late in the pause", s.samples().Samples[0], idleA)
		time.Sleep(2 * time.Second)
		check.Equal(t, "rounds", s.calls.Count("list"), 2)
	})
}
