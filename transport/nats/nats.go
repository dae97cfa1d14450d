// Package nats connects a bus to NATS JetStream. Call [New] with a [Config], and give the transport to the bus.
//
// Events are acknowledged messages in one stream, with the body as it is and CloudEvents headers. A
// group is a durable pull consumer. Retries wait in the broker, and dead letters have a stream of
// their own. An ordered group is a consumer per partition, each leased to one member at a time.
// Delayed events wait in another stream, from which every connected transport forwards those that are due.
//
// [Config.Streams] joins streams that others own, under their real subjects.
package nats

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/internal/driver/login"
	"github.com/holdfast/holdfast/internal/driver/observe"
	"github.com/holdfast/holdfast/internal/driver/pause"
	"github.com/holdfast/holdfast/internal/driver/reconnect"
	"github.com/holdfast/holdfast/internal/driver/roster"
	"github.com/holdfast/holdfast/transport"
)

// Transport is a [transport.Transport] on NATS JetStream.
type Transport struct {
	cfg   Config
	nodes []node
	names names
	inbox inboxes
	login *login.Source // nil without Config.Credentials
	hub   observe.Hub
	loop  *reconnect.Loop[*session]

	maxStateBytes int64 // 0 but for the doctor's scratch namespace

	hadStreams atomic.Bool // the namespace's streams have been declared
	hasReader  atomic.Bool // a ReadOnly subscription was asked for
	hadLater   atomic.Bool // the stream of delayed events was there when last looked for
	joined     joinedStreams

	batchesRefused atomic.Bool // the account may not switch fast batches on
	pipelining     pipelining

	verdicts sync.Map // by stream, what was last reported of its settings
	noticed  sync.Map // the subjects of noticeOnce: a few for each subscription

	consumers roster.Roster[*consumer]
	pauses    pause.Watch

	life context.Context // ends at Close, and the admin's connections with it
	stop context.CancelFunc
}

var _ transport.Transport = (*Transport)(nil)

// New checks cfg and returns a transport. It does no I/O.
func New(cfg Config) (*Transport, error) {
	cfg, nodes, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	t := &Transport{cfg: cfg, nodes: nodes, names: names{cfg.Namespace}, inbox: inboxes{cfg.InboxPrefix, cfg.Namespace}}
	if cfg.Credentials != nil {
		t.login = login.New(cfg.Credentials)
	}
	t.life, t.stop = context.WithCancel(context.Background())
	t.pauses.Read, t.pauses.Hub, t.pauses.Life = t.readPauses, &t.hub, t.life
	t.pipelining.joined = &t.joined
	t.loop = reconnect.New(&t.hub, t.open)
	return t, nil
}

// String describes the transport without its secrets.
func (t *Transport) String() string { return "nats " + t.cfg.String() }

// GoString is String, for the %#v verb.
func (t *Transport) GoString() string { return t.String() }

// Capabilities implements [transport.Transport].
func (t *Transport) Capabilities() transport.Capabilities {
	return transport.Capabilities{
		System: "nats", MaxDelay: delay.Max, MaxHold: delay.Max, // a member extends what it holds for as long as it takes
		CountsReturns: true, Replies: replies{t}, Admin: admin{t}, Coordinator: coordinator{t}, Check: t.check,
		MaxDeliverAfter: maxDeliverAfter, History: true, ReadOnly: true, Registry: registry{t},
	}
}

// noticeOnce logs the first text that is given for a subject.
func (t *Transport) noticeOnce(subject, text string) {
	if _, told := t.noticed.LoadOrStore(subject, true); !told {
		t.hub.Notice(text)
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
