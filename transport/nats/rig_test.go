package nats_test

import (
	"context"
	"errors"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
	"github.com/holdfast/holdfast/transport/transporttest"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		if err := released.Remove(); err != nil {
			log.Fatal(err)
		}
		os.Exit(code)
	}))
}

// rig is one test's own server, behind a proxy.
type rig struct {
	*testing.T
	ctx      context.Context
	server   *natstest.Server
	proxy    *faultnet.Proxy
	wire     *faultnet.Wire // nil on loopback
	cfg      nats.Config
	problems check.Record[string]
	notices  check.Record[string]
	outages  check.Record[error]
}

// newRig runs under the chosen profile. A test that configures its server gets only the profile's link.
func newRig(t *testing.T, configure ...func(*server.Options)) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx, server: natstest.Start(t, configure...)}
	r.proxy = faultnet.New(t, r.server.Addr())
	r.cfg = nats.Config{URLs: []string{"nats://" + r.proxy.Addr()}}
	profile := field.Chosen(t)
	profile.Hosted = profile.Hosted && len(configure) == 0
	return r.under(profile)
}

// under comes before the first connection.
func (r *rig) under(p field.Profile) *rig {
	r.wire = p.Apply(r.proxy)
	if p.Hosted {
		r.server.Reconfigure(natstest.Hosted)
	}
	return r
}

func (r *rig) open() *nats.Transport {
	r.Helper()
	t, cleanUp, err := nats.Provide(r.cfg)
	check.OK(r, err)
	r.Cleanup(cleanUp)
	away := func(s transport.Status) {
		if s.State == transport.Down {
			r.outages.Add(s.Err)
		}
	}
	t.Observe(transport.Observer{Problem: func(err error) { r.problems.Add(err.Error()) }, Notice: r.notices.Add, Status: away, StillUnavailable: away})
	return t
}

// plain returns a client that knows nothing of Holdfast, and does not go through the proxy.
func (r *rig) plain() jetstream.JetStream {
	r.Helper()
	conn, err := natsgo.Connect(r.server.URL(), natsgo.NoReconnect())
	check.OK(r, err)
	r.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	check.OK(r, err)
	return js
}

func (r *rig) broker() transporttest.Broker {
	return transporttest.Broker{
		Open:        func() transport.Transport { return r.open() },
		DeadLetters: r.deadLetters,
		Objects:     r.objects,
		Cut:         func() func() { r.proxy.Cut(); return r.proxy.Restore },
		Silence:     func() func() { r.proxy.Silence(); return r.proxy.Restore },
		Restart:     func() func() { r.server.Stop(); return r.server.Restart },
	}
}

// objects lists every stream's consumers with their filters, and the subjects that have messages.
func (r *rig) objects() (all []string) {
	js := r.plain()
	defer js.Conn().Close()
	streams := js.StreamNames(r.ctx)
	for name := range streams.Name() {
		stream, err := js.Stream(r.ctx, name)
		check.OK(r, err)
		info, err := stream.Info(r.ctx, jetstream.WithSubjectFilter(">"))
		check.OK(r, err)
		all = slices.AppendSeq(all, maps.Keys(info.State.Subjects))
		consumers := stream.ListConsumers(r.ctx)
		for c := range consumers.Info() {
			all = append(append(all, name+"/"+c.Name), c.Config.FilterSubjects...)
		}
		check.OK(r, consumers.Err())
	}
	check.OK(r, streams.Err())
	return all
}

func (r *rig) deadLetters(group string) (dead []transport.Dead) {
	js := r.plain()
	defer js.Conn().Close()
	stream, err := js.Stream(r.ctx, "holdfast~dead")
	check.OK(r, err)
	name, err := nats.ConsumerName(group)
	check.OK(r, err)
	for next := uint64(1); ; {
		stored, err := stream.GetMsg(r.ctx, next, jetstream.WithGetMsgSubject("holdfast~dead."+name))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return dead
		}
		check.OK(r, err)
		dead, next = append(dead, nats.ReadDead(stored)), stored.Sequence+1
	}
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	for !done() {
		if !pace.Sleep(r.ctx, 10*time.Millisecond) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) awaitProblem(part string) {
	r.Helper()
	r.eventually("the observer hears "+part, func() bool {
		return slices.ContainsFunc(r.problems.All(), func(p string) bool { return strings.Contains(p, part) })
	})
}

func (r *rig) awaitStored(name string, want uint64) {
	r.Helper()
	js := r.plain()
	r.eventually(name+" holds what it should", func() bool {
		stream, err := js.Stream(r.ctx, name)
		return err == nil && stream.CachedInfo().State.Msgs == want
	})
}

func (r *rig) join(t transport.Transport, group string, topics ...string) transport.Consumer {
	r.Helper()
	c, err := t.Subscribe(r.ctx, transport.Subscription{Group: group, Topics: topics, Prefetch: 10, Ephemeral: group == ""})
	check.OK(r, err)
	return c
}

func text(topic, body string) *transport.Message {
	return &transport.Message{Topic: topic, Body: []byte(body)}
}

func (r *rig) send(t transport.Transport, topic, body string) {
	r.Helper()
	check.OK(r, t.Publish(r.ctx, text(topic, body)))
}

func (r *rig) receive(c transport.Consumer) *transport.Delivery {
	r.Helper()
	d, err := c.Receive(r.ctx)
	check.OK(r, err)
	return d
}

func (r *rig) expect(c transport.Consumer, body string) *transport.Delivery {
	r.Helper()
	d := r.receive(c)
	if got := string(d.Message.Body); got != body {
		r.Fatalf("received %q, want %q", got, body)
	}
	return d
}

func (r *rig) settle(d *transport.Delivery, o transport.Settlement) {
	r.Helper()
	check.OK(r, d.Settle(r.ctx, o))
}

func (r *rig) ack(d *transport.Delivery) {
	r.Helper()
	r.settle(d, transport.Settlement{Action: transport.Ack})
}
