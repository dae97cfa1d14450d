package middleware_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

func TestExpirePublishedFillsInLifetimesAndRefusesEndedOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := time.Now()
		for lifetime, want := range map[time.Duration]time.Time{0: {}, time.Minute: now.Add(time.Minute)} {
			var got sink
			plain := &transport.Message{}
			errs := transport.Outcomes(middleware.ExpirePublished(lifetime)(&got).Publish(t.Context(),
				plain, &transport.Message{ExpiresAt: now}, nil, &transport.Message{ExpiresAt: now.Add(time.Hour)}), 4)
			check.OK(t, errors.Join(errs[0], errs[3]))
			check.Is(t, errs[1], middleware.ErrExpired, transport.ErrPermanent)
			check.Is(t, errs[2], transport.ErrPermanent)
			check.List(t, "ExpiresAt", []time.Time{got.All()[0].ExpiresAt, got.All()[1].ExpiresAt}, want, now.Add(time.Hour))
			check.Equal(t, "the caller's ExpiresAt", plain.ExpiresAt, time.Time{})
		}
	})
}

func TestSkipExpiredDeadLettersWithoutCallingTheHandler(t *testing.T) {
	h := middleware.SkipExpired()(returning(errBoom))
	check.Is(t, h(t.Context(), &transport.Message{ExpiresAt: time.Now().Add(time.Hour)}), errBoom)
	err := h(t.Context(), &transport.Message{ExpiresAt: time.Now().Add(-time.Hour)})
	check.Is(t, err, middleware.ErrExpired)
	check.Equal(t, "action", middleware.Settlement(err, 1).Action, transport.DeadLetter)
}
