package nats_test

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestAGroupKeepsThePatternsOfMembersThatJoinAtOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const members = 8
	var joining sync.WaitGroup
	for i := range members {
		tr := r.open()
		check.OK(t, tr.Connect(r.ctx))
		joining.Go(func() {
			c, err := tr.Subscribe(r.ctx, transport.Subscription{Group: "g", Topics: []string{"#.n" + strconv.Itoa(i)}, Prefetch: 1})
			if err == nil {
				err = c.Close(r.ctx)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	joining.Wait()
	c, err := r.plain().Consumer(r.ctx, "holdfast", "g")
	check.OK(t, err)
	check.Equal(t, "patterns", len(strings.Fields(c.CachedInfo().Config.Metadata["holdfast.patterns"])), members)
}

func TestAMemberTakesEventsOfAPatternThatAnotherAdded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "#.old")
	check.OK(t, r.join(r.open(), "g", "#.new").Close(r.ctx))
	r.send(tr, "a.neither", "passed over")
	r.send(tr, "a.new", "wanted")
	r.send(tr, "a.old", "last")
	r.ack(r.expect(c, "wanted"))
	r.ack(r.expect(c, "last"))
	r.awaitStored("holdfast", 0)
}

func TestTheLockOfALostMemberIsTakenOver(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	check.OK(t, tr.Connect(r.ctx))
	_, err := r.plain().Publish(r.ctx, "holdfast~state.lock.g", nil)
	check.OK(t, err)
	r.join(tr, "g", "n")
	r.awaitStored("holdfast~state", 0)
}

func TestAHeldDeliveryOutlastsTheAckTimeout(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.AckTimeout = 2 * time.Second
	tr := r.open()
	c, clock := r.join(tr, "g", "n"), r.join(tr, "clock", "tick")
	r.send(tr, "n", "running")
	r.send(tr, "n", "waiting")
	running := r.expect(c, "running")
	r.send(tr, "tick", "tick")
	r.settle(r.expect(clock, "tick"), transport.Settlement{Action: transport.Retry, Delay: 2 * r.cfg.AckTimeout})
	r.expect(clock, "tick")

	r.ack(running)
	check.Equal(t, "returns", r.expect(c, "waiting").Returns, 0)
}

func TestWaitingRetriesDoNotStarveTheGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	const failing = 1100 // the server's default MaxAckPending is 1,000
	check.OK(t, tr.Publish(r.ctx, slices.Repeat([]*transport.Message{text("n", "fails")}, failing)...))
	for range failing {
		r.settle(r.expect(c, "fails"), transport.Settlement{Action: transport.Retry, Delay: time.Hour, Retries: 1})
	}
	r.send(tr, "n", "works")
	r.expect(c, "works")
}

func TestARetryThatTheServerSendsEarlyIsPutOffAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr, plain := r.open(), r.plain()
	check.OK(t, r.join(tr, "g", "n").Close(r.ctx))
	r.send(tr, "n", "a")
	consumer, err := plain.Consumer(r.ctx, "holdfast", "g")
	check.OK(t, err)
	earlier, err := consumer.Next()
	check.OK(t, err)
	check.OK(t, earlier.Nak())

	c := r.join(tr, "g", "n")
	const delay = time.Second
	d, asked := r.expect(c, "a"), time.Now()
	r.settle(d, transport.Settlement{Action: transport.Retry, Delay: delay, Retries: 1})
	r.send(tr, "other", "confirmed after the nak")
	check.OK(t, plain.Conn().Publish(earlier.Reply(), []byte("-NAK")))
	d = r.expect(c, "a")
	if waited := time.Since(asked); waited < delay || d.Retries != 1 || d.Returns != 0 {
		t.Errorf("the retry came after %v, with Retries %d and Returns %d", waited, d.Retries, d.Returns)
	}
}

func TestRetryRecordsAndEphemeralConsumersAreCleanedUp(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	durable, ephemeral := r.join(tr, "g", "n"), r.join(tr, "", "n")
	for _, last := range []transport.Action{transport.Ack, transport.DeadLetter} {
		r.send(tr, "n", "a")
		r.settle(r.expect(ephemeral, "a"), transport.Settlement{Action: transport.Retry, Delay: time.Hour, Retries: 1})
		r.settle(r.expect(durable, "a"), transport.Settlement{Action: transport.Retry, Retries: 1})
		r.settle(r.expect(durable, "a"), transport.Settlement{Action: last})
	}
	r.awaitStored("holdfast~state", 2)
	check.OK(t, ephemeral.Close(r.ctx))
	r.awaitStored("holdfast~state", 0)
	r.awaitStored("holdfast", 0)
}
