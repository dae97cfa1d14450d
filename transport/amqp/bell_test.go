package amqp_test

import (
	"context"
	"sync"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/testkit/check"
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
		check.Equal(t, "the count", r.dead(counter), n)
	}
}

func TestTheCountFallsAsAPurgeGoesOn(t *testing.T) {
	const n = 100
	r := shared(t)
	r.buryAll(make([]int, n)...)
	other := r.operator()
	_, err := r.operator().Remove(r.ctx(), eventbus.DeadFilter{All: true, Progress: func(read, _ int) {
		if read == 20 { // in the third page, after those of 1 and 8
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
