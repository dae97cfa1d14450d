package amqp_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// apart returns a rig for the same namespace, whose link can be cut by itself.
func (r *rig) apart() *rig {
	far := newRig(r.T, r.node)
	far.cfg.Namespace = r.cfg.Namespace
	return far
}

func (r *rig) knowsNoTaker(c transport.Consumer) {
	r.Helper()
	_, err := c.(transport.Yielder).Coverage(r.ctx(), "other")
	check.Is(r, err, transport.ErrUnsupported)
}

func TestAMemberThatDiesOrComesBackIsNoticed(t *testing.T) {
	r := shared(t)
	far := r.apart()
	c := r.subscribe(r.open(), "g", "a")
	far.subscribe(far.open(), "g", "a", "b")
	check.Equal(t, "at first", r.taker(c, "b"), transport.HandledByOther)
	far.proxy.Cut()
	r.eventually("it is missed", func() bool { return r.taker(c, "b") == transport.HandledByNone })
	far.proxy.Restore()
	r.eventually("it is back", func() bool { return r.taker(c, "b") == transport.HandledByOther })
}

// A broker that restarts keeps the queue for a while.
func TestAMemberWhoseQueueOutlivesItIsNotCounted(t *testing.T) {
	r := shared(t)
	tr, g := r.open(), r.command().Group("g")
	c := r.subscribe(tr, "g", "a")
	check.List(t, "served at first", r.describe(g).Served, "a")
	alive := amqp.AliveQueues(t, tr)[0]
	r.must(c.Close(r.ctx()))
	r.eventually("the queue has gone", func() bool { return r.depth(alive) < 0 })
	_, err := r.channel().QueueDeclare(alive, true, false, false, false, nil)
	r.must(err)
	check.List(t, "served then", r.describe(g).Served)
}

// A reader puts back what it has merged behind what members have added meanwhile.
func TestAMembersFormerRecordDoesNotHideItsPresentOne(t *testing.T) {
	r := shared(t)
	far, tr := r.apart(), r.open()
	far.subscribe(far.open(), "g", "a")
	former, before := r.browse(r.name("registry"))[0], amqp.AliveQueues(t, tr)
	far.proxy.Cut()
	r.eventually("its queue has gone", func() bool { return r.depth(before[0]) < 0 })
	far.proxy.Restore()
	r.eventually("it is recorded again", func() bool {
		return slices.ContainsFunc(amqp.AliveQueues(t, tr), func(queue string) bool { return queue != before[0] })
	})
	r.plainPublish("", r.name("registry"), amqp091.Publishing{Type: former.Type, Body: former.Body})
	check.List(t, "served", r.describe(r.command().Group("g")).Served, "a")
}

func TestAMemberThatIsNotRecordedDoesNotClaimToKnowTheOthers(t *testing.T) {
	r := shared(t)
	sub := subscription("g", "n")
	r.visited(r.open(), subscription("g", "n", "other"))
	r.must(r.command().Group("g").Forced().Unbind(r.ctx(), "other"))

	user := r.cfg.Namespace
	names := fmt.Sprintf(`^(amq\.default|%s(\.[^a].*)?)$`, user) // it may read the registry, but not show that it is alive
	r.node.AddUser(t, user, "secret", rabbittest.Rights{Configure: names, Write: names, Read: names})
	limited := r.apart()
	limited.cfg.URLs = []string{"amqp://" + user + ":secret@" + limited.proxy.Addr()}
	r.knowsNoTaker(r.subscribeAs(limited.open(), sub))

	for _, r.cfg.Topology = range []amqp.TopologyMode{amqp.CheckOnly, amqp.LeaveAlone} {
		r.knowsNoTaker(r.subscribeAs(r.open(), sub))
	}
	r.cfg.Topology, sub.ReadOnly = amqp.Declare, true
	r.knowsNoTaker(r.subscribeAs(r.open(), sub))
}

func TestMembersAreRecordedWhileAnotherConnectionKeepsTheLock(t *testing.T) {
	r := shared(t)
	r.cfg.QueueType = amqp.Classic
	_, err := r.channel().QueueDeclare(r.name("registry.lock"), false, false, true, false, nil)
	r.must(err)
	tr := r.open()
	for n := 1; n <= amqp.TidyAt+4; n++ {
		r.visited(tr, subscription("g", "n"))
	}
	r.must(r.plain.Close()) // as the broker does to one that has frozen
	r.eventually("a merge that had to wait is done", func() bool { return r.depth(r.name("registry")) <= 4 })
}
