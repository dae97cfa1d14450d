package eventbus_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errBoom    = errors.New("boom")
	errWaiting = errors.New("the call has not returned")
)

// broker is the memory transport with faults and limits that a test can add before it makes a bus.
type broker struct {
	*memory.Transport
	can      transport.Capabilities
	observer transport.Observer
	blocked  atomic.Bool // takes no publishes, and goes on delivering
	joining  func()      // runs inside Subscribe, once the group has been joined
}

func newBroker(t *testing.T, cfg memory.Config) *broker {
	t.Helper()
	m, err := memory.New(cfg)
	check.OK(t, err)
	return &broker{Transport: m, can: m.Capabilities(), joining: func() {}}
}

func (b *broker) peer() *broker { return &broker{Transport: b.Peer(), can: b.can, joining: func() {}} }

func (b *broker) Capabilities() transport.Capabilities { return b.can }

func (b *broker) Observe(o transport.Observer) {
	b.observer = o
	b.Transport.Observe(o)
}

func (b *broker) Publish(ctx context.Context, msgs ...*transport.Message) error {
	if b.blocked.Load() {
		return errors.Join(transport.ErrUnavailable, transport.ErrNotSent)
	}
	return b.Transport.Publish(ctx, msgs...)
}

func (b *broker) Subscribe(ctx context.Context, s transport.Subscription) (transport.Consumer, error) {
	defer b.joining()
	return b.Transport.Subscribe(ctx, s)
}

func (b *broker) restart() {
	b.SetDown(true)
	synctest.Wait()
	b.SetDown(false)
	synctest.Wait()
}

// rig is a bus in a bubble, which is closed when the test ends.
type rig struct {
	*eventbus.Bus
	t      *testing.T
	broker *broker
	log    check.Log
}

func run(t *testing.T, cfg eventbus.Config, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, open(t, newBroker(t, memory.Config{}), cfg)) })
}

func open(t *testing.T, b *broker, cfg eventbus.Config) *rig {
	t.Helper()
	r := &rig{t: t, broker: b}
	cfg.Logger = r.log.Logger()
	var err error
	r.Bus, err = eventbus.New(b, cfg)
	check.OK(t, err)
	t.Cleanup(func() { _ = r.Close(context.Background()) })
	return r
}

// publish sends one event per topic, and lets handlers run.
func (r *rig) publish(topics ...string) {
	r.t.Helper()
	for _, topic := range topics {
		check.OK(r.t, r.Publish(r.t.Context(), &eventbus.Message{Topic: topic}))
	}
	synctest.Wait()
}

// subscribe puts h in the group "g" and on every topic, unless s says otherwise. It returns a record
// of the attempts.
func (r *rig) subscribe(s eventbus.Subscription, h eventbus.Handler) *member {
	r.t.Helper()
	if s.Group == "" && !s.Ephemeral {
		s.Group = "g"
	}
	if s.Topics == nil {
		s.Topics = []string{"#"}
	}
	m, began := &member{}, time.Now()
	var err error
	m.Consumer, err = r.Subscribe(r.t.Context(), s, func(ctx context.Context, msg *eventbus.Message) error {
		m.seen.Add(attempt{msg.Topic, eventbus.DeliveryFrom(ctx).Attempt, time.Since(began)})
		return h(ctx, msg)
	})
	check.OK(r.t, err)
	return m
}

type member struct {
	*eventbus.Consumer
	seen check.Record[attempt]
}

type attempt struct {
	topic  string
	number int
	at     time.Duration // since subscribing
}

func (m *member) attempts() []attempt {
	synctest.Wait()
	return m.seen.All()
}

func (m *member) topics() (topics []string) {
	for _, a := range m.attempts() {
		topics = append(topics, a.topic)
	}
	return topics
}

// deadLetter returns the one dead letter of the group "g".
func (r *rig) deadLetter() transport.Dead {
	r.t.Helper()
	synctest.Wait()
	dead := r.broker.DeadLetters("g")
	if len(dead) != 1 {
		r.t.Fatalf("%d dead letters; want 1", len(dead))
	}
	return dead[0]
}

type settled struct{ handled, retried, dead, released int64 }

func (r *rig) wantSettled(want settled) {
	r.t.Helper()
	synctest.Wait()
	s := r.Stats()
	check.Equal(r.t, "settled", settled{s.Handled, s.Retried, s.DeadLettered, s.Released}, want)
}

func succeed(context.Context, *eventbus.Message) error { return nil }
func fail(context.Context, *eventbus.Message) error    { return errBoom }

// work succeeds after d, unless its context ends first.
func work(d time.Duration) eventbus.Handler {
	return func(ctx context.Context, _ *eventbus.Message) error {
		pace.Sleep(ctx, d)
		return ctx.Err()
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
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

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
