package nats_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
)

const (
	storage   = 40_000
	leaseTerm = 4 * time.Second
)

var smallAccount = natstest.Limits{Storage: storage}.Apply

// fill publishes "0", "1" and so on until not even a lease fits, and returns how many.
func (r *rig) fill(t transport.Transport) (sent int) {
	r.Helper()
	for ; ; sent++ {
		err := t.Publish(r.ctx, &transport.Message{Topic: "n", Body: []byte(strconv.Itoa(sent)), Headers: map[string]string{"pad": strings.Repeat("x", 1000)}})
		if errors.Is(err, transport.ErrQuota) {
			break
		}
		check.OK(r, err)
	}
	js := r.plain()
	for _, err := js.Publish(r.ctx, "holdfast~dead.x", nil); err == nil; {
		_, err = js.Publish(r.ctx, "holdfast~dead.x", nil)
	}
	return sent
}

func (r *rig) awaitFence(up bool) {
	r.Helper()
	r.eventually("the fence moves", func() bool { return r.consumerConfig("g").MaxRequestExpires > 0 == up })
}

// deafToOthers returns a transport whose members hear no others, so that each wants every partition.
func (r *rig) deafToOthers() *nats.Transport {
	defer func() { r.cfg.InboxPrefix = "" }()
	r.cfg.InboxPrefix = "_INBOX_apart"
	return r.openDirect()
}

func TestAnOrderedGroupDrainsFullStorage(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *rig{
		"account": func(t *testing.T) *rig { return newRig(t, smallAccount) },
		"server":  func(t *testing.T) *rig { return newRig(t, func(o *server.Options) { o.JetStreamMaxStore = storage }) },
		"account in a cluster": func(t *testing.T) *rig {
			cluster := natstest.StartCluster(t, natstest.Limits{Storage: 3 * storage}.Apply)
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			t.Cleanup(cancel)
			return &rig{T: t, ctx: ctx, server: cluster[0], cfg: nats.Config{URLs: cluster.URLs(), Replicas: 3}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			tr := r.open()
			r.eventually("the streams are placed", func() bool { return tr.Connect(r.ctx) == nil })
			check.OK(t, r.subscribe(tr, ordered(1, 5)).Close(r.ctx))
			sent := r.fill(tr)

			r.cfg.AckTimeout = leaseTerm // so that joining changes the consumer too
			c := r.subscribe(r.open(), ordered(1, 5))
			for n := range sent {
				r.ack(r.expect(c, strconv.Itoa(n)))
			}
			r.awaitFence(false)
			r.eventually("there is room", func() bool { return tr.Publish(r.ctx, text("n", "more")) == nil })
			r.expect(c, "more")
		})
	}
}

func TestFullStorageEndsNoClaimAndAdmitsNoSecondHolder(t *testing.T) {
	t.Parallel()
	r := newRig(t, smallAccount)
	r.cfg.AckTimeout, r.cfg.Heartbeat = leaseTerm, time.Hour
	direct, first := r.openDirect(), r.subscribe(r.open(), ordered(1, 1))
	r.awaitShares(1, 1)
	r.fill(direct)
	held := r.expect(first, "0")
	r.awaitFence(true)

	second := r.subscribe(r.deafToOthers(), ordered(1, 1))
	// By then the lease has run out, and so would a claim that was not renewed.
	waiting, cancel := context.WithTimeout(r.ctx, 2*leaseTerm)
	defer cancel()
	_, err := second.Receive(waiting)
	check.Is(t, err, context.DeadlineExceeded)
	check.OK(t, held.Claim.Err())

	r.proxy.Silence()
	defer r.proxy.Cut()
	r.expect(second, "0")
	check.Is(t, held.Claim.Err(), context.Canceled)
}

// cutOffWhileFull returns what a member holds that stands in for its lease, and has just lost its link. Storage
// then has room, and there is no lease to keep another member out.
func (r *rig) cutOffWhileFull() *transport.Delivery {
	r.Helper()
	r.cfg.AckTimeout, r.cfg.Heartbeat = leaseTerm, time.Hour
	direct := r.openDirect()
	check.OK(r, r.subscribe(direct, ordered(1, 1)).Close(r.ctx))
	r.fill(direct)
	held := r.expect(r.subscribe(r.open(), ordered(1, 1)), "0")
	r.proxy.Silence()
	r.Cleanup(r.proxy.Cut)
	events, err := r.plain().Stream(r.ctx, eventStream)
	check.OK(r, err)
	for sequence := range uint64(5) {
		check.OK(r, events.DeleteMsg(r.ctx, 10+sequence))
	}
	return held
}

func TestAMemberThatFindsRoomWaitsForTheOneThatHadNone(t *testing.T) {
	t.Parallel()
	r := newRig(t, smallAccount)
	held := r.cutOffWhileFull()
	r.expect(r.subscribe(r.deafToOthers(), ordered(1, 1)), "0")
	check.Is(t, held.Claim.Err(), context.Canceled)
	r.awaitFence(false)
}

func TestTheFirstReleaseGetsNothingOfAPartitionThatIsHeldWithoutALease(t *testing.T) {
	t.Parallel()
	program := released.Executable(t)
	r := newRig(t, smallAccount)
	r.cutOffWhileFull()

	output, _ := r.startReleased(program)
	r.eventually("it has taken the lease, and pulled", func() bool { return output.String() != "" })
	check.Contains(t, output.String(), "the server refuses its pulls")

	next := r.subscribe(r.deafToOthers(), ordered(1, 1))
	r.awaitFence(false)
	check.OK(t, next.Close(r.ctx))
	r.eventually("it has the partition", func() bool { return output.Count("got: 0") > 0 })
}
