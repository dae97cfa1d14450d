package buffer_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// longestPause is more than the sender ever waits between two attempts.
const longestPause = 3 * time.Second

var (
	errDown    = fmt.Errorf("%w: connection refused (%w)", transport.ErrUnavailable, transport.ErrNotSent)
	errUnknown = fmt.Errorf("%w: no confirm", transport.ErrUnavailable)
	errWaiting = errors.New("the call has not returned")
)

// behaviour is how the test's broker answers a batch.
type behaviour = transport.PublisherFunc

func working(context.Context, ...*transport.Message) error { return nil }

func failing(err error) behaviour {
	return func(context.Context, ...*transport.Message) error { return err }
}

func silent(ctx context.Context, _ ...*transport.Message) error {
	<-ctx.Done()
	return ctx.Err()
}

func slow(d time.Duration, then behaviour) behaviour {
	return func(ctx context.Context, msgs ...*transport.Message) error {
		if !pace.Sleep(ctx, d) {
			return ctx.Err()
		}
		return then(ctx, msgs...)
	}
}

// failingOnly gives err to each event whose ID starts with prefix.
func failingOnly(prefix string, err error) behaviour {
	return func(_ context.Context, msgs ...*transport.Message) error {
		errs := make([]error, len(msgs))
		for i, m := range msgs {
			if strings.HasPrefix(m.ID, prefix) {
				errs[i] = err
			}
		}
		return transport.JoinOutcomes(errs)
	}
}

// rig is a buffer in front of a plain publisher, which tells it nothing but errors.
type rig struct {
	*buffer.Buffer
	t       *testing.T
	log     check.Log
	drops   check.Record[buffer.Drop]
	batches check.Record[int]
	stored  check.Record[*transport.Message]

	mu     sync.Mutex
	broker behaviour
}

// run calls test in a bubble, with a buffer that has not reached its working broker yet.
func run(t *testing.T, cfg buffer.Config, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, broker: working}
		onDrop := cfg.OnDrop
		cfg.Logger = r.log.Logger()
		cfg.OnDrop = func(d buffer.Drop) {
			r.drops.Add(d)
			if onDrop != nil {
				onDrop(d)
			}
		}
		var err error
		r.Buffer, err = buffer.New(transport.PublisherFunc(r.receive), cfg)
		check.OK(t, err)
		defer func() { _ = r.Close(r.within(time.Second)) }()
		test(t, r)
	})
}

func (r *rig) receive(ctx context.Context, msgs ...*transport.Message) error {
	r.mu.Lock()
	broker := r.broker
	r.mu.Unlock()
	r.batches.Add(len(msgs))
	result := broker(ctx, msgs...)
	for i, err := range transport.Outcomes(result, len(msgs)) {
		if err == nil {
			r.stored.Add(msgs[i].Clone())
		}
	}
	return result
}

func (r *rig) set(b behaviour) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.broker = b
}

func (r *rig) connect() { r.Notify(transport.Status{State: transport.Connected}) }

// goDown starts an outage that the buffer is told of.
func (r *rig) goDown() {
	r.connect()
	r.set(failing(errDown))
	r.Notify(transport.Status{State: transport.Down, Err: errDown})
}

// comeBack ends an outage without a word, and flushes.
func (r *rig) comeBack() {
	r.t.Helper()
	r.set(working)
	check.OK(r.t, r.Flush(r.within(time.Minute)))
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.t.Context(), d)
	r.t.Cleanup(cancel)
	return ctx
}

// events makes one event per ID, whose key is the ID's first letter.
func events(ids ...string) []*transport.Message {
	msgs := make([]*transport.Message, len(ids))
	for i, id := range ids {
		msgs[i] = &transport.Message{ID: id, Topic: "t", Key: id[:1]}
	}
	return msgs
}

func sized(id string, size int) *transport.Message {
	m := events(id)[0]
	m.Body = make([]byte, size-m.Size())
	return m
}

func series(key string, n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprint(key, i)
	}
	return ids
}

func (r *rig) publish(ids ...string) error { return r.Publish(r.t.Context(), events(ids...)...) }

// accept publishes events that must be accepted without a wait, and lets the sender try them.
func (r *rig) accept(ids ...string) {
	r.t.Helper()
	check.OK(r.t, takes(r.t, 0, func() error { return r.publish(ids...) }))
	synctest.Wait()
}

func (r *rig) start(ctx context.Context, ids ...string) (result func() error) {
	return start(func() error { return r.Publish(ctx, events(ids...)...) })
}

// start runs call until it blocks. Its result is errWaiting until it has returned.
func start(call func() error) (result func() error) {
	var returned check.Record[error]
	go func() { returned.Add(call()) }()
	synctest.Wait()
	return func() error {
		synctest.Wait()
		return append(returned.All(), errWaiting)[0]
	}
}

func takes(t *testing.T, want time.Duration, call func() error) error {
	t.Helper()
	began := time.Now()
	err := call()
	check.Equal(t, "time taken", time.Since(began), want)
	return err
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) wantStored(ids ...string) {
	r.t.Helper()
	synctest.Wait()
	var got []string
	for _, m := range r.stored.All() {
		got = append(got, m.ID)
	}
	check.List(r.t, "stored", got, ids...)
}

// wantDrops takes "ID reason", with " maybe" added if the event may have arrived.
func (r *rig) wantDrops(want ...string) {
	r.t.Helper()
	synctest.Wait()
	var got []string
	for _, d := range r.drops.All() {
		text := d.Message.ID + " " + string(d.Reason)
		if d.MayHaveArrived {
			text += " maybe"
		}
		got = append(got, text)
		check.Equal(r.t, text+": MayHaveArrived(Err)", transport.MayHaveArrived(d.Err), d.MayHaveArrived)
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("drops: got %q, want %q", got, want)
	}
	check.Equal(r.t, "Stats.Dropped", r.Stats().Dropped, int64(len(want)))
	check.Equal(r.t, "drops logged", r.log.Count("event dropped"), len(want))
}
