package middleware

import (
	"context"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

// Watcher records what happens to a bus's events, and changes none of it. Packages eventlog and otel have one
// each. Unlike custom middleware it sits outside retry, so [Settlement] tells it how each attempt is to be
// settled.
type Watcher interface {
	// Watch is called once for each bus, before its first event.
	Watch(b Watched) Hooks
}

// Watched describes a bus to a [Watcher]. Without a bus, any field may be left unset.
type Watched struct {
	Service string

	// System is the transport's [transport.Capabilities.System].
	System string

	// Redact is the bus's policy, which the watcher applies to all that it records.
	Redact redact.Policy

	// Backlog describes the buffer at the moment of the call.
	Backlog func() buffer.Backlog

	// Reconnects counts the times that the broker came back after an outage.
	Reconnects func() int64

	// Health returns the bus's condition and the state of each subscription.
	Health func() BusHealth

	// Outboxes returns the latest status of each outbox that is served or watched with the bus.
	Outboxes func() []OutboxHealth

	// Groups returns the latest sample of each group of the namespace, while the bus's WatchGroups runs. It does no I/O.
	Groups func() GroupSamples
}

// Hooks are where a [Watcher] joins a bus. Any may be nil. They must not panic, or wait for anything slow.
type Hooks struct {
	// Publish comes after the custom middleware, so it sees events as they are sent.
	Publish Publish

	// Handle comes first, and returns the next handler's error as it is.
	Handle Handle

	// Batch wraps each call of a batch handler. Handle has been entered for each of its events by then.
	Batch HandleBatch

	// Settled is told what really happened to each attempt. That can differ from the result that Handle saw:
	// the broker may refuse a copy, and a breaker may release the event without using an attempt. It must not
	// change or keep the message.
	Settled func(Settled)

	// Drop is called before [buffer.Config.OnDrop], and must not change or keep the message.
	Drop func(buffer.Drop)

	// Close is called once the bus has closed.
	Close func()
}

// HandleBatch wraps one call of a batch handler, and returns next's error as it is. events has the context of each
// event, as the handle chain left it.
type HandleBatch func(ctx context.Context, events []context.Context, next func(context.Context) error) error

// Settled is an attempt with its result. In an ordered group, a retry and a release happen in place.
type Settled struct {
	Delivery   Delivery
	Settlement transport.Settlement // its Cause is redacted
}
