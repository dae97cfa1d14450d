package eventbus

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// The names from other packages that most applications need.
type (
	// Message is one event.
	Message = transport.Message
	// Publisher sends events. A [*Bus] is one.
	Publisher = transport.Publisher
	// PublisherFunc makes a function a [Publisher].
	PublisherFunc = transport.PublisherFunc
	// Transport is a broker, as [New] takes it. Packages amqp, nats, kafka and memory have one each.
	Transport = transport.Transport
	// Handler handles one event. It returns nil to acknowledge it, and an error to have it retried.
	Handler = transport.Handler
	// PublishMiddleware wraps publishing: a func(next Publisher) Publisher.
	PublishMiddleware = middleware.Publish
	// HandleMiddleware wraps a handler: a func(next Handler) Handler.
	HandleMiddleware = middleware.Handle
	// RetryPolicy says how often a failed event is tried again, and after what delays.
	RetryPolicy = middleware.RetryPolicy
	// Delivery is the event that a handler is running for, with its group and attempt.
	Delivery = middleware.Delivery
	// Dead is a dead letter: an event with the cause of its last failure.
	Dead = transport.Dead
	// GroupStatus counts a group's backlog, members and dead letters.
	GroupStatus = transport.GroupStatus
	// OutboxHealth describes an outbox's backlog.
	OutboxHealth = middleware.OutboxHealth

	// Watcher records what happens to a bus's events, as the event log and OpenTelemetry do.
	Watcher = middleware.Watcher
	// ConsumerHealth is one subscription's part of [Health].
	ConsumerHealth = middleware.ConsumerHealth
	// ConsumerState says whether a subscription is handling events, and if not, why.
	ConsumerState = middleware.ConsumerState
)

// The states of a subscription. The first two are healthy.
const (
	ConsumerRunning     = middleware.ConsumerRunning
	ConsumerPaused      = middleware.ConsumerPaused
	ConsumerBreakerOpen = middleware.ConsumerBreakerOpen
	ConsumerStuck       = middleware.ConsumerStuck
)

// The classes of error, for [errors.Is]. Package transport describes them.
var (
	ErrUnavailable = transport.ErrUnavailable
	ErrQuota       = transport.ErrQuota
	ErrPermanent   = transport.ErrPermanent
	ErrClosed      = transport.ErrClosed
	ErrUnsupported = transport.ErrUnsupported
)

// ErrNoGroup is returned for a [Group] that the broker does not have.
var ErrNoGroup = transport.ErrNoGroup

// Permanent marks a handler's error as one that no retry will fix: the event goes straight to dead letters.
// Permanent(nil) is nil.
func Permanent(err error) error { return middleware.Permanent(err) }

// RetryAfter marks a handler's error with the wait before the next attempt. It uses an attempt. If the
// transport cannot delay that long, the event goes to dead letters instead of being retried early.
func RetryAfter(err error, d time.Duration) error { return middleware.RetryAfter(err, d) }

// Postpone returns an error that postpones the event being handled in ctx. Return it from a handler that
// cannot handle the event yet. The event is delivered again after d, without using an attempt, and is then no
// longer ordered with the other events of its key. Use [Delivery.PostponedAt] to decide when to give up.
func Postpone(ctx context.Context, why error, d time.Duration) error {
	return middleware.Postpone(ctx, why, d)
}

// Exponential returns delays that start at first and double until they reach limit.
func Exponential(first, limit time.Duration) []time.Duration {
	return middleware.Exponential(first, limit)
}

// DeliveryFrom returns the ID, key, headers and attempt of the event that ctx's handler is running
// for. Outside a handler it returns attempt 1 of an empty message.
func DeliveryFrom(ctx context.Context) Delivery { return middleware.DeliveryFrom(ctx) }

// Confirmed returns a context whose publishes return nil only when the broker has confirmed them, never for
// an event that is merely buffered. A handler's context already works this way.
func Confirmed(ctx context.Context) context.Context { return buffer.Confirmed(ctx) }
