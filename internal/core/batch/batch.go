// Package batch holds what a batch handler's context and result carry.
package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/core/verdict"
)

// ErrAfterFailure is the result of an event that has to come again, because an earlier one of its key does.
var ErrAfterFailure = &verdict.Error{Err: errors.New("an earlier event of its key failed"), Kind: verdict.Skipped}

type eventsKey struct{}

type contents struct {
	events  []context.Context
	ordered bool
}

// WithEvents returns the context of a batch, given the one in which each event's middleware runs.
func WithEvents(ctx context.Context, events []context.Context, ordered bool) context.Context {
	return context.WithValue(ctx, eventsKey{}, contents{events, ordered})
}

// Ordered reports whether ctx's batch is of an ordered group.
func Ordered(ctx context.Context) bool { return contentsOf(ctx).ordered }

// Len returns how many events ctx's batch has, which is 0 outside a batch handler.
func Len(ctx context.Context) int { return len(contentsOf(ctx).events) }

// Event returns a context that has the values of the batch's event i, and ends with ctx. If there is no such
// event it returns ctx.
func Event(ctx context.Context, i int) context.Context {
	if all := contentsOf(ctx).events; i >= 0 && i < len(all) {
		return eventContext{ctx, context.WithoutCancel(all[i])}
	}
	return ctx
}

func contentsOf(ctx context.Context) contents {
	c, _ := ctx.Value(eventsKey{}).(contents)
	return c
}

type eventContext struct {
	context.Context
	own context.Context
}

func (c eventContext) Value(key any) any {
	if v := c.own.Value(key); v != nil || key == (eventsKey{}) {
		return v
	}
	return c.Context.Value(key)
}

// Outcomes is a batch handler's result for each of its events; nil is success.
//
// It is not a [transport.BatchError], which a handler may return from a publish with its own work undone. Nor does
// it unwrap: one event's verdict must not pass for the batch's.
type Outcomes struct{ Errs []error }

// Join returns nil if no event failed, and otherwise an [*Outcomes].
func Join(errs []error) error {
	if !slices.ContainsFunc(errs, failed) {
		return nil
	}
	return &Outcomes{slices.Clone(errs)}
}

// Split returns the outcomes in a handler's result, if it has one for each of n events. Whoever wrapped the result
// may have undone the successes, so a wrapped one is an error of the whole batch.
func Split(result error, n int) (errs []error, ok bool) {
	o, ok := result.(*Outcomes) //nolint:errorlint // see above
	if !ok || len(o.Errs) != n {
		return nil, false
	}
	return o.Errs, true
}

func (o *Outcomes) Error() string {
	first := slices.IndexFunc(o.Errs, failed)
	return fmt.Sprintf("a BatchResult for %d events, with the first failure at index %d: %v", len(o.Errs), first, o.Errs[first])
}

func failed(err error) bool { return err != nil }
