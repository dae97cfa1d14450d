package kafka

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// DecodedBytes returns the size of the records that a consumer has decoded, or given out, and not let go.
func DecodedBytes(c transport.Consumer) int {
	b := c.(*consumer).budget
	return int(b.held[queued].Load() + b.held[unsettled].Load())
}

// DoubtLayouts has a transport ask for its topics again, as it does when their layouts expire.
func DoubtLayouts(ctx context.Context, t *Transport) {
	if s, err := t.loop.Current(ctx); err == nil {
		s.doubtLayouts(func(string) bool { return true })
	}
}

// HeldSince returns when a publisher's hold on all its topics began, or the zero time.
func HeldSince(ctx context.Context, t *Transport) time.Time {
	if s, err := t.loop.Current(ctx); err == nil && s.holds.last.Load() != nil {
		return s.holds.last.Load().latest[anyTopic].since
	}
	return time.Time{}
}
