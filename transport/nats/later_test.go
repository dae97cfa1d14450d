package nats_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
)

const (
	laterStream = "holdfast~later"
	soon        = time.Second
	months      = 200 * 24 * time.Hour
)

func delayed(wait time.Duration, body string) *transport.Message {
	return &transport.Message{Topic: "n", Body: []byte(body), DeliverAt: time.Now().Add(wait).UTC()}
}

func denying(subjects ...string) func(*server.Options) {
	return withUser(server.Permissions{Publish: &server.SubjectPermission{Deny: subjects}})
}

// notForwarding has a user whose delayed events only others can forward.
var notForwarding = denying("$JS.API.CONSUMER.MSG.NEXT." + laterStream + ".>")

func (r *rig) openAsUser() *nats.Transport {
	defer func(urls []string) { r.cfg.URLs = urls }(r.cfg.URLs)
	r.cfg.URLs = []string{r.userURL()}
	return r.open()
}

// store puts m in the stream of delayed events, even if it is due already.
func (r *rig) store(t *nats.Transport, m *transport.Message) *transport.Message {
	r.Helper()
	check.OK(r, t.StoreDelayed(r.ctx, m))
	return m
}

func (r *rig) expectDue(c transport.Consumer, m *transport.Message) *transport.Delivery {
	r.Helper()
	d := r.expect(c, string(m.Body))
	if early := time.Until(m.DeliverAt); early > 0 {
		r.Errorf("%q came %v early", m.Body, early)
	}
	return d
}

func (r *rig) awaitForwarder(what string, done func(*jetstream.ConsumerInfo) bool) {
	r.Helper()
	js := r.plain()
	r.eventually(what, func() bool {
		c, err := js.Consumer(r.ctx, laterStream, "forward")
		return err == nil && done(c.CachedInfo())
	})
}

func TestADelayedEventArrivesWholeAndSoDoesItsReplay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "a>b.100%")
	_, err := r.plain().Stream(r.ctx, laterStream)
	check.Is(t, err, jetstream.ErrStreamNotFound)
	before := r.streamSettings()

	m := delayed(soon, "\x00\xff")
	m.ID, m.Topic, m.Key, m.Source, m.ContentType = "7", "a>b.100%", "kunde ü", "shop", "text/plain; charset=utf-8"
	m.Time, m.ExpiresAt, m.Version = time.Now().UTC(), m.DeliverAt.Add(time.Hour), 3
	m.CorrelationID, m.CausationID, m.ReplyTo = "first", "parent", "_INBOX.a"
	m.Headers = map[string]string{"tenant": " a ", "Nats-Msg-Id": "mine", "Nats-Rollup": "all", "holdfast-deliver-at": "never"}
	check.OK(t, tr.Publish(r.ctx, m))
	d := r.expectDue(c, m)
	check.Same(t, "the event", d.Message, m)
	r.kill(d)
	r.mustSweep(transport.Replay)
	check.Same(t, "the replay", r.receive(c).Message, m)

	r.awaitStored(laterStream, 0)
	check.Same(t, "the settings of the events' stream", r.streamSettings(), before)
	check.List(t, "problems", r.problems.All())
}

func TestABusThatWasRunningBeforeTheStreamForwardsForOneThatHasGone(t *testing.T) {
	t.Parallel()
	r := newRig(t, notForwarding)
	c, sender := r.join(r.open(), "g", "n"), r.openAsUser()
	m := r.store(sender, delayed(soon, "a"))
	r.eventually("the sender says that it does not forward", func() bool {
		return strings.Contains(strings.Join(r.notices.All(), "\n"), "does not forward delayed events")
	})
	check.OK(t, sender.Close(r.ctx))
	r.expectDue(c, m)
	check.List(t, "problems", r.problems.All())
}

func TestADelayedEventOutlastsTheServerAndItsSender(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.AckTimeout = time.Second
	sender := r.open()
	check.OK(t, r.join(sender, "g", "n").Close(r.ctx))
	m := r.store(sender, delayed(3*soon, "a"))
	r.awaitForwarder("the sender has pulled it", func(c *jetstream.ConsumerInfo) bool { return c.NumPending == 0 })
	r.proxy.Cut()
	r.server.Restart()
	r.expectDue(r.join(r.openDirect(), "g", "n"), m)
}

func TestEventsThatAreMonthsAheadDoNotHoldUpOneThatIsDue(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(o *server.Options) { o.JetStreamLimits.MaxAckPending, o.JetStreamLimits.MaxRequestBatch = 100, 50 })
	tr := r.openDirect()
	c := r.join(tr, "g", "n")
	far := make([]*transport.Message, 1100)
	for i := range far {
		far[i] = delayed(months, "far")
		far[i].Key = strconv.Itoa(i)
	}
	check.OK(t, tr.Publish(r.ctx, far...))

	flowing, stop := context.WithCancel(r.ctx)
	var flow sync.WaitGroup
	defer flow.Wait()
	defer stop()
	flow.Go(func() { // more keep coming, with no gap in which the server would look at its timers
		for pace.Sleep(flowing, time.Millisecond) {
			if err := tr.Publish(r.ctx, delayed(months, "far")); err != nil {
				t.Errorf("the flow ended before the event came: %v", err)
				return
			}
		}
	})
	m := delayed(soon, "soon")
	check.OK(t, tr.Publish(r.ctx, m))
	r.expectDue(c, m)
}

func TestAnEventIsForwardedOnceThoughItsAcknowledgementIsLost(t *testing.T) {
	t.Parallel()
	r := newRig(t, denying("$JS.ACK."+laterStream+".>"))
	r.cfg.AckTimeout = time.Second
	tr := r.openAsUser()
	r.join(tr, "g", "n")
	m := delayed(0, "a")
	m.ID = "twice, on purpose"
	r.store(tr, m)
	r.store(tr, m)
	r.awaitForwarder("both have come again", func(c *jetstream.ConsumerInfo) bool { return c.NumRedelivered == 2 })
	check.OK(t, tr.Close(r.ctx))

	check.OK(t, r.open().Connect(r.ctx))
	r.awaitStored(laterStream, 0)
	stream, err := r.plain().Stream(r.ctx, eventStream)
	check.OK(t, err)
	check.Equal(t, "events stored", stream.CachedInfo().State.LastSeq, 2)
}

func TestASenderThatClosesGivesBackWhatItHasPulled(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.AckTimeout = time.Hour
	check.OK(t, r.join(r.openDirect(), "g", "n").Close(r.ctx))
	const senders = 10
	for range senders {
		sender := r.openDirect()
		r.store(sender, delayed(0, "a"))
		check.OK(t, sender.Close(r.ctx))
	}
	c := r.join(r.open(), "g", "n")
	for range senders {
		r.expect(c, "a")
	}
}

func TestDelayedEventsAmongOthersOfTheirKeyLeaveThoseInOrder(t *testing.T) {
	t.Parallel()
	const events = 60
	for name, through := range map[string]func(*rig, transport.Transport) transport.Publisher{
		"a bus":         func(r *rig, t transport.Transport) transport.Publisher { return r.bus(t) },
		"the transport": func(_ *rig, t transport.Transport) transport.Publisher { return t },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			c := r.join(r.open(), "g", "n")
			var msgs []*transport.Message
			for i := range events {
				if msgs = append(msgs, text("n", strconv.Itoa(i))); i%10 == 5 {
					msgs = append(msgs, delayed(months, "far"), delayed(months, "far"))
				}
			}
			check.OK(t, through(r, r.open()).Publish(eventbus.Confirmed(r.ctx), msgs...))
			for i := range events {
				r.ack(r.expect(c, strconv.Itoa(i)))
			}
			r.awaitStored(laterStream, events/5)
		})
	}
}

func TestADelayedEventThatHasExpiredIsDeadLetteredByItsGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	_, err := r.bus(tr).Subscribe(r.ctx, eventbus.Subscription{Group: "g", Topics: []string{"n"}}, func(context.Context, *eventbus.Message) error {
		return errors.New("the handler got it")
	})
	check.OK(t, err)
	m := delayed(soon, "a")
	m.ExpiresAt = m.DeliverAt.Add(time.Nanosecond)
	r.store(tr, m)
	r.awaitStored(deadStream, 1)
	check.Contains(t, r.deadLetters("g")[0].Cause, middleware.ErrExpired.Error())
}

func TestAMemberOfTheFirstReleaseGetsADelayedEventWhenItIsDue(t *testing.T) {
	t.Parallel()
	program := released.Executable(t)
	r := newRig(t, func(*server.Options) {}) // the first release cannot start under the hosted profile's limits
	output, _ := r.startReleased(program)
	r.awaitStatus(transport.GroupStatus{Members: 1})
	m := delayed(soon, "soon")
	check.OK(t, r.open().Publish(r.ctx, delayed(months, "far"), m))
	r.eventually("it has an event", func() bool { return output.Count("got:") > 0 })
	check.Equal(t, "whether it is early", time.Now().Before(m.DeliverAt), false)
	check.Equal(t, "its output", output.String(), "got: soon, of type \"\" with 0 headers\n")
}

func TestDelayedEventsHaveAsManyReplicasAsOthers(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t)
	r := &rig{T: t, ctx: t.Context(), server: cluster[0], cfg: nats.Config{URLs: cluster.URLs(), Replicas: 3}}
	first := r.open()
	r.eventually("the streams are placed", func() bool { return first.Connect(r.ctx) == nil })
	r.cfg.Replicas = 0
	m := delayed(soon, "a")
	c := r.join(first, "g", "n")
	check.OK(t, r.bus(r.open()).Publish(eventbus.Confirmed(r.ctx), delayed(months, "far"), m))
	r.expectDue(c, m)
	stream, err := r.plain().Stream(r.ctx, laterStream)
	check.OK(t, err)
	check.Equal(t, "num_replicas", stream.CachedInfo().Config.Replicas, 3)
}
