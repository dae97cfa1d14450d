package amqp_test

import (
	"bytes"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func (r *rig) dead(g eventbus.Group) int64 {
	r.Helper()
	status, err := g.Status(r.ctx())
	r.must(err)
	return status.Dead
}

func TestAnotherProcessCountsTheDeadLettersThatAListingHides(t *testing.T) {
	const n = 20
	r := shared(t)
	r.buryAll(make([]int, n)...)
	other := r.operator()
	finish := r.pauseListing(r.operator())
	if ready := r.depth(r.name("dead.g")); ready >= n {
		t.Fatalf("%d are ready, so the listing hides none", ready)
	}
	check.Equal(t, "the count during the listing", r.dead(other), n)

	r.must(r.channel().Publish("", r.name("dead.g"), false, false, amqp091.Publishing{MessageId: "new"}))
	r.eventually("the count takes in a new one", func() bool { return r.dead(other) == n+1 })
	_, err := finish()
	r.must(err)
	check.Equal(t, "the count afterwards", r.dead(other), n+1)
}

func TestTheCountNeverMovesWhileListingsComeAndGo(t *testing.T) {
	const n = 3000
	r := shared(t)
	r.buryAll(make([]int, n)...)
	lister, counter := r.operator(), r.operator()
	listing, done := context.WithCancel(r.ctx())
	var wait sync.WaitGroup
	defer wait.Wait()
	wait.Go(func() {
		defer done()
		for _, limit := range []int{0, 700, 0, 1, 0} {
			if _, err := lister.CountDead(r.ctx(), eventbus.DeadFilter{Limit: limit}); err != nil {
				t.Error(err)
			}
		}
	})
	for listing.Err() == nil && !t.Failed() {
		began := time.Now()
		status, err := counter.Status(r.ctx())
		if busy := time.Since(began) > 250*time.Millisecond; !busy || status.Dead != 0 { // then the broker itself may say 0
			r.must(err)
			check.Equal(t, "the count", status.Dead, n)
		}
	}
}

func TestTheCountFallsAsAPurgeGoesOn(t *testing.T) {
	const n = 100
	r := shared(t)
	r.buryAll(make([]int, n)...)
	other := r.operator()
	_, err := r.operator().Remove(r.ctx(), eventbus.DeadFilter{All: true, Progress: func(read, _ int) {
		if read == 12 { // in the third page, after those of 1 and 8
			check.Equal(t, "the count", r.dead(other), n-9)
		}
	}})
	r.must(err)
}

func TestAConsumerOfAnotherProgramDoesNotHoldUpTheCount(t *testing.T) {
	r := shared(t)
	r.buryAll(make([]int, 5)...)
	ch := r.channel()
	r.must(ch.Qos(1, 0, false))
	letters, err := ch.Consume(r.name("dead.g"), "", false, false, false, false, nil)
	r.must(err)
	<-letters
	check.Equal(t, "the count", r.dead(r.operator()), 4)
}

func TestAScanGivesWayToAReplayOfAnotherProcess(t *testing.T) {
	const n = 20
	r := shared(t)
	r.buryAll(make([]int, n)...)
	scanner, replayer := r.operator(), r.operator()

	asked, reading := make(chan struct{}), make(chan struct{})
	var scanning sync.WaitGroup
	defer scanning.Wait()
	scanning.Go(func() {
		ctx := oversee.WithManners(r.ctx(), oversee.Manners{GiveWay: sync.OnceFunc(func() { close(asked) })})
		for range scanner.Dead(ctx, eventbus.DeadFilter{}) {
			close(reading)
			select {
			case <-asked:
			case <-ctx.Done():
			}
			break
		}
	})
	<-reading
	r.replayAll(replayer, n)
}

func TestAReaderThatMayNotAnswerFailsNobodysCount(t *testing.T) {
	for name, may := range map[string]rabbittest.Rights{
		"ItMayNotWrite": {Configure: ".*", Write: "^$", Read: ".*"},
		"ItMayNotRead":  {Configure: ".*", Write: ".*", Read: `\.dead\.g$`},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.buryAll(make([]int, 20)...)
			other, user := r.operator(), r.cfg.Namespace
			r.node.AddUser(r, user, "secret", may)
			r.cfg = amqp.Config{URLs: []string{"amqp://" + user + ":secret@" + r.proxy.Addr()}, Namespace: user, Topology: amqp.LeaveAlone}
			for range r.bus(eventbus.Config{}).Group("g").Dead(oversee.WithManners(r.ctx(), oversee.Manners{}), eventbus.DeadFilter{}) {
				check.Equal(t, "the count", r.dead(other), 19)
				break
			}
		})
	}
}

func TestASlowReplayIsAcknowledgedInSmallPages(t *testing.T) {
	r := shared(t)
	r.buryAll(make([]int, 200)...)
	var pages []int
	r.must(r.open().Capabilities().Admin.Sweep(r.ctx(), transport.Sweep{
		Group: "g",
		Done:  func(n int) { pages = append(pages, n) },
		Decide: func(transport.Dead) (transport.Fate, bool) {
			if len(pages) == 1 {
				time.Sleep(300 * time.Millisecond) // the pace of the replay
			}
			return transport.Replay, true
		},
	}))
	check.List(t, "the first pages", pages[:3], 1, 8, 8)
}

func TestAPollDoesNotLookAgainForTheQueuesThatAGroupLacks(t *testing.T) {
	r := shared(t)
	r.buryAll()
	var misses atomic.Int64
	r.proxy.Tap(func() io.Writer { return countWriter{&misses, []byte(".before.g")} })
	g := r.operator()
	for range 5 {
		_, err := g.Status(oversee.Polling(r.ctx()))
		r.must(err)
	}
	once := misses.Load()
	r.dead(g)
	check.List(t, "the looks of five polls, and with one more count", []int64{once, misses.Load()}, 1, 2)
}

type countWriter struct {
	count *atomic.Int64
	text  []byte
}

func (w countWriter) Write(p []byte) (int, error) {
	w.count.Add(int64(bytes.Count(p, w.text)))
	return len(p), nil
}
