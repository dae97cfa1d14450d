package amqp_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/transport"
)

// A Thin link's proxy acknowledges about a second's bytes before it has carried them.
const stall = 3 * time.Second

// unhurried is the context that the buffer sends a batch with, if its SendTimeout is stall.
func (r *rig) unhurried() context.Context {
	ctx, cancel := progress.WithTimeout(r.ctx(), stall)
	r.Cleanup(cancel)
	return ctx
}

func bulky(n, size int) []*transport.Message {
	return slices.Repeat([]*transport.Message{{Topic: "n", Body: make([]byte, size)}}, n)
}

func TestABatchThatOutlastsItsTimeoutOnAThinLinkIsSentOnce(t *testing.T) {
	r := shared(t).under(field.Thin)
	r.must(r.join(r.direct()).Close(r.ctx()))
	tr := r.open()
	r.must(tr.Connect(r.ctx()))
	const size = 600_000 // 4.8 s
	r.must(tr.Publish(r.unhurried(), bulky(1, size)...))
	check.Equal(t, "times sent", r.wire.BytesUp()/size, 1)
	check.Equal(t, "events stored", len(r.browse(r.name("group.g"))), 1)
}

func TestAnUnroutedEventOnItsWayBackIsProgress(t *testing.T) {
	r := shared(t).under(field.Thin)
	tr := r.open()
	r.must(tr.Connect(r.ctx()))
	r.must(tr.Publish(r.unhurried(), bulky(1, 400_000)...)) // 3.2 s each way
}

func TestAPublishThatIsNeverConfirmedTimesOutThoughOthersGoOut(t *testing.T) {
	r := shared(t)
	r.cfg.Heartbeat = time.Minute
	tr := r.open()
	r.send(tr, "opens the lane")
	r.proxy.LoseAnswers()
	defer r.proxy.Cut()
	var others sync.WaitGroup
	defer others.Wait()
	whole := r.ctx()
	ctx, cancel := progress.WithTimeout(whole, time.Second)
	defer cancel()
	others.Go(func() {
		for pace.Sleep(ctx, 10*time.Millisecond) {
			others.Go(func() { _ = tr.Publish(r.within(time.Second), bulky(1, 2000)...) })
		}
	})
	check.Is(t, tr.Publish(ctx, bulky(1, 2000)...), transport.ErrUnavailable, context.DeadlineExceeded)
	if whole.Err() != nil {
		t.Error("it lasted until the test's own deadline")
	}
}

func TestAFrameThatOutlastsTheHeartbeatIsNoOutageButSilenceIs(t *testing.T) {
	r := shared(t).under(field.Profile{Link: faultnet.Shape{RoundTrip: 40 * time.Millisecond, BitsPerSecond: 256e3}})
	r.cfg.Heartbeat = 2 * time.Second
	tr := r.open()
	var outages check.Record[error]
	tr.Observe(transport.Observer{Status: func(s transport.Status) {
		if s.Err != nil {
			outages.Add(s.Err)
		}
	}})
	c := r.join(tr)
	// Each takes 4.4 s, and they cross.
	r.must(r.direct().Publish(r.ctx(), bulky(1, 140_000)...))
	r.must(tr.Publish(r.ctx(), bulky(1, 140_000)...))
	d, err := c.Receive(r.ctx())
	r.must(err)
	check.Equal(t, "body", len(d.Message.Body), 140_000)
	check.OK(t, errors.Join(outages.All()...))

	r.proxy.Silence()
	defer r.proxy.Cut()
	r.eventually("the silence is noticed", func() bool { return len(outages.All()) > 0 })
	r.refused(outages.All()[0], "not even a heartbeat for 3s")
}
