package nats_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// storedAt is the server's time of a message.
func (r *rig) storedAt(name string, sequence uint64) time.Time {
	r.Helper()
	stream, err := r.plain().Stream(r.ctx, name)
	check.OK(r, err)
	stored, err := stream.GetMsg(r.ctx, sequence)
	check.OK(r, err)
	return stored.Time
}

// wantOldest waits for the backlog of "g", and then asks once.
func (r *rig) wantOldest(backlog int64, want time.Time) {
	r.Helper()
	admin := r.operator()
	check.Eventually(r, fmt.Sprint("the backlog is ", backlog), func() bool {
		status, err := admin.Inspect(r.ctx, "g")
		return err == nil && status.Backlog == backlog
	})
	got, err := admin.(oversee.Dater).Oldest(r.ctx, "g")
	check.OK(r, err)
	check.Equal(r, "the oldest", got.UTC(), want.UTC())
}

func TestTheOldestEventIsTheFirstThatIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	check.OK(t, r.join(tr, "other", "#").Close(r.ctx)) // it keeps every event in the stream
	_, err := r.operator().(oversee.Dater).Oldest(r.ctx, "g")
	check.Is(t, err, transport.ErrNoGroup)
	check.OK(t, r.join(tr, "g", "m", "n").Close(r.ctx))
	r.send(tr, "unwanted", "1")
	r.wantOldest(0, time.Time{})

	r.send(tr, "n", "2")
	r.send(tr, "m", "3")
	r.send(tr, "n", "4")
	r.wantOldest(3, r.storedAt("holdfast", 2))
	c := r.join(tr, "g", "m", "n")
	second, third, fourth := r.expect(c, "2"), r.expect(c, "3"), r.expect(c, "4")
	r.settle(second, transport.Settlement{Action: transport.Retry, Retries: 1})
	second = r.expect(c, "2")
	r.ack(third)
	r.wantOldest(2, r.storedAt("holdfast", 2))
	r.ack(second)
	r.wantOldest(1, r.storedAt("holdfast", 4))
	r.kill(fourth)
	r.wantOldest(0, time.Time{})

	r.mustSweep(transport.Replay)
	r.wantOldest(1, r.storedAt("holdfast", 5))
}

func TestTheOldestEventOfAnOrderedGroupIsInAnyPartition(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	check.OK(t, r.join(tr, "other", "#").Close(r.ctx))
	c := r.subscribe(tr, ordered(4, 100))
	const events = 8
	r.send(tr, "unwanted", "1")
	for i := 2; i < 2+events; i++ {
		check.OK(t, tr.Publish(r.ctx, keyed(strconv.Itoa(i), strconv.Itoa(i))))
	}
	held := map[string]*transport.Delivery{}
	for range events {
		d := r.receive(c)
		held[d.Message.Key] = d
	}
	for i := range events {
		r.wantOldest(int64(events-i), r.storedAt("holdfast", uint64(2+i)))
		r.ack(held[strconv.Itoa(2+i)])
	}
	r.wantOldest(0, time.Time{})
}

func TestTheOldestEventOfAJoinedStreamIsNotFromBeforeTheGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t, withUser(server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"$JS.API.STREAM.MSG.GET.ORDERS"}}}))
	stream := r.joinOrders(jetstream.LimitsPolicy)
	stream.send("order.placed", "before")
	c := r.subscribe(r.open(), placed("g"))
	stream.send("order.placed", "after")
	r.expect(c, "after")
	r.wantOldest(1, r.storedAt("ORDERS", 2))

	r.cfg.URLs = []string{r.userURL()}
	_, err := r.operator().(oversee.Dater).Oldest(r.ctx, "g")
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, "STREAM.MSG.GET.ORDERS")
}
