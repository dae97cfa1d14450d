package middleware

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

// Logging says where events are logged, and how much of them. Successes are logged at debug level,
// failures as warnings, and dead letters as errors. Headers are never logged.
type Logging struct {
	// Logger is [slog.Default] when unset.
	Logger *slog.Logger

	// Bodies adds the first 4 KiB of each body, redacted.
	Bodies bool

	// Redact says what to hide in bodies and errors.
	Redact redact.Policy
}

const maxLoggedBody = 4 << 10

// LogPublished logs the outcome of each published event.
func LogPublished(cfg Logging) Publish {
	log := cmp.Or(cfg.Logger, slog.Default())
	return func(next transport.Publisher) transport.Publisher {
		return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
			result := next.Publish(ctx, msgs...)
			if result == nil && !log.Enabled(ctx, slog.LevelDebug) {
				return nil
			}
			for i, err := range transport.Outcomes(result, len(msgs)) {
				if err == nil {
					log.LogAttrs(ctx, slog.LevelDebug, "holdfast: event published", cfg.attrs(msgs[i], nil)...)
				} else {
					log.LogAttrs(ctx, slog.LevelWarn, "holdfast: publish failed", cfg.attrs(msgs[i], err)...)
				}
			}
			return result
		})
	}
}

// LogHandled logs the outcome of each attempt. It goes outside [Retry], to see whether the event is retried
// or dead-lettered. On a bus it logs a failure once the delivery is settled, so the line says what really
// happened.
func LogHandled(cfg Logging) Handle {
	log := cmp.Or(cfg.Logger, slog.Default())
	return func(next transport.Handler) transport.Handler {
		return func(ctx context.Context, m *transport.Message) error {
			began := time.Now()
			err := next(ctx, m)
			if err != nil || log.Enabled(ctx, slog.LevelDebug) {
				cfg.logAttempt(ctx, log, m, err, time.Since(began))
			}
			return err
		}
	}
}

func (cfg Logging) logAttempt(ctx context.Context, log *slog.Logger, m *transport.Message, err error, took time.Duration) {
	d := DeliveryFrom(ctx)
	attrs := cfg.attrs(m, err, slog.String("group", d.Group), slog.Int("attempt", d.Attempt), slog.Duration("took", took))
	verdict.Then(ctx, err, d.Attempt, func(o verdict.Outcome) {
		switch {
		case o.Kind == verdict.Postponed:
			log.LogAttrs(ctx, slog.LevelDebug, "holdfast: event postponed", attrs...)
		case o.Kind == verdict.Skipped:
			log.LogAttrs(ctx, slog.LevelDebug, "holdfast: event was left out of its batch", attrs...)
		case o.Kind == verdict.Unmatched:
			log.LogAttrs(ctx, slog.LevelDebug, "holdfast: event is left to a member that can handle it", attrs...)
		case o.Kind == verdict.Answered:
			log.LogAttrs(ctx, slog.LevelWarn, "holdfast: request failed", attrs...)
		case o.Action == transport.Ack:
			log.LogAttrs(ctx, slog.LevelDebug, "holdfast: event handled", attrs...)
		case o.Action == transport.Retry:
			log.LogAttrs(ctx, slog.LevelWarn, "holdfast: handler failed; will retry", append(attrs, slog.Duration("retry_in", o.Delay))...)
		case o.Action == transport.Release:
			log.LogAttrs(ctx, slog.LevelWarn, "holdfast: handler did not finish; event released", attrs...)
		case o.Action == transport.DeadLetter:
			log.LogAttrs(ctx, slog.LevelError, "holdfast: handler failed for good", attrs...)
		}
	})
}

func (cfg Logging) attrs(m *transport.Message, err error, more ...slog.Attr) (attrs []slog.Attr) {
	var view redact.View
	if cfg.Bodies || err != nil {
		view = cfg.Redact.View(m)
	}
	if m != nil {
		attrs = append(attrs, slog.String("topic", m.Topic), slog.String("id", m.ID), slog.String("key", m.Key))
	}
	if m != nil && cfg.Bodies {
		attrs = append(attrs, slog.String("body", view.Body[:min(len(view.Body), maxLoggedBody)]))
	}
	if err != nil {
		more = append(more, slog.String("error", view.Text(err.Error())))
	}
	return append(attrs, more...)
}
