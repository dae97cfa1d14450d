// Package eventbus publishes events and runs handlers for them, over RabbitMQ, NATS, Kafka or memory. Begin
// with [New], which makes a [Bus], and [NewTopic], which declares a typed topic. Then call [Topic.Publish]
// and [Topic.Subscribe].
//
// These packages build on it:
//
//   - service runs the subscriptions, sagas and relay of a service, and stops them in order.
//   - open makes a transport from a broker's URL.
//   - outbox publishes and handles events inside SQL transactions.
//   - saga runs a process that spans several events.
//   - bustest tests your code without a broker.
//
// An event for which Publish returned nil is confirmed by the broker, buffered until the broker is back, or
// reported as dropped. Events of one key reach the broker in the order they were published. A delivery is
// acknowledged only after its handler returned nil, or after the broker has stored its retry or dead-letter
// copy. Delivery is at least once: a duplicate has the same ID.
package eventbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/lineage"
	"github.com/holdfast/holdfast/internal/core/outboxes"
	"github.com/holdfast/holdfast/internal/core/shutdown"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// Bus publishes and handles events over one transport. It is safe for concurrent use.
type Bus struct {
	busInside

	transport transport.Transport
	can       transport.Capabilities
	cfg       Config
	buffer    *buffer.Buffer
	chain     transport.Publisher
	monitor   *monitor
	watchers  watchers
	requests  requests
	functions functions
	stopper   shutdown.Once // of the subscriptions
	closer    shutdown.Once
	sampler   atomic.Pointer[sampler] // nil unless WatchGroups runs

	mu        sync.Mutex
	closed    bool
	consumers map[*Consumer]struct{}
	defaulted map[string]struct{} // the default groups in use
}

// New returns a bus that owns t, and closes it at Close. It does not connect: the first Publish,
// Subscribe or Connect does, or the first event that is found in the buffer's store.
func New(t transport.Transport, cfg Config) (*Bus, error) {
	if t == nil {
		return nil, errors.New("eventbus: the transport is nil; make one with package open, amqp, nats, kafka or memory")
	}
	can := t.Capabilities()
	if err := cfg.validate(can); err != nil {
		return nil, fmt.Errorf("eventbus: %w", err)
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	cfg.Buffer.Logger = cmp.Or(cfg.Buffer.Logger, cfg.Logger)
	cfg.CloseTimeout = cmp.Or(cfg.CloseTimeout, defaultCloseTimeout)
	cfg.HandleMiddleware, cfg.Redact.Fields = slices.Clone(cfg.HandleMiddleware), slices.Clone(cfg.Redact.Fields)

	closing := make(chan struct{})
	b := &Bus{
		transport: t, can: can, cfg: cfg, monitor: newMonitor(cfg.Logger, closing),
		functions: functions{stopping: make(chan struct{})}, consumers: map[*Consumer]struct{}{}, defaulted: map[string]struct{}{},
	}
	b.busInside = inside.Keep(&busParts{
		Outboxes: new(outboxes.Board[OutboxHealth]), Can: can, Redact: cfg.Redact, Logger: cfg.Logger, Payload: cfg.Payload,
		CloseTimeout: cfg.CloseTimeout, StopSubscriptions: b.stopSubscriptions, Closing: closing, FromStart: cfg.Buffer.FromStart,
	})
	var watched atomic.Pointer[buffer.Buffer]
	b.watchers = b.watch(&watched)
	cfg.Buffer.OnDrop = b.dropped
	buffering, buf, err := middleware.Buffering(cfg.Buffer)
	if err != nil {
		return nil, fmt.Errorf("eventbus: %w", err)
	}
	b.buffer, b.monitor.buffer = buf, buf
	watched.Store(buf)
	b.requests = requests{replies: can.Replies, opening: semaphore.NewWeighted(1), waiting: map[string]chan<- *Message{}}
	recorders := append(slices.Clip(b.watchers.publish), middleware.LogPublished(b.logging()))
	b.chain = middleware.ChainPublish(t, slices.Concat(cfg.PublishMiddleware, []middleware.Publish{b.pack(recorders)}, recorders, []middleware.Publish{
		middleware.ExpirePublished(cfg.Lifetime), b.check, bypassForRequests(t), buffering,
	})...)
	b.monitor.holdsFromStart = cfg.Buffer.FromStart || cfg.Buffer.Store != nil
	t.Observe(b.monitor.observer())
	return b, nil
}

// Connect returns nil once the broker is connected, or the reason why it cannot be. It is optional: call
// it at start-up to find a wrong address or password before the first event does.
func (b *Bus) Connect(ctx context.Context) error { return b.transport.Connect(ctx) }

// Publish sends msgs in order, and returns by ctx's deadline. The caller may reuse them afterwards.
//
// While the broker is connected and confirms within [buffer.Config.Wait], nil means confirmed. During an
// outage nil means buffered: the events are sent when the broker is back, or reported to
// [buffer.Config.OnDrop]. Until the broker has been reached once, Publish returns the connection's error. A
// bad event fails alone, and a partial failure is a [*transport.BatchError].
func (b *Bus) Publish(ctx context.Context, msgs ...*Message) error {
	if len(b.cfg.PublishMiddleware) > 0 {
		window.Intercept(ctx)
	}
	return event.Forward(ctx, b.chain, msgs, func(m *Message) (*Message, error) { return b.stamp(ctx, m) })
}

// Flush returns once nothing accepted so far is still buffered. It returns [buffer.ErrDropped] if an event
// that it waited for was dropped.
func (b *Bus) Flush(ctx context.Context) error { return b.buffer.Flush(ctx) }

func (b *Bus) stamp(ctx context.Context, m *Message) (*Message, error) {
	if m == nil {
		return nil, m.Validate()
	}
	if len(b.cfg.PublishMiddleware) > 0 {
		if m = m.Clone(); m.Headers == nil {
			m.Headers = map[string]string{}
		}
	} else {
		m = new(*m) // the built-in middleware changes neither body nor headers
	}
	m.Source = cmp.Or(m.Source, b.cfg.Service)
	lineage.Inherit(m, DeliveryFrom(ctx).Message)
	return event.Stamp(m), nil
}

// check refuses what the broker could not carry before the buffer accepts it.
func (b *Bus) check(next transport.Publisher) transport.Publisher {
	return transport.PublisherFunc(func(ctx context.Context, msgs ...*Message) error {
		return event.Forward(ctx, next, msgs, func(m *Message) (*Message, error) { return m, b.can.Admit(m) })
	})
}

func (b *Bus) logging() middleware.Logging {
	return middleware.Logging{Logger: b.cfg.Logger, Bodies: b.cfg.LogBodies, Redact: b.cfg.Redact}
}
