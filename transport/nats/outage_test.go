package nats_test

import (
	"context"
	"io"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
	"github.com/holdfast/holdfast/transport/transporttest"
)

// The leader of the stream stays down, so the other two servers carry on alone.
func TestAClusterFailsOverUnderConstantPublishing(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t)
	cfg := nats.Config{Replicas: 3}
	proxies := map[*natstest.Server]*faultnet.Proxy{}
	for _, s := range cluster {
		proxies[s] = faultnet.New(t, s.Addr())
		cfg.URLs = append(cfg.URLs, "nats://"+proxies[s].Addr())
	}
	r := &rig{T: t, ctx: t.Context(), cfg: cfg}
	first := r.open()
	r.eventually("the streams are placed", func() bool { return first.Connect(r.ctx) == nil })

	transporttest.RideOut(t, transporttest.Broker{Open: func() transport.Transport { return r.open() }}, func() func() {
		cluster.StreamLeader("holdfast").Stop()
		for _, p := range proxies { // the suite needs an outage that lasts until the buffers are full
			p.Cut()
		}
		return func() {
			for _, p := range proxies {
				p.Restore()
			}
		}
	})
}

func TestAnElectionBehindALiveConnectionKeepsOrder(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	r := &rig{T: t, ctx: ctx, cfg: nats.Config{URLs: cluster.URLs(), Replicas: 3, AckTimeout: 2 * time.Second}}
	first := r.open()
	r.eventually("the streams are placed", func() bool { return first.Connect(r.ctx) == nil })
	check.OK(t, first.Close(ctx))
	leader := cluster.StreamLeader("holdfast")
	r.cfg.URLs = slices.DeleteFunc(cluster.URLs(), func(url string) bool { return url == leader.URL() })

	const total = 200
	tr := r.open()
	check.OK(t, r.join(tr, "stored", "n").Close(ctx))
	live := r.join(tr, "live", "n")
	var stopping sync.WaitGroup
	defer stopping.Wait()
	for n := range total {
		if n == total/2 {
			stopping.Go(leader.Stop)
		}
		r.eventually("the event is confirmed", func() bool {
			err := tr.Publish(ctx, text("n", strconv.Itoa(n)))
			if err != nil {
				check.Is(t, err, transport.ErrUnavailable)
			}
			return err == nil
		})
	}
	stopping.Wait()
	for seen := map[string]bool{}; len(seen) < total; {
		d := r.receive(live)
		seen[string(d.Message.Body)] = true
		_ = d.Settle(ctx, transport.Settlement{Action: transport.Ack}) // the election may have ended its claim
	}
	var stored transport.Consumer
	r.eventually("the other group has a leader", func() bool {
		var err error
		stored, err = tr.Subscribe(ctx, transport.Subscription{Group: "stored", Topics: []string{"n"}, Prefetch: total})
		return err == nil
	})
	for next := 0; next < total; {
		d := r.receive(stored)
		n, _ := strconv.Atoi(string(d.Message.Body))
		if n > next {
			t.Fatalf("event %d came before event %d", n, next)
		}
		next = max(next, n+1)
		r.ack(d)
	}
}

// A replicated consumer says that a pull is over before its last messages have been sent.
func TestAClusterDeliversABacklogOnceAndInOrder(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	r := &rig{T: t, ctx: ctx, cfg: nats.Config{URLs: natstest.StartCluster(t).URLs(), Replicas: 3}}
	tr := r.open()
	r.eventually("the streams are placed", func() bool { return tr.Connect(ctx) == nil })
	c := r.join(tr, "g", "n")
	var backlog []*transport.Message
	for n := range 500 {
		backlog = append(backlog, text("n", strconv.Itoa(n)))
	}
	check.OK(t, tr.Publish(ctx, backlog...))
	for _, m := range backlog {
		d := r.expect(c, string(m.Body))
		check.Equal(t, "returns", d.Returns, 0)
		r.ack(d)
	}
}

// A stream with other subjects stands in for one whose leader this server has yet to hear of.
func TestASubscribeWaitsForAStreamThatDoesNotListenYet(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var sent check.Log
	r.proxy.Tap(func() io.Writer { return &sent })
	tr, js := r.open(), r.plain()
	check.OK(t, tr.Connect(r.ctx))
	stream, err := js.Stream(r.ctx, "holdfast~state")
	check.OK(t, err)
	deaf := stream.CachedInfo().Config
	deaf.Subjects = []string{"elsewhere"}
	_, err = js.UpdateStream(r.ctx, deaf)
	check.OK(t, err)

	joined := make(chan error, 1)
	go func() {
		_, err := tr.Subscribe(r.ctx, transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1})
		joined <- err
	}()
	r.eventually("the lock is asked for again", func() bool { return sent.Count("holdfast~state.lock.") > 1 || len(joined) > 0 })
	_, err = js.UpdateStream(r.ctx, stream.CachedInfo().Config)
	check.OK(t, err)
	check.OK(t, <-joined)
}

func TestAServerThatComesBackEmptyIsRestoredBeforeAnyPublish(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.server.Wipe()
	r.server.Restart()
	r.eventually("a publish works", func() bool { return tr.Connect(r.ctx) == nil && tr.Publish(r.ctx, text("n", "first")) == nil })
	r.expect(c, "first")
	r.awaitProblem(`stream "holdfast" was gone`)
}

func TestADeletedStreamIsPutBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	check.OK(t, tr.Connect(r.ctx))
	check.OK(t, r.plain().DeleteStream(r.ctx, "holdfast"))

	errs := transport.Outcomes(tr.Publish(r.ctx, text("n", "a"), text("n", "b")), 2)
	check.Is(t, errs[0], transport.ErrUnavailable)
	check.Is(t, errs[1], transport.ErrUnavailable, transport.ErrNotSent)
	r.awaitProblem(`stream "holdfast" was gone`)
	r.eventually("a publish works", func() bool { return tr.Publish(r.ctx, text("n", "c")) == nil })
}

func TestADeletedConsumerIsPutBackWithAllItsPatterns(t *testing.T) {
	t.Parallel()
	for name, prefetch := range map[string]int{"pulling": 10, "full": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			tr := r.open()
			check.OK(t, r.join(tr, "g", "old").Close(r.ctx))
			c, err := tr.Subscribe(r.ctx, transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: prefetch})
			check.OK(t, err)
			r.send(tr, "n", "a")
			held := r.expect(c, "a")

			check.OK(t, r.plain().DeleteConsumer(r.ctx, "holdfast", "g"))
			r.awaitProblem(`consumer "g" was gone`)
			check.Is(t, held.Claim.Err(), context.Canceled)
			r.send(tr, "old", "b")
			r.expect(c, "b")
		})
	}
}

func TestARetryKeepsItsCountAndItsTimeThroughARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.AckTimeout = time.Second
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	const delay = 3 * time.Second
	d, asked := r.expect(c, "a"), time.Now()
	r.settle(d, transport.Settlement{Action: transport.Retry, Delay: delay, Retries: 7})
	check.OK(t, tr.Close(r.ctx))
	r.server.Restart()

	d = r.expect(r.join(r.open(), "g", "n"), "a")
	if waited := time.Since(asked); waited < delay || d.Retries != 7 {
		t.Errorf("the retry came after %v with Retries %d; want %v and 7", waited, d.Retries, delay)
	}
}
