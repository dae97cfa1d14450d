// Package amqp connects a bus to RabbitMQ. Call [New] with a [Config], and give the transport to the bus.
//
// Events are persistent, confirmed messages with the body as it is. By default they go through one
// topic exchange, with the topic as routing key; [Exchange] and [Queue] describe any other topology. A
// group is a queue. Retries wait in the broker, in queues with a TTL, and each group has a dead-letter
// queue.
package amqp

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/internal/driver/observe"
	"github.com/holdfast/holdfast/internal/driver/pause"
	"github.com/holdfast/holdfast/internal/driver/reconnect"
	"github.com/holdfast/holdfast/internal/driver/roster"
	"github.com/holdfast/holdfast/transport"
)

// Transport is a [transport.Transport] on RabbitMQ.
type Transport struct {
	id        string
	cfg       Config
	nodes     []node
	api       *management // nil without a ManagementURL
	can       transport.Capabilities
	reached   atomic.Bool  // a session has been opened
	firstNode atomic.Int32 // where the next connect begins; 0 unless a session gave its node up
	hub       observe.Hub
	loop      *reconnect.Loop[*session]

	goodbye context.Context // ends when Close has no more time for the broker
	hangUp  context.CancelFunc

	exchanges []step // those whose names are known before any event is
	routes    routes
	consumers roster.Roster[*consumer]
	pauses    pause.Watch
	described queueNames
}

var _ transport.Transport = (*Transport)(nil)

// New checks cfg and returns a transport. It does no I/O.
func New(cfg Config) (*Transport, error) {
	cfg, nodes, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("amqp: %w", err)
	}
	t := &Transport{id: rand.Text(), cfg: cfg, nodes: nodes}
	if cfg.ManagementURL != "" {
		if t.api, err = newManagement(cfg.ManagementURL, cfg.TLS); err != nil {
			return nil, fmt.Errorf("amqp: %w", err)
		}
	}
	t.can = transport.Capabilities{
		System: "rabbitmq", MaxDelay: delay.Max, MaxHold: cfg.AckTimeout / 2, MaxDeliverAfter: delay.Max,
		CountsReturns: cfg.allQuorum(), Priorities: true, Replies: replies{t}, Admin: admin{t}, Coordinator: coordinator{t}, Check: t.check,
		Registry: registry{t}, History: true, ReadOnly: true,
	}
	t.exchanges = cfg.steps(func(b *builder) {
		for _, e := range cfg.fixedExchanges() {
			b.independently(func() { e.declare(b) })
		}
	})
	for i := range t.nodes {
		t.nodes[i].problem = t.hub.Problem
	}
	t.goodbye, t.hangUp = context.WithCancel(context.Background())
	t.pauses.Read, t.pauses.Hub, t.pauses.Life = t.readPauses, &t.hub, t.goodbye
	t.loop = reconnect.New(&t.hub, t.open)
	t.loop.IdleTimeout = cfg.IdleTimeout
	return t, nil
}

// String describes the transport without its secrets.
func (t *Transport) String() string { return "amqp " + t.cfg.String() }

// GoString is String, for the %#v verb.
func (t *Transport) GoString() string { return t.String() }

// Capabilities implements [transport.Transport].
func (t *Transport) Capabilities() transport.Capabilities { return t.can }

// Observe implements [transport.Transport].
func (t *Transport) Observe(o transport.Observer) { t.hub.Observe(o) }

// Connect implements [transport.Transport].
func (t *Transport) Connect(ctx context.Context) error {
	defer t.loop.Hold()()
	_, err := t.loop.Connect(ctx)
	return err
}

// Close implements [transport.Transport].
func (t *Transport) Close(ctx context.Context) error {
	defer t.hangUp()
	t.consumers.Close(ctx)
	return t.loop.Close(ctx)
}
