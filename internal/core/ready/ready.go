// Package ready lets a service make all of its subscriptions before any of them handles an event. A handler could
// otherwise publish to a new group that does not exist yet.
package ready

import "context"

type key struct{}

// After returns a context whose subscriptions handle nothing until done is closed.
func After(ctx context.Context, done <-chan struct{}) context.Context {
	return context.WithValue(ctx, key{}, done)
}

// From returns the channel that was given to [After], or nil.
func From(ctx context.Context) <-chan struct{} {
	done, _ := ctx.Value(key{}).(<-chan struct{})
	return done
}
