package nats_test

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestARunningMemberDoesNotBindAgainWhatWasUnbound(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "#.kept", "#.dropped") // one filter brings both
	r.awaitStatus(transport.GroupStatus{Members: 1})
	check.OK(t, r.registry().Unbind(r.ctx, "g", "#.dropped"))
	taker, err := c.(transport.Yielder).Coverage(r.ctx, "a.dropped")
	check.OK(t, err)
	check.Equal(t, "the taker", taker, transport.TopicUnbound)
	for _, meanwhile := range []func(){func() {}, r.server.Restart} {
		meanwhile()
		r.eventually("it is connected", func() bool { return tr.Publish(r.ctx, text("a.dropped", "unwanted")) == nil })
		r.send(tr, "a.kept", "wanted")
		r.ack(r.expect(c, "wanted"))
		r.awaitStored(eventStream, 0)
	}
	check.List(t, "topics", r.describe("g").Topics, "#.kept")
}

func TestAMemberThatStillSubscribesFinishesWhatWaitsBeforeAnUnbind(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr, groups := r.open(), r.registry()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "waits")
	r.settle(r.expect(c, "waits"), transport.Settlement{Action: transport.Retry, Delay: time.Second})
	unbound := make(chan error, 1)
	go func() { unbound <- groups.Unbind(r.ctx, "g", "n") }()
	r.ack(r.expect(c, "waits"))
	check.OK(t, <-unbound)
	check.List(t, "topics", r.describe("g").Topics)
}

func TestAnUnbindDoesNotWaitForAMemberThatIsStuck(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "held")
	r.expect(c, "held")
	check.OK(t, r.registry().Unbind(r.ctx, "g", "n"))
	check.List(t, "topics", r.describe("g").Topics)
}

func TestAMemberThatIsNotToldOfAnUnbindFindsOut(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	check.OK(t, tr.Connect(r.ctx))
	c := r.subscribe(tr, readOnly("#.kept", "#.dropped")) // one filter brings both
	check.OK(t, r.registry().Unbind(r.ctx, "g", "#.dropped"))
	r.send(tr, "a.kept", "held") // so that it is not idle, and looks sooner
	r.expect(c, "held")
	check.Eventually(t, "the member to pass over the topic", func() bool {
		r.send(tr, "a.dropped", "unwanted")
		r.send(tr, "a.kept", "wanted")
		d := r.receive(c)
		if r.ack(d); d.Message.Topic == "a.kept" {
			return true
		}
		r.ack(r.expect(c, "wanted"))
		return false
	})
}

func TestATopicThatIsBoundAgainIsAtOnceWanted(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	bind := func() { check.OK(t, r.subscribe(tr, readOnly("added")).Close(r.ctx)) } // it tells the others nothing
	bind()
	check.OK(t, r.registry().Unbind(r.ctx, "g", "added"))
	r.awaitTaker(c, "added", transport.TopicUnbound)
	bind()
	taker, err := c.(transport.Yielder).Coverage(r.ctx, "added")
	check.OK(t, err)
	check.Equal(t, "the taker", taker, transport.HandledByNone)
}
