package middleware_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

func TestTimeoutGivesEachAttemptItsOwnDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wait := func(ctx context.Context, _ *transport.Message) error {
			select {
			case <-ctx.Done():
			case <-time.After(time.Hour):
			}
			return ctx.Err()
		}
		limited, began := middleware.Timeout(time.Minute)(wait), time.Now()
		check.Is(t, limited(t.Context(), nil), context.DeadlineExceeded)
		check.Is(t, limited(t.Context(), nil), context.DeadlineExceeded)
		check.Equal(t, "time taken", time.Since(began), 2*time.Minute)
		check.OK(t, middleware.Timeout(0)(wait)(t.Context(), nil))
	})
}
