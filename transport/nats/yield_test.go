package nats_test

import (
	"errors"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func (r *rig) awaitTaker(c transport.Consumer, topic string, want transport.Coverage) {
	r.Helper()
	check.Eventually(r, "the taker of "+topic+" to be known", func() bool {
		got, err := c.(transport.Yielder).Coverage(r.ctx, topic)
		return err == nil && got == want
	})
}

func TestAMemberKnowsWhatTheOthersHandleUntilTheyLeaveOrDie(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.join(r.openDirect(), "g", "n")
	r.awaitTaker(c, "order.placed", transport.HandledByNone)
	typed := transport.Subscription{Group: "g", Topics: []string{"n"}, Handles: []string{"order.*"}, Prefetch: 1}
	other := r.subscribe(r.open(), typed)
	r.awaitTaker(c, "order.placed", transport.HandledByOther)
	r.awaitTaker(c, "n", transport.HandledByNone)
	check.OK(t, other.Close(r.ctx))
	r.awaitTaker(c, "order.placed", transport.HandledByNone)

	r.subscribe(r.open(), typed)
	r.awaitTaker(c, "order.placed", transport.HandledByOther)
	r.proxy.Cut()
	r.awaitTaker(c, "order.placed", transport.HandledByNone)
}

func TestAYieldedPartitionComesBackWhenItsTakerLeaves(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr, sub := r.open(), ordered(2, 10)
	old := r.subscribe(tr, sub)
	sub.Topics = []string{"n", "added"}
	newer := r.subscribe(r.open(), sub)
	r.awaitShares(2, 1, 1)
	r.awaitTaker(old, "added", transport.HandledByOther)
	for _, key := range []string{"", "1"} { // one for each partition
		check.OK(t, tr.Publish(r.ctx, &transport.Message{Topic: "added", Key: key}))
	}
	d := r.receive(old)
	r.eventually("the partition moves", func() bool {
		check.OK(t, old.(transport.Yielder).Yield(r.ctx, "added", d))
		return d.Claim.Err() != nil
	})
	r.ack(r.receive(newer))
	r.ack(r.receive(newer))
	r.awaitShares(2, 2)

	check.OK(t, newer.Close(r.ctx))
	check.OK(t, tr.Publish(r.ctx, keyed(d.Message.Key, "back")))
	r.expect(old, "back")
}

func TestAMemberThatMayNotAskTheOthersSaysSoAndStaysHealthy(t *testing.T) {
	t.Parallel()
	r := newRig(t, withUser(server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"_INBOX.>"}}}))
	r.cfg.URLs = []string{r.userURL()}
	tr := r.open()
	c := r.join(tr, "g", "n")
	check.Eventually(t, "the denial to be known", func() bool {
		_, err := c.(transport.Yielder).Coverage(r.ctx, "other")
		return errors.Is(err, transport.ErrPermanent)
	})
	_, err := r.subscribe(tr, readOnly("n")).(transport.Yielder).Coverage(r.ctx, "other")
	check.Is(t, err, transport.ErrUnsupported)
	r.wasUndisturbed()
}
