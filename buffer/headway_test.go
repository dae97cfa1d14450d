package buffer_test

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// trickling is a link that moves a batch's bytes for d.
func trickling(d time.Duration, then behaviour) behaviour {
	return func(ctx context.Context, msgs ...*transport.Message) error {
		began := time.Now()
		progress.Follow(ctx, func() uint64 { return uint64(min(time.Since(began), d)) })
		return slow(d, then)(ctx, msgs...)
	}
}

func TestTimeoutsMeasureALackOfProgress(t *testing.T) {
	const limit = 10 * time.Second
	for name, c := range map[string]struct {
		broker behaviour
		within time.Duration // after which the caller gives up; 0 if it must not
	}{
		"a thin link":         {trickling(2*time.Minute, working), 0},
		"a link that stops":   {trickling(time.Minute, silent), time.Minute + 2*limit},
		"attempts that fail":  {trickling(time.Second, failing(errUnknown)), limit},
		"a broker that hangs": {silent, limit},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, buffer.Config{}, func(t *testing.T, r *rig) {
				r.connect()
				r.set(c.broker)
				ctx, cancel := progress.WithTimeout(buffer.Confirmed(t.Context()), limit)
				defer cancel()
				began := time.Now()
				err := r.Publish(ctx, &transport.Message{Topic: "n"})
				if c.within == 0 {
					check.OK(t, err)
					check.List(t, "batches", r.batches.All(), 1)
					return
				}
				if check.Is(t, err, context.DeadlineExceeded); time.Since(began) > c.within {
					t.Errorf("the caller waited %v", time.Since(began))
				}
			})
		})
	}
}
