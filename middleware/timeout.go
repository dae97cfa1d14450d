package middleware

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/transport"
)

// Timeout gives each attempt a context that ends after d; 0 is no limit. It waits for the handler to
// return, so an attempt that timed out never runs beside the next one.
func Timeout(d time.Duration) Handle {
	return func(next transport.Handler) transport.Handler {
		if d == 0 {
			return next
		}
		return func(ctx context.Context, m *transport.Message) error {
			return verdict.Within(ctx, d, func(ctx context.Context) error { return next(ctx, m) })
		}
	}
}
