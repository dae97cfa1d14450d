// Package pause tells the members on one transport whether their groups are paused. It asks the broker about all of
// them at once.
package pause

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/driver/observe"
)

const (
	interval = time.Second
	patience = 30 * time.Second

	// So many failures in a row are reported. Fewer are what an election looks like.
	worthReporting = 20
)

// Spread waits until the members have had time to look, or ctx ends.
func Spread(ctx context.Context) { pace.Sleep(ctx, 2*interval) }

// Watch has a goroutine for as long as a member watches. Set its fields before it is used.
type Watch struct {
	// Read says which of the groups are paused. It leaves out those of which it knows nothing new.
	Read func(ctx context.Context, groups []string) (map[string]bool, error)

	Hub  *observe.Hub
	Life context.Context // ends when the transport is closed

	mu       sync.Mutex
	watchers map[*watcher]struct{}
	stop     context.CancelFunc
}

type watcher struct {
	group  string
	tell   func(paused bool)
	paused bool
}

// Add tells a member that its group is paused or not, and from then on of each change.
func (w *Watch) Add(group string, paused bool, tell func(bool)) (stop func()) {
	tell(paused)
	added := &watcher{group, tell, paused}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.watchers) == 0 {
		var ctx context.Context
		ctx, w.stop = context.WithCancel(w.Life)
		w.watchers = map[*watcher]struct{}{}
		go w.run(ctx, w.watchers)
	}
	w.watchers[added] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if delete(w.watchers, added); len(w.watchers) == 0 {
			w.stop()
		}
	}
}

func (w *Watch) run(ctx context.Context, watchers map[*watcher]struct{}) {
	for failures := 0; pace.Sleep(ctx, interval); {
		w.mu.Lock()
		present := slices.Collect(maps.Keys(watchers))
		w.mu.Unlock()
		if err := w.look(ctx, present); err == nil || ctx.Err() != nil || w.Hub.Away() {
			failures = 0
		} else if failures++; failures%worthReporting == 0 {
			w.Hub.Problem(fmt.Errorf("members cannot find out whether their groups are paused, and keep their last known state: %w", err))
		}
	}
}

func (w *Watch) look(ctx context.Context, watchers []*watcher) error {
	ctx, cancel := progress.WithTimeout(ctx, patience)
	defer cancel()
	groups := make([]string, len(watchers))
	for i, each := range watchers {
		groups[i] = each.group
	}
	slices.Sort(groups)
	states, err := w.Read(ctx, slices.Compact(groups))
	for _, each := range watchers {
		if paused, known := states[each.group]; known && paused != each.paused {
			each.paused = paused
			each.tell(paused)
		}
	}
	return err
}
