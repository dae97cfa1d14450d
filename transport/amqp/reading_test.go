package amqp_test

import (
	"bytes"
	"context"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// buryAll gives the group "g" no member, and a dead letter of each size, with IDs that count from 0.
func (r *rig) buryAll(sizes ...int) {
	r.Helper()
	tr := r.open()
	r.join(tr)
	r.must(tr.Close(r.ctx()))
	ch := r.channel()
	for n, size := range sizes {
		r.must(ch.Publish("", r.name("dead.g"), false, false, amqp091.Publishing{MessageId: strconv.Itoa(n), Body: filled(n, size)}))
	}
	r.eventually("all are stored", func() bool { return r.depth(r.name("dead.g")) == len(sizes) })
}

// wantListed lists what buryAll made, whole and in order, and calls each as it goes.
func (r *rig) wantListed(g eventbus.Group, sizes []int, each func(n int)) {
	r.Helper()
	n := 0
	for d, err := range g.Dead(r.ctx(), eventbus.DeadFilter{}) {
		r.must(err)
		if m := d.Message; m.ID != strconv.Itoa(n) || !bytes.Equal(m.Body, filled(n, sizes[n])) {
			r.Fatalf("dead letter %d is %s, of %d bytes", n, m.ID, len(m.Body))
		}
		each(n)
		n++
	}
	check.Equal(r, "listed", n, len(sizes))
}

func TestASweepOfLargeDeadLettersAfterSmallOnesStaysOutOfMemory(t *testing.T) {
	const small, large, size = 73, 90, 1 << 20 // the small ones fill three pages, so the next asks for all the rest
	r := newRig(t, rabbittest.Shared(t)).under(countedLink)
	sizes := slices.Concat(slices.Repeat([]int{1}, small), slices.Repeat([]int{size}, large))
	r.buryAll(sizes...)
	g, heap := r.operator(), liveHeap()
	r.wantListed(g, sizes, func(n int) {
		if n == small {
			r.eventually("the broker has sent them all", func() bool { return r.wire.BytesDown() > large*size })
			r.eventually("under half of them are in memory", func() bool { return liveHeap()-heap < large*size/2 })
		}
	})
	n, err := g.Replay(r.ctx(), eventbus.DeadFilter{All: true, Progress: func(read, _ int) {
		if read == len(sizes) {
			r.eventually("under half of the copies are in memory", func() bool { return liveHeap()-heap < large*size/2 })
		}
	}})
	r.must(err)
	check.List(t, "replayed and queued", []int{n, r.depth(r.name("group.g"))}, len(sizes), len(sizes))
}

func TestAListingOfOneDoesNotDownloadTheRestAndKeepsTheirOrder(t *testing.T) {
	const n, size = 100, 200 << 10
	r := shared(t)
	sizes := slices.Repeat([]int{size}, n)
	r.buryAll(sizes...)
	near := r.operator()
	far := newRig(t, r.node).under(field.Far)
	far.cfg.Namespace = r.cfg.Namespace
	g := far.operator()
	for _, most := range []int{2 * size, n * size / 4} { // before and after they have all been given back once
		down := far.wire.BytesDown()
		check.Equal(t, "the oldest", far.list(g, 1)[0].Message.ID, "0")
		if down = far.wire.BytesDown() - down; down > most {
			t.Errorf("it took %d bytes, want at most %d", down, most)
		}
		r.wantListed(near, sizes, func(int) {})
	}
}

func TestASweepTakesFarFewerRoundTripsThanItHasDeadLetters(t *testing.T) {
	const n = 1000
	r := shared(t).under(field.Far)
	r.buryAll(make([]int, n)...)
	g, trips := r.operator(), r.wire.RoundTrips()
	check.Equal(t, "listed", len(r.list(g, 0)), n)
	r.replayAll(g, n)
	if trips = r.wire.RoundTrips() - trips; trips > n/5 {
		t.Errorf("a listing and a replay took %d round trips", trips)
	}
}

// leastRights returns the group as an account sees it that can only connect, read its dead letters and replay them.
func (r *rig) leastRights(topology amqp.TopologyMode) eventbus.Group {
	user, configure := r.cfg.Namespace, "^$"
	if topology == amqp.Declare {
		configure = "^" + regexp.QuoteMeta(r.cfg.Namespace) + "$"
	}
	r.node.AddUser(r, user, "secret", rabbittest.Rights{Configure: configure, Write: `^amq\.default$`, Read: "^" + regexp.QuoteMeta(r.name("dead.g")) + "$"})
	service := r.cfg
	defer func() { r.cfg = service }()
	r.cfg = amqp.Config{URLs: []string{"amqp://" + user + ":secret@" + r.proxy.Addr()}, Namespace: user, Topology: topology}
	return r.bus(eventbus.Config{}).Group("g")
}

// pauseListing starts a listing, and returns once that has read some. The function lets it finish, and counts them.
func (r *rig) pauseListing(g eventbus.Group) (finish func() (int, error)) {
	paused, resume := make(chan struct{}), make(chan struct{})
	var listing sync.WaitGroup
	var n int
	var err error
	listing.Go(func() {
		pause := sync.OnceFunc(func() { close(paused); <-resume })
		defer pause()
		n, err = g.CountDead(r.ctx(), eventbus.DeadFilter{Progress: func(read, _ int) {
			if read == 5 {
				pause()
			}
		}})
	})
	<-paused
	finish = sync.OnceValues(func() (int, error) { close(resume); listing.Wait(); return n, err })
	r.Cleanup(func() { _, _ = finish() })
	return finish
}

func TestAReplayWaitsForAListing(t *testing.T) {
	const n = 20
	for name, pair := range map[string]func(*rig) (lister, replayer eventbus.Group){
		"OfAnotherProcess":     func(r *rig) (_, _ eventbus.Group) { return r.operator(), r.operator() },
		"OfTheSameBus":         func(r *rig) (_, _ eventbus.Group) { g := r.operator(); return g, g },
		"WithTheLeastRights":   func(r *rig) (_, _ eventbus.Group) { return r.leastRights(amqp.LeaveAlone), r.operator() },
		"ThoughItHasFewRights": func(r *rig) (_, _ eventbus.Group) { return r.operator(), r.leastRights(amqp.Declare) },
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.buryAll(make([]int, n)...)
			lister, replayer := pair(r)
			finish := r.pauseListing(lister)

			replayed, err := replayer.Replay(r.within(2*time.Second), eventbus.DeadFilter{All: true})
			check.Equal(t, "replayed meanwhile", replayed, 0)
			check.Is(t, err, transport.ErrUnavailable, context.DeadlineExceeded)

			var replaying sync.WaitGroup
			replaying.Go(func() { replayed, err = replayer.Replay(r.ctx(), eventbus.DeadFilter{All: true}) })
			listed, listErr := finish()
			replaying.Wait()
			r.must(listErr)
			r.must(err)
			check.List(t, "listed and replayed", []int{listed, replayed}, n, n)
		})
	}
}

func TestListingsThatStartTogetherEachSeeEverything(t *testing.T) {
	const n = 20
	r := shared(t)
	r.buryAll(make([]int, n)...)
	locking := r.operator()
	r.cfg.Topology = amqp.LeaveAlone // which makes no lock
	lockless := r.bus(eventbus.Config{}).Group("g")
	var listings sync.WaitGroup
	for _, g := range []eventbus.Group{locking, locking, lockless, lockless} {
		listings.Go(func() {
			if count, err := g.CountDead(r.ctx(), eventbus.DeadFilter{}); count != n || err != nil {
				t.Errorf("counted %d of %d, with the error %v", count, n, err)
			}
		})
	}
	listings.Wait()
}

func TestAListingThatFellSilentLosesItsTurn(t *testing.T) {
	const n = 20
	r := shared(t)
	r.buryAll(make([]int, n)...)
	lost := newRig(t, r.node)
	lost.cfg.Namespace, lost.cfg.Heartbeat = r.cfg.Namespace, 2*time.Second
	finish := lost.pauseListing(lost.bus(eventbus.Config{}).Group("g"))
	lost.proxy.Silence()
	r.replayAll(r.operator(), n)
	lost.proxy.Cut()
	_, err := finish()
	check.Is(t, err, transport.ErrUnavailable)
}

func TestASweepNamesAConsumerThatDoesNotLeave(t *testing.T) {
	r := shared(t)
	r.buryAll(0)
	_, err := r.channel().Consume(r.name("dead.g"), "", false, false, false, false, nil)
	r.must(err)
	r.cfg.Heartbeat = time.Second
	_, err = r.bus(eventbus.Config{}).Group("g").Replay(r.ctx(), eventbus.DeadFilter{All: true})
	r.refused(err, "another listing, replay or consumer", r.name("dead.g"))
}
