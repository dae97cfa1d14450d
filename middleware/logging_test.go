package middleware_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

func TestLogPublishedLogsEachEventsOwnOutcome(t *testing.T) {
	var log check.Log
	result := transport.JoinOutcomes([]error{nil, errBoom, errBoom})
	p := middleware.LogPublished(middleware.Logging{Logger: log.Logger()})(
		transport.PublisherFunc(func(context.Context, ...*transport.Message) error { return result }))
	check.Is(t, p.Publish(t.Context(), &transport.Message{Topic: "good"}, &transport.Message{Topic: "bad", ID: "7", Key: "k"}, nil), result)
	check.Contains(t, log.String(),
		`level=DEBUG msg="holdfast: event published" topic=good`,
		`level=WARN msg="holdfast: publish failed" topic=bad id=7 key=k error=boom`)
}

func TestLogHandledPicksTheLevelByTheVerdict(t *testing.T) {
	for err, want := range map[error][]string{
		nil:     {"level=DEBUG", "event handled"},
		errBoom: {"level=WARN", "released", "error=boom"},
		middleware.RetryAfter(errBoom, time.Minute): {"level=WARN", "retry_in=1m0s"},
		middleware.Permanent(errBoom):               {"level=ERROR", "for good"},
	} {
		var log check.Log
		ctx := middleware.WithDelivery(t.Context(), middleware.Delivery{Group: "g", Attempt: 2})
		check.Is(t, middleware.LogHandled(middleware.Logging{Logger: log.Logger()})(returning(err))(ctx, &transport.Message{Topic: "t"}), err)
		check.Contains(t, log.String(), append(want, "topic=t", "group=g attempt=2")...)
	}
}

func TestBodiesAreLoggedOnlyOnRequestAndHeadersNever(t *testing.T) {
	m := &transport.Message{Body: []byte(`["` + strings.Repeat("#", 5000) + `"]`), Headers: map[string]string{"token": "secret"}}
	for bodies, want := range map[bool]int{false: 0, true: 2 * (4096 - len(`["`))} {
		var log check.Log
		cfg := middleware.Logging{Logger: log.Logger(), Bodies: bodies}
		check.OK(t, middleware.LogPublished(cfg)(&sink{}).Publish(t.Context(), m))
		check.OK(t, middleware.LogHandled(cfg)(returning(nil))(t.Context(), m))
		check.Equal(t, "bytes of body", log.Count("#"), want)
		check.Equal(t, "headers", log.Count("secret"), 0)
	}
}
