package nats_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/transport"
)

// allowing has a user with the subjects that the first release needs, and more.
func allowing(more ...string) func(*server.Options) {
	subjects := []string{"holdfast.>", "holdfast~dead.>", "holdfast~state.>", "$JS.ACK.holdfast.>", "_INBOX.>"}
	return withUser(server.Permissions{Publish: &server.SubjectPermission{Allow: append(subjects, more...)}})
}

// releasedCalls are the API's subjects for the first release's streams.
func releasedCalls() (calls []string) {
	for _, stream := range []string{eventStream, deadStream, stateStream} {
		for _, call := range []string{"STREAM.*", "STREAM.*.*", "CONSUMER.*", "CONSUMER.*.*"} {
			calls = append(calls, "$JS.API."+call+"."+stream, "$JS.API."+call+"."+stream+".>")
		}
	}
	return calls
}

func TestTheManualsRightsForDelayedEventsAreEnough(t *testing.T) {
	t.Parallel()
	r := newRig(t, allowing(append(releasedCalls(),
		"$JS.API.STREAM.INFO.holdfast~later", "$JS.API.CONSUMER.*.holdfast~later.forward",
		"holdfast~later.>", "$JS.API.STREAM.CREATE.holdfast~later",
		"$JS.API.CONSUMER.MSG.NEXT.holdfast~later.forward", "$JS.API.STREAM.MSG.GET.holdfast~later", "$JS.ACK.holdfast~later.>",
	)...))
	tr := r.openAsUser()
	c := r.join(tr, "g", "n")
	r.expectDue(c, r.store(tr, delayed(0, "a")))
	r.awaitStored(laterStream, 0)
	check.List(t, "problems", r.problems.All())
}

func TestAnAccountOfTheFirstReleaseIsRefusedOnlyDelayedEvents(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		account func(*server.Options)
		cause   string
	}{
		"its three streams":   {allowing(releasedCalls()...), "$JS.API.STREAM.INFO.holdfast~later"},
		"all of the API":      {allowing("$JS.API.>", "$JS.ACK.>"), "holdfast~later.event.n"},
		"no room for another": {natstest.Limits{Streams: 3}.Apply, "maximum number of streams"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c.account)
			if strings.Contains(c.cause, laterStream) {
				r.cfg.URLs = []string{r.userURL()}
				check.OK(t, r.openDirect().Publish(r.ctx, delayed(months, "another account's")))
			}
			member, bus := r.join(r.open(), "g", "n"), r.bus(r.open())
			errs := transport.Outcomes(bus.Publish(eventbus.Confirmed(r.ctx), delayed(months, "far"), text("n", "now")), 2)
			check.Is(t, errs[0], transport.ErrUnsupported, transport.ErrNotSent)
			check.Names(t, errs[0], "DeliverAt", c.cause)
			check.Equal(t, "whether a held event would wait for the right", errors.Is(errs[0], event.ErrDenied), false)
			check.OK(t, errs[1])
			r.expect(member, "now")
			check.Equal(t, "health", bus.Health().Condition, eventbus.Healthy)
			check.List(t, "problems", r.problems.All())
			check.Equal(t, "whether delayed events are in the log", strings.Contains(strings.Join(r.notices.All(), ""), "later"), false)
		})
	}
}

func TestADelayedEventForAJoinedStreamIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.joinOrders(jetstream.LimitsPolicy)
	theirs := delayed(months, "theirs")
	theirs.Topic = "order.placed"
	errs := transport.Outcomes(r.open().Publish(r.ctx, theirs, delayed(months, "ours")), 2)
	check.Is(t, errs[0], transport.ErrUnsupported, transport.ErrNotSent)
	check.Names(t, errs[0], "DeliverAt", "Streams")
	check.OK(t, errs[1])
}

func TestAFullStreamOfDelayedEventsRefusesMore(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	check.OK(t, r.open().Publish(r.ctx, delayed(months, "a")))
	r.server.EditStream(t, laterStream, func(c *jetstream.StreamConfig) {
		check.Equal(t, "max_msgs", c.MaxMsgs, 100_000)
		c.MaxMsgs = 1
	})
	err := r.open().Publish(r.ctx, delayed(months, "b"))
	check.Is(t, err, transport.ErrQuota, transport.ErrNotSent)
	check.Names(t, err, laterStream, "maximum messages")

	r.server.EditStream(t, laterStream, func(c *jetstream.StreamConfig) { c.Discard = jetstream.DiscardOld })
	err = r.open().Publish(r.ctx, delayed(months, "b"))
	check.Is(t, err, transport.ErrPermanent, transport.ErrNotSent)
	check.Names(t, err, laterStream, "discard")
}

func TestADueEventThatCannotBeForwardedIsKeptAndReported(t *testing.T) {
	t.Parallel()
	for cause, limit := range map[string]func(*jetstream.StreamConfig){
		"maximum messages exceeded":    func(c *jetstream.StreamConfig) { c.MaxMsgs = 1 },
		"message size exceeds maximum": func(c *jetstream.StreamConfig) { c.MaxMsgSize = 1000 },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			tr := r.open()
			c := r.join(tr, "g", "n")
			r.send(tr, "n", "first")
			r.server.EditStream(t, eventStream, limit)
			m := r.store(tr, delayed(0, strings.Repeat("a", 2000)))
			r.awaitProblem(cause)
			check.Contains(t, r.problems.All()[0], `topic "n"`, `stays in stream "holdfast~later" as message 1`)

			r.server.EditStream(t, eventStream, func(c *jetstream.StreamConfig) { c.MaxMsgs, c.MaxMsgSize = -1, -1 })
			r.expect(c, "first")
			r.expectDue(c, m)
			r.awaitStored(laterStream, 0)
		})
	}
}

func TestAForwardersConsumerThatWasEditedOrDeletedIsMadeAgain(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*rig, jetstream.JetStream, jetstream.ConsumerConfig) error{
		"deleted": func(r *rig, js jetstream.JetStream, c jetstream.ConsumerConfig) error {
			return js.DeleteConsumer(r.ctx, laterStream, c.Name)
		},
		"max_ack_pending": func(r *rig, js jetstream.JetStream, c jetstream.ConsumerConfig) error {
			c.MaxAckPending = 1
			_, err := js.UpdateConsumer(r.ctx, laterStream, c)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			tr, js := r.open(), r.plain()
			c := r.join(tr, "g", "n")
			check.OK(t, tr.Publish(r.ctx, delayed(months, "far")))
			consumer, err := js.Consumer(r.ctx, laterStream, "forward")
			check.OK(t, err)
			check.OK(t, spoil(r, js, consumer.CachedInfo().Config))
			m := delayed(soon, "soon")
			check.OK(t, tr.Publish(r.ctx, m))
			r.expectDue(c, m)
			r.awaitStored(laterStream, 1)
		})
	}
}

func TestAPausedForwarderIsReported(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	far := delayed(months, "far")
	check.OK(t, r.open().Publish(r.ctx, far))
	_, err := r.plain().PauseConsumer(r.ctx, laterStream, "forward", far.DeliverAt)
	check.OK(t, err)
	check.OK(t, r.open().Connect(r.ctx))
	r.awaitProblem("are not being forwarded: pause_until")
}

func TestADeletedStreamOfDelayedEventsIsReportedAndMadeAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	check.OK(t, tr.Publish(r.ctx, delayed(months, "lost")))
	check.OK(t, r.plain().DeleteStream(r.ctx, laterStream))
	r.eventually("a publish works again", func() bool {
		err := tr.Publish(r.ctx, delayed(months, "far"))
		if err != nil {
			check.Is(t, err, transport.ErrUnavailable)
		}
		return err == nil
	})
	r.awaitProblem(`stream "holdfast~later" is gone`)
	r.awaitStored(laterStream, 1)
}
