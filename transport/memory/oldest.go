package memory

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/core/oversee"
)

var _ oversee.Dater = admin{}

// Oldest covers all that Inspect counts. A retry keeps its time, and a replay has that of the replay.
func (a admin) Oldest(ctx context.Context, name string) (oldest time.Time, err error) {
	note := func(it *item) {
		if oldest.IsZero() || it.storedAt.Before(oldest) {
			oldest = it.storedAt
		}
	}
	err = a.with(ctx, name, func(g *group) error {
		for _, it := range g.ready {
			note(it)
		}
		for it := range g.retrying {
			note(it)
		}
		for _, c := range g.members {
			for _, it := range c.held {
				note(it)
			}
		}
		return nil
	})
	return oldest, err
}
