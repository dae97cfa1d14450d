package amqp_test

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func TestAnAccountWithNoConfigureRight(t *testing.T) {
	admin := shared(t)
	user := admin.cfg.Namespace
	admin.node.AddUser(t, user, "secret", rabbittest.Rights{Configure: "^$", Write: ".*", Read: ".*"})
	sub := transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1, Delays: []time.Duration{20 * time.Millisecond}}
	later := func() *transport.Message {
		return &transport.Message{Topic: "n", Body: []byte("later"), DeliverAt: time.Now().Add(100 * time.Millisecond)}
	}
	restrict := func(r *rig, mode amqp.TopologyMode) {
		r.cfg.URLs, r.cfg.Topology = []string{"amqp://" + user + ":secret@" + r.proxy.Addr()}, mode
	}

	t.Run("CannotDeclare", func(t *testing.T) {
		r := newRig(t, admin.node)
		restrict(r, amqp.Declare)
		r.refused(r.open().Connect(r.ctx()), "ACCESS_REFUSED", r.cfg.Namespace)
		restrict(r, amqp.CheckOnly)
		r.refused(r.open().Connect(r.ctx()), "NOT_FOUND", r.cfg.Namespace)
	})

	for _, mode := range []amqp.TopologyMode{amqp.CheckOnly, amqp.LeaveAlone} {
		t.Run(string(mode), func(t *testing.T) {
			r := newRig(t, admin.node)
			owner := r.open()
			c, err := owner.Subscribe(r.ctx(), sub)
			r.must(err)
			r.must(c.Close(r.ctx()))

			restrict(r, mode)
			tr := r.open()
			c, err = tr.Subscribe(r.ctx(), sub)
			r.must(err)
			r.send(tr, "a")
			r.settle(r.expect(c, "a"), transport.Retry) // asks for 10 ms, and gets the planned 20
			d := r.expect(c, "a")
			check.Is(t, d.Settle(r.ctx(), transport.Settlement{Action: transport.Retry, Delay: time.Hour}), transport.ErrUnsupported)
			r.settle(d, transport.DeadLetter)
			r.awaitDead("g")

			err = tr.Publish(r.ctx(), later())
			r.refused(err, "DeliverAt", "Topology")
			check.Is(t, err, transport.ErrUnsupported)
			_, err = tr.Subscribe(r.ctx(), subscription("absent", "n"))
			r.refused(err, "absent", "NOT_FOUND")
			_, err = tr.Subscribe(r.ctx(), transport.Subscription{Ephemeral: true, Topics: []string{"n"}, Prefetch: 1})
			r.refused(err, "ephemeral", "Topology")
			_, err = r.bus(eventbus.Config{}).Request(r.ctx(), &transport.Message{Topic: "n"})
			r.refused(err, "request", "Topology")
		})
	}
}
