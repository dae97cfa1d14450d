// Package kafka connects a bus to Apache Kafka. Call [New] with a [Config], and give the transport to the bus.
//
// Events are records with CloudEvents headers, partitioned by key as Java clients do it and confirmed
// by all in-sync replicas, from an idempotent producer. A group is a consumer group that commits only what
// is settled. Retries wait in a topic for each group and delay, and each group has a topic for dead letters
// and one for their replays.
package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/internal/driver/observe"
	"github.com/holdfast/holdfast/internal/driver/pause"
	"github.com/holdfast/holdfast/internal/driver/reconnect"
	"github.com/holdfast/holdfast/internal/driver/roster"
	"github.com/holdfast/holdfast/transport"
)

// Transport is a [transport.Transport] on Kafka.
type Transport struct {
	cfg    Config
	dialer dialer
	names  names
	hub    observe.Hub
	loop   *reconnect.Loop[*session]

	producer   producer
	complaints complaints
	consumers  roster.Roster[*consumer]
	pauses     pause.Watch

	life context.Context // ends at Close
	stop context.CancelFunc
}

var _ transport.Transport = (*Transport)(nil)

// New checks cfg and returns a transport. It does no I/O.
func New(cfg Config) (*Transport, error) {
	cfg, d, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	t := &Transport{cfg: cfg, dialer: d, names: newNames(cfg)}
	t.producer = producer{streams: map[partition]*stream{}, outlets: map[string]*outlet{}}
	t.complaints = complaints{hub: &t.hub, made: map[string]time.Time{}, told: map[string]bool{}}
	t.life, t.stop = context.WithCancel(context.Background())
	t.pauses.Read, t.pauses.Hub, t.pauses.Life = t.readPauses, &t.hub, t.life
	t.loop = reconnect.New(&t.hub, t.open)
	return t, nil
}

// String describes the transport without its secrets.
func (t *Transport) String() string { return "kafka " + t.cfg.String() }

// GoString is String, for the %#v verb.
func (t *Transport) GoString() string { return t.String() }

// Capabilities implements [transport.Transport].
func (t *Transport) Capabilities() transport.Capabilities {
	return transport.Capabilities{
		System: "kafka", MaxDelay: delay.Max, MaxHold: maxHold, Admin: admin{t}, Coordinator: control{t}, Registry: groups{t},
		History: true, ReadOnly: true,
		Check: func(m *transport.Message) error {
			_, err := t.route(m)
			return err
		},
	}
}

// Observe implements [transport.Transport].
func (t *Transport) Observe(o transport.Observer) { t.hub.Observe(o) }

// Connect implements [transport.Transport].
func (t *Transport) Connect(ctx context.Context) error {
	_, err := t.loop.Connect(ctx)
	return err
}

// Close implements [transport.Transport].
func (t *Transport) Close(ctx context.Context) error {
	t.stop()
	t.consumers.Close(ctx)
	return t.loop.Close(ctx)
}
