package ops

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/holdfast/holdfast/eventbus"
)

// ReadDead is [eventbus.Group.Dead], except that the reading has a grace period after ctx ends, in which RabbitMQ's dead
// letters go back in order. Once ctx has ended it yields that error, and the caller must stop at the first error.
func ReadDead(ctx context.Context, g eventbus.Group, f eventbus.DeadFilter, grace time.Duration) iter.Seq2[eventbus.Dead, error] {
	return func(yield func(eventbus.Dead, error) bool) {
		longer, cancel := WithGrace(ctx, grace)
		defer cancel()
		for d, err := range g.Dead(longer, f) {
			if !yield(d, cmp.Or(ctx.Err(), err)) {
				return
			}
		}
	}
}
