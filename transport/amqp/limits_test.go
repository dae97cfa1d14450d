package amqp_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// middleFails publishes bad between two good events, and returns its error.
func (r *rig) middleFails(p transport.Publisher, c transport.Consumer, bad *transport.Message, class error) error {
	r.Helper()
	connections := r.proxy.Accepted()
	errs := transport.Outcomes(p.Publish(r.ctx(), &transport.Message{Topic: "n", Body: []byte("before")}, bad, &transport.Message{Topic: "n", Body: []byte("after")}), 3)
	if errs[0] != nil || errs[2] != nil || !errors.Is(errs[1], class) || errors.Is(errs[1], transport.ErrUnavailable) {
		r.Fatalf("the outcomes are %v", errs)
	}
	d := r.expect(c, "before")
	for string(d.Message.Body) == "before" { // it may come twice
		r.settle(d, transport.Ack)
		var err error
		d, err = c.Receive(r.ctx())
		r.must(err)
	}
	r.settle(d, transport.Ack)
	if string(d.Message.Body) != "after" || r.proxy.Accepted() != connections {
		r.Fatalf("received %.20q, after %d reconnects", d.Message.Body, r.proxy.Accepted()-connections)
	}
	return errs[1]
}

func TestAStrictBroker(t *testing.T) {
	t.Parallel()
	node := rabbittest.Start(t, rabbittest.Options{Config: "max_message_size = 10000\nframe_max = 16384\nconsumer_timeout = 3000"})
	node.Eval(t, "application:set_env(rabbit, channel_tick_interval, 250)") // how often it checks the timeout

	t.Run("AnEventOverItsLimitsFailsAlone", func(t *testing.T) {
		r := newRig(t, node)
		c := r.join(r.open())
		for _, p := range []transport.Publisher{r.open(), r.bus(eventbus.Config{})} {
			r.must(p.Publish(r.ctx(), &transport.Message{Topic: "n"}))
			r.settle(r.expect(c, ""), transport.Ack)
			r.refused(r.middleFails(p, c, &transport.Message{Topic: "n", Body: make([]byte, 10001)}, transport.ErrPermanent), "10001", "max size")
			r.refused(r.middleFails(p, c, &transport.Message{Topic: "n", Headers: map[string]string{"h": strings.Repeat("v", 20000)}}, transport.ErrPermanent), "frame_max")
		}
	})

	t.Run("AHandlerThatOutlastsTheAckTimeoutIsReportedAndRunAgain", func(t *testing.T) {
		r := newRig(t, node)
		bus := r.bus(eventbus.Config{})
		var runs atomic.Int32
		causes := make(chan error, 1)
		_, err := bus.Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: []string{"n"}}, func(ctx context.Context, _ *transport.Message) error {
			if runs.Add(1) == 1 {
				<-ctx.Done()
				causes <- context.Cause(ctx)
			}
			return ctx.Err()
		})
		r.must(err)
		r.send(bus, "a")
		r.eventually("it is handled", func() bool { return bus.Stats().Handled == 1 })
		r.refused(<-causes, "timed out")
		if s := bus.Stats(); s.Problems == 0 || s.Retried != 0 {
			t.Errorf("stats are %+v", s)
		}
	})
}

func TestReservedHeadersAreRefusedByName(t *testing.T) {
	r := shared(t)
	tr := r.open()
	c := r.join(tr)
	for _, name := range []string{"CC", "BCC", "x-retry-count", "x-death", "x-holdfast-topic"} {
		r.refused(r.middleFails(tr, c, &transport.Message{Topic: "n", Headers: map[string]string{name: "v"}}, transport.ErrPermanent), name)
	}
}

func TestTheLargestHeadersSurviveRetryAndDeadLettering(t *testing.T) {
	r := shared(t)
	tr := r.open()
	c, value := r.join(tr), strings.Repeat("v", 64<<10-1)
	r.must(tr.Publish(r.ctx(), &transport.Message{Topic: "n", Headers: map[string]string{"h": value}}))
	r.settle(r.expect(c, ""), transport.Retry)
	r.settle(r.expect(c, ""), transport.DeadLetter)
	if dead := r.awaitDead("g"); dead.Headers["h"] != value || dead.Headers["x-holdfast-cause"] != "why" {
		t.Errorf("the dead letter has the cause %v and a changed header", dead.Headers["x-holdfast-cause"])
	}
}

func TestADeniedTopicFailsAlone(t *testing.T) {
	r := shared(t)
	user := r.cfg.Namespace
	r.node.AddUser(t, user, "secret", rabbittest.AllRights)
	r.node.Ctl(t, "set_topic_permissions", user, r.cfg.Namespace, "^n$", ".*")
	r.cfg.URLs = []string{"amqp://" + user + ":secret@" + r.proxy.Addr()}
	tr := r.open()
	r.refused(r.middleFails(tr, r.join(tr), &transport.Message{Topic: "forbidden"}, event.ErrDenied), "forbidden", "ACCESS_REFUSED")
}

func TestAFullQueueIsAQuotaErrorUntilThereIsRoom(t *testing.T) {
	r := shared(t)
	r.cfg.QueueType = amqp.Classic // whose length limit is exact
	r.node.Ctl(t, "set_policy", r.cfg.Namespace, "^"+r.name("group"), `{"max-length":1,"overflow":"reject-publish"}`)
	tr := r.open()
	r.must(r.join(tr).Close(r.ctx()))
	r.awaitNoConsumer(r.name("group.g")) // whose deliveries would not count
	r.send(tr, "a")
	var err error
	r.eventually("the queue is found in service", func() bool { // on a busy broker, a nack can first pass for an outage
		err = tr.Publish(r.ctx(), &transport.Message{Topic: "n"})
		return !errors.Is(err, transport.ErrUnavailable)
	})
	if !errors.Is(err, transport.ErrQuota) {
		t.Fatalf("got %v, want the quota error", err)
	}
	c := r.join(r.open())
	r.settle(r.expect(c, "a"), transport.Ack)
	r.send(tr, "b")
	r.expect(c, "b")
}

func TestAGroupNameTooLongForAQueueIsRefused(t *testing.T) {
	r := shared(t)
	_, err := r.open().Subscribe(r.ctx(), transport.Subscription{Group: strings.Repeat("g", 250), Topics: []string{"n"}, Prefetch: 1})
	r.refused(err, "250 bytes")
}
