package nats_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/windowtest"
	"github.com/holdfast/holdfast/transport"
)

func TestWindow(t *testing.T) {
	t.Parallel()
	windowtest.Run(t, func(t *testing.T) windowtest.Broker {
		t.Parallel()
		r := withStreams(t)
		r.server.EditStream(t, eventStream, func(c *streamConfig) { c.MaxMsgSize = 8 << 10 })
		direct := &rig{T: t, cfg: r.cfg}
		direct.cfg.URLs = []string{r.server.URL()}
		return windowtest.Broker{
			Open: func() transport.Transport { return r.open() }, OpenDirect: func() transport.Transport { return direct.open() },
			Links: []*faultnet.Proxy{r.proxy}, Refuse: func(m *transport.Message) { m.Body = make([]byte, 16<<10) }, Dependent: true,
		}
	})
}

func (r *rig) asyncBus(onDrop func(buffer.Drop)) *eventbus.Bus {
	bus, closeIt, err := eventbus.Provide(r.open(), eventbus.Config{Buffer: buffer.Config{Async: true, OnDrop: onDrop}, Logger: slog.New(slog.DiscardHandler)})
	check.OK(r, err)
	r.Cleanup(closeIt)
	check.OK(r, bus.Connect(r.ctx))
	return bus
}

func series(n int) (msgs []*transport.Message) {
	for i := range n {
		msgs = append(msgs, text("n", strconv.Itoa(i)))
	}
	return msgs
}

// streamSettings leaves out the server's own metadata, which follows from the rest.
func (r *rig) streamSettings() map[string]any {
	reply, err := r.plain().Conn().RequestWithContext(r.ctx, "$JS.API.STREAM.INFO."+eventStream, nil)
	check.OK(r, err)
	var info struct{ Config map[string]any }
	check.OK(r, json.Unmarshal(reply.Data, &info))
	maps.DeleteFunc(info.Config["metadata"].(map[string]any), func(name string, _ any) bool { return strings.HasPrefix(name, "_nats.") })
	return info.Config
}

func TestBatchesAreSwitchedOnForAnExistingStreamAndNothingElseChanges(t *testing.T) {
	t.Parallel()
	r := withStreams(t)
	r.server.EditStream(t, eventStream, func(c *streamConfig) {
		c.AllowBatchPublish, c.Description, c.MaxBytes, c.Compression = false, "ours", 1<<30, jetstream.S2Compression
		c.Metadata = map[string]string{"owner": "ops"}
	})
	want := r.streamSettings()
	want["allow_batched"] = true
	check.OK(t, r.open().Connect(r.ctx))
	check.Same(t, "the settings", r.streamSettings(), want)
}

// withoutBatches has an account that may not update the stream, which leaves it as a server before 2.14 has it.
func withoutBatches(t *testing.T) *rig {
	r := newRig(t, func(o *server.Options) {
		deny := &server.SubjectPermission{Deny: []string{"$JS.API.STREAM.UPDATE.>"}}
		o.Users = []*server.User{{Username: "app", Password: secret, Permissions: &server.Permissions{Publish: deny}}}
	})
	r.cfg.URLs = []string{"nats://app:" + secret + "@" + r.proxy.Addr()}
	return r
}

func TestAnAccountThatMayNotSwitchBatchesOnIsToldOnceAndGoesOn(t *testing.T) {
	t.Parallel()
	r := withoutBatches(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.proxy.Cut()
	r.eventually("the cut is noticed", func() bool { return len(r.outages.All()) > 0 })
	r.proxy.Restore()
	r.eventually("it is connected again", func() bool { return tr.Connect(r.ctx) == nil })
	check.OK(t, tr.Publish(r.ctx, series(3)...))
	for i := range 3 {
		r.expect(c, strconv.Itoa(i))
	}
	check.Equal(t, "notices", len(r.notices.All()), 1)
	check.Contains(t, r.notices.All()[0], "allow_batched", "Permissions Violation")
	check.List(t, "problems", r.problems.All())
}

func TestASlowKeyDelaysNoOther(t *testing.T) {
	t.Parallel()
	r := withoutBatches(t).under(field.Far)
	bus := r.asyncBus(nil)
	check.OK(t, bus.Publish(r.ctx, series(900)...))
	check.OK(t, bus.Publish(eventbus.Confirmed(r.ctx), &transport.Message{Topic: "n", Key: "other"}))
	if confirmed := bus.Stats().Confirmed; confirmed > 450 {
		t.Errorf("the event waited for %d of another key", confirmed)
	}
	over, cancel := context.WithCancel(r.ctx)
	cancel()
	_ = bus.Close(over) // it drops the rest
}

func TestBatchesThatTheServerWillNotHaveCostNoEvent(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*rig){
		"switched off": func(r *rig) {
			r.server.EditStream(r, eventStream, func(c *streamConfig) { c.AllowBatchPublish = false })
		},
		"forgotten": func(r *rig) {
			for _, on := range []bool{false, true} {
				r.server.EditStream(r, eventStream, func(c *streamConfig) { c.AllowBatchPublish = on })
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			tr, bus := r.open(), r.asyncBus(func(d buffer.Drop) { t.Errorf("a drop: %v", d.Err) })
			c := r.join(tr, "g", "n")
			for _, p := range []transport.Publisher{tr, bus} {
				for _, spoiled := range []bool{false, true} {
					if spoiled {
						spoil(r)
					}
					check.OK(t, p.Publish(eventbus.Confirmed(r.ctx), series(20)...))
					for i := range 20 {
						r.ack(r.expect(c, strconv.Itoa(i)))
					}
				}
			}
			check.List(t, "outages", r.outages.All())
		})
	}
}

func TestAStreamThatFillsInMidBatchRefusesExactlyTheRest(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.MaxStreamEvents = 7
	tr, bus := r.open(), r.asyncBus(nil)
	c := r.join(tr, "g", "n")
	for _, p := range []transport.Publisher{tr, bus} {
		for i, err := range transport.Outcomes(p.Publish(eventbus.Confirmed(r.ctx), series(20)...), 20) {
			if i < 7 {
				check.OK(t, err)
				r.ack(r.expect(c, strconv.Itoa(i)))
			} else {
				check.Is(t, err, transport.ErrQuota, transport.ErrNotSent)
			}
		}
		r.awaitStored(eventStream, 0)
	}
}

func TestALargeEventKeepsItsPlaceAmongBatchedOnes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr, msgs := r.open(), series(5)
	c := r.join(tr, "g", "n")
	msgs[2].Body = make([]byte, 300<<10)
	for _, p := range []transport.Publisher{tr, r.asyncBus(nil)} {
		check.OK(t, p.Publish(r.ctx, msgs...))
		for _, m := range msgs {
			r.ack(r.expect(c, string(m.Body)))
		}
	}
}

func TestAFullStreamStillTakesABatchThatNoGroupWants(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.MaxStreamEvents = 1
	tr := r.open()
	r.join(tr, "g", "n")
	r.send(tr, "n", "fills it")
	for _, p := range []transport.Publisher{tr, r.asyncBus(nil)} {
		check.OK(t, p.Publish(eventbus.Confirmed(r.ctx), text("unwanted", "1"), text("unwanted", "2")))
	}
}

func TestEventsCrossAThinLinkWhileOthersHaveAllOfTheServersBatches(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(o *server.Options) {
		o.JetStreamLimits.MaxBatchInflightPerStream, o.JetStreamLimits.MaxBatchTimeout = 1, time.Hour
	}).under(field.Thin)
	bus, other := r.asyncBus(nil), r.plain().Conn()
	_, err := other.Subscribe("other.>", func(*natsgo.Msg) {})
	check.OK(t, errors.Join(err, other.PublishRequest("holdfast.event.x", "other.batch.1.fail.1.0.$FI", nil), other.Flush()))
	check.OK(t, bus.Publish(eventbus.Confirmed(r.ctx), &transport.Message{Topic: "n", Body: make([]byte, 256<<10)}, text("n", "follows")))
}

func TestAnImportThatPassesOneAnswerForEachEventGetsItsConfirms(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "server.conf")
	check.OK(t, os.WriteFile(file, []byte(`accounts {
		JS {jetstream: enabled, exports: [{service: "$JS.API.>", response_type: stream}, {service: "holdfast.>"}]}
		APP {
			users: [{user: app, password: app}]
			imports: [{service: {account: JS, subject: "$JS.API.>"}}, {service: {account: JS, subject: "holdfast.>"}}]
		}
	}`), 0o600))
	r := newRig(t, func(o *server.Options) { check.OK(t, o.ProcessConfigFile(file)) }).under(field.Far)
	r.cfg.URLs = []string{"nats://app:app@" + r.proxy.Addr()}
	bus := r.asyncBus(nil)
	listener, err := natsgo.Connect(r.cfg.URLs[0])
	check.OK(t, err)
	defer listener.Close()
	sent, err := listener.SubscribeSync("holdfast.event.n")
	check.OK(t, errors.Join(err, listener.Flush()))
	for _, m := range series(2) { // the second must follow the first, and is then alone in a new batch
		check.OK(t, bus.Publish(r.ctx, m))
		<-time.After(field.Far.Link.RoundTrip / 4)
	}
	r.eventually("both are confirmed", func() bool { return bus.Stats().Confirmed == 2 })
	check.OK(t, listener.Flush())
	if copies, _, _ := sent.Pending(); copies > 3 {
		t.Errorf("two events were sent %d times", copies)
	}
}
