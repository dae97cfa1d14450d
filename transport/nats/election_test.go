package nats_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
)

// electing is a rig with a cluster.
type electing struct {
	*rig
	cluster natstest.Cluster
	votes   *natstest.Votes
}

func newElecting(t *testing.T) electing {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	votes := new(natstest.Votes)
	return electing{&rig{T: t, ctx: ctx}, votes.StartCluster(t), votes}
}

// openTapped also returns all that the transport sends.
func (e electing) openTapped(streams ...string) (*nats.Transport, *check.Log) {
	sent, proxy := new(check.Log), faultnet.New(e.T, e.cluster[0].Addr())
	proxy.Tap(func() io.Writer { return sent })
	e.cfg = nats.Config{URLs: []string{"nats://" + proxy.Addr()}, Replicas: 3, Streams: streams}
	return e.open(), sent
}

// lateElection runs calls while no leader can be elected, until all have returned or outlasted says that the first
// request has gone unanswered. Then they must all succeed.
func (e electing) lateElection(outlasted func() bool, calls ...func() error) {
	e.Helper()
	e.votes.Lose(true)
	var running errgroup.Group
	var returned atomic.Int64
	for _, call := range calls {
		running.Go(func() error { defer returned.Add(1); return e.persist(call) })
	}
	e.eventually("a request has gone unanswered", func() bool { return outlasted() || returned.Load() == int64(len(calls)) })
	early := returned.Load()
	e.votes.Lose(false)
	check.OK(e, running.Wait())
	if early > 0 {
		e.Fatalf("%d calls returned with no leader", early)
	}
}

// persist repeats a call that has waited its full time for a leader. Servers whose calls for votes were lost
// have each voted for themselves, and can take many rounds to agree.
func (e electing) persist(call func() error) error {
	for {
		began := time.Now()
		err := call()
		if !errors.Is(err, transport.ErrUnavailable) || time.Since(began) < nats.ElectionPatience || e.ctx.Err() != nil {
			return err
		}
	}
}

func TestMembersWaitForTheFirstLeaderOfTheirGroupAndMissNothing(t *testing.T) {
	t.Parallel()
	e := newElecting(t)
	first, sent := e.openTapped()
	second, _ := e.openTapped()
	check.OK(t, first.Connect(e.ctx))
	check.OK(t, second.Connect(e.ctx))

	sub := transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1}
	var member transport.Consumer
	e.lateElection(
		func() bool { return sent.Count("CONSUMER.INFO.holdfast.g ") > 2 }, // two come before it is made
		func() error {
			c, err := first.Subscribe(e.ctx, sub)
			if err != nil {
				return err
			}
			return c.Close(e.ctx)
		},
		func() (err error) {
			for sent.Count("CONSUMER.CREATE.holdfast.g") == 0 {
				if !pace.Sleep(e.ctx, 10*time.Millisecond) {
					return e.ctx.Err()
				}
			}
			if member, err = second.Subscribe(e.ctx, sub); err != nil {
				return err
			}
			return second.Publish(e.ctx, text("n", "at once"))
		},
	)
	e.ack(e.expect(member, "at once"))
}

// One replica needs no election, but its server too answers a lookup before the consumer has its place. That depends
// on where the stream is, so there are several.
func TestAMemberThatJoinsWhileItsGroupIsBeingMadeMissesNothing(t *testing.T) {
	t.Parallel()
	e := newElecting(t)
	e.server = e.cluster[0]
	spy := e.plain().Conn()
	var races errgroup.Group
	races.SetLimit(40)
	for n := range 6 {
		e.cfg = nats.Config{URLs: []string{e.cluster[n%3].URL()}, Namespace: "n" + strconv.Itoa(n)}
		first, second := e.open(), e.open()
		check.OK(t, first.Connect(e.ctx))
		check.OK(t, second.Connect(e.ctx))
		for g := range 20 {
			name := "g" + strconv.Itoa(g)
			creation, err := spy.SubscribeSync("$JS.API.CONSUMER.CREATE." + e.cfg.Namespace + "." + name)
			check.OK(t, err)
			check.OK(t, spy.Flush())
			races.Go(func() error { return joinDuring(e.ctx, creation, name, first, second) })
		}
	}
	check.OK(t, races.Wait())
}

// joinDuring has second join a group and publish to it as soon as first has asked for its creation.
func joinDuring(ctx context.Context, creation *natsgo.Subscription, name string, first, second *nats.Transport) error {
	sub := transport.Subscription{Group: name, Topics: []string{name}, Prefetch: 1}
	var making errgroup.Group
	making.Go(func() error {
		c, err := first.Subscribe(ctx, sub)
		if err != nil {
			return err
		}
		return c.Close(ctx)
	})
	_, unseen := creation.NextMsgWithContext(ctx)
	c, err := second.Subscribe(ctx, sub)
	if err == nil {
		err = second.Publish(ctx, text(name, "at once"))
	}
	if err := errors.Join(unseen, err, making.Wait()); err != nil {
		return err
	}
	if _, err := c.Receive(ctx); err != nil {
		return fmt.Errorf("group %s did not get its event: %w", name, err)
	}
	return c.Close(ctx)
}

func TestALateElectionLeavesAGroupThatStartsAtATimeItsOwnFilters(t *testing.T) {
	t.Parallel()
	e := newElecting(t)
	e.server = e.cluster[0]
	js := e.plain()
	e.eventually("the owner's stream has a leader", func() bool {
		stream, err := js.CreateStream(e.ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, Replicas: 3})
		return err == nil && stream.CachedInfo().Cluster.Leader != ""
	})
	tr, sent := e.openTapped("ORDERS")
	e.join(tr, "other", "n")
	e.lateElection(func() bool { return sent.Count("CONSUMER.INFO.ORDERS.g ") > 2 }, func() error {
		_, err := tr.Subscribe(e.ctx, transport.Subscription{
			Group: "g", Topics: []string{"orders.a", "orders.b"}, Prefetch: 1, Start: transport.Start{At: time.Now().Add(-time.Hour)},
		})
		return err
	})
	e.eventually("the filters are narrow", func() bool {
		c, err := js.Consumer(e.ctx, "ORDERS", "g")
		return err == nil && slices.Equal(c.CachedInfo().Config.FilterSubjects, []string{"orders.a", "orders.b"})
	})
}

func TestANewStreamAndAPauseWaitForTheirLeaders(t *testing.T) {
	t.Parallel()
	e := newElecting(t)
	tr, sent := e.openTapped()
	c := e.join(tr, "g", "n")
	late := text("n", "late")
	late.DeliverAt = time.Now().Add(time.Second)
	pauses := tr.Capabilities().Coordinator
	e.lateElection(
		func() bool {
			return sent.Count("STREAM.CREATE.holdfast~later") > 2 && sent.Count("CONSUMER.CREATE.holdfast~state.g") > 2
		},
		func() error {
			err := tr.Publish(e.ctx, late)
			for errors.Is(err, jetstream.ErrNoStreamResponse) && pace.Sleep(e.ctx, 100*time.Millisecond) { // the new leader is not heard yet
				err = tr.Publish(e.ctx, late)
			}
			return err
		},
		func() error { return pauses.SetPaused(e.ctx, "g", true) },
	)
	check.OK(t, pauses.SetPaused(e.ctx, "g", false))
	e.ack(e.expect(c, "late"))
}
