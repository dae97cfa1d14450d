package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// Each try is cut off at a later request that changes something. That request is kept from the broker, or it could
// arrive in the middle of the next try.
func TestARenameThatIsCutShortIsFinishedByTheSameCall(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "done", "removed", "dead", "retried")
	r.expect(c, "done")
	r.kill(r.hold(c, "removed"))
	r.kill(r.hold(c, "dead"))
	r.mustSweep(transport.Remove, "removed")
	last := r.hold(c, "retried")
	check.OK(t, c.(transport.Suspender).Suspend(r.ctx))
	r.postpone(last)
	check.OK(t, c.Close(r.ctx))
	r.send(tr, "n", "waiting")

	var left atomic.Int32
	var cancel atomic.Pointer[context.CancelFunc]
	r.Watch(func(sent kafkatest.Request) {
		changes := []kmsg.Key{kmsg.Produce, kmsg.CreateTopics, kmsg.OffsetCommit, kmsg.DeleteTopics, kmsg.DeleteGroups}
		if slices.Contains(changes, kmsg.Key(sent.Key())) && left.Add(-1) == 0 {
			(*cancel.Load())()
			<-t.Context().Done()
		}
	})
	refusals, rename := 0, transport.GroupChange{Group: "g", NewName: "h", Ordered: true}
	for allowed, err := int32(1), errors.New("not yet"); err != nil; allowed++ {
		ctx, stop := context.WithCancel(r.ctx)
		cancel.Store(&stop)
		left.Store((allowed + 1) / 2)
		if err = r.registry().Change(ctx, rename); ctx.Err() == nil {
			check.OK(t, err)
		}
		stop()
		left.Store(0)
		if shape, _ := r.registry().Describe(r.ctx, "g"); strings.Contains(shape.Caveat, "cut short") && refusals == 0 {
			check.Names(t, r.refusal(ordered("g", "n")), `rename of "g" to "h"`)
			refusals++
		}
	}
	check.Equal(t, "refusals meanwhile", refusals, 1)
	check.OK(t, r.registry().Change(r.ctx, rename))
	status, err := r.operator().Inspect(r.ctx, "h")
	check.OK(t, err)
	check.Equal(t, "status", status, transport.GroupStatus{Backlog: 2, Dead: 1})
	r.expectAll(r.subscribe(ordered("h", "n")), "retried", "waiting")
	check.List(t, "what is left", slices.DeleteFunc(r.objects(), func(name string) bool { return !strings.HasSuffix(name, ".g") && name[0] != 'g' }))
}

func TestNoKeyIsReorderedInAnyGroupWhenPartitionsAreAddedUnderLoad(t *testing.T) {
	const keys = 11
	r := newRig(t)
	r.cfg.Partitions = 2
	check.OK(t, r.subscribe(ordered("g", "n")).Close(r.ctx))
	other := r.subscribe(ordered("other", "n"))
	r.place(0, "first")
	r.hold(other, "first")
	grow := transport.GroupChange{Group: "g", Partitions: 5}
	check.Names(t, r.registry().Change(r.ctx, grow), `"other" has members`)
	check.OK(t, other.Close(r.ctx))

	// Two publishers take turns, so one that knew of the new partitions first would pass the other.
	var sent atomic.Int64
	var stop atomic.Bool
	var publishing sync.WaitGroup
	publishers := []*kafka.Transport{r.open(), r.open()}
	publishing.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); !stop.Load(); <-tick {
			n := sent.Load()
			if err := publishers[n%2].Publish(r.ctx, events("n", fmt.Sprint(n%keys), fmt.Sprint(n))...); err != nil {
				t.Error(err)
				return
			}
			sent.Add(1)
		}
	})
	defer publishing.Wait()
	defer stop.Store(true)
	r.eventually("there is a backlog", func() bool { return sent.Load() > 5*keys })
	check.OK(t, r.registry().Change(r.ctx, grow))
	grown := sent.Load()
	r.eventually("publishing goes on", func() bool { return sent.Load() > grown+5*keys })
	stop.Store(true)
	publishing.Wait()
	r.awaitProblem("while partitions are added")
	check.Equal(t, "the new partitions are used", r.end(r.topic("n"), 2)+r.end(r.topic("n"), 3)+r.end(r.topic("n"), 4) > 0, true)
	check.Equal(t, "partitions of the marker", r.partitions(r.own("hold")), 0)

	check.Names(t, r.refusal(ordered("other", "n")), "from 2 to 5")
	check.OK(t, r.registry().Change(r.ctx, transport.GroupChange{Group: "other", Partitions: 5}))
	for _, group := range []string{"g", "other"} {
		c, last := r.subscribe(ordered(group, "n")), map[string]int{}
		for range sent.Load() + 1 {
			m := r.expectAny(c)
			n, _ := strconv.Atoi(string(m.Body))
			if n < last[m.Key] {
				t.Fatalf("group %q got event %d after %d", group, n, last[m.Key])
			}
			last[m.Key] = n
		}
	}
}

func TestPartitionsAreNotAddedWhileAPublisherDoesNotHold(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	check.OK(t, r.subscribe(ordered("g", "n")).Close(r.ctx))
	client := r.client()
	r.Watch(func(sent kafkatest.Request) { // it writes before each look at the topic's end
		if look, ok := sent.Request.(*kmsg.ListOffsetsRequest); ok && look.Topics[0].Topic == r.topic("n") {
			_ = client.ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n")}) // if it fails, so does the test
		}
	})
	err := r.registry().Change(r.ctx, transport.GroupChange{Group: "g", Partitions: 2})
	check.Is(t, err, transport.ErrInUse)
	check.Names(t, err, "does not hold")
	check.List(t, "partitions of the topic and the marker", []int{r.partitions(r.topic("n")), r.partitions(r.own("hold"))}, 1, 0)
}

func TestAHoldThatWasCutShortRunsOutAndIsReported(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	check.OK(t, r.subscribe(ordered("g", "n")).Close(r.ctx))
	grow := transport.GroupChange{Group: "g", Partitions: 2}
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	r.Watch(func(sent kafkatest.Request) { // the hold is stored before the first look at the topic's end
		if look, ok := sent.Request.(*kmsg.ListOffsetsRequest); ok && look.Topics[0].Topic == r.topic("n") {
			cancel()
		}
	})
	registry := r.registry()
	check.Names(t, registry.Change(ctx, grow), "buffer their events for up to 30s")

	tr := r.open()
	r.send(tr, "other", "is not held")
	r.awaitProblem("are buffered")
	brief, stop := context.WithTimeout(r.ctx, 100*time.Millisecond)
	defer stop()
	check.Is(t, tr.Publish(brief, events("n", "k", "refused")...), transport.ErrUnavailable, transport.ErrNotSent)

	// This is the marker as it is half a minute later.
	check.OK(t, r.client().ProduceSync(r.ctx, &kgo.Record{Topic: r.own("hold"), Key: []byte(r.topic("n")), Timestamp: time.Now().Add(-30 * time.Second)}).FirstErr())
	r.send(tr, "n", "a")
	r.awaitProblem("was interrupted")
	check.OK(t, registry.Change(r.ctx, grow))
	check.List(t, "partitions of the topic and the marker", []int{r.partitions(r.topic("n")), r.partitions(r.own("hold"))}, 2, 0)
	r.expect(r.subscribe(ordered("g", "n")), "a")
}

// The partitions may yet come. Events that were published meanwhile would lie behind the fence, in their old partitions.
func TestPublishersGoOnHoldingIfItIsUnknownWhetherPartitionsWereAdded(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	r.cfg.Partitions = 1
	check.OK(t, r.subscribe(ordered("g", "n")).Close(r.ctx))
	script(r, func(*kmsg.CreatePartitionsRequest) kmsg.Response {
		return &kmsg.CreatePartitionsResponse{Topics: []kmsg.CreatePartitionsResponseTopic{{Topic: "n", ErrorCode: kerr.RequestTimedOut.Code}}}
	})
	check.Names(t, r.registry().Change(r.ctx, transport.GroupChange{Group: "g", Partitions: 2}), "in time", "buffer their events")
	check.Equal(t, "partitions of the marker", r.partitions(r.own("hold")), 1)
}
