package service_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/service"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(sqltest.Tests{M: m}) }

var (
	asked    = eventbus.NewTopic[string]("asked")
	answered = eventbus.NewTopic[string]("answered")
	own      = eventbus.Subscription{Group: "own"}
	errBroke = errors.New("it broke")
)

// rig is a service's bus, and another service that records what it answers.
type rig struct {
	t       *testing.T
	broker  *memory.Transport
	bus     *eventbus.Bus
	log     check.Log
	answers check.Record[string]
}

func newRig(t *testing.T, cfg eventbus.Config) *rig {
	r := &rig{t: t, broker: must(memory.New(memory.Config{}))}
	other := must(eventbus.New(r.broker.Peer(), eventbus.Config{Service: "other", Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { check.OK(t, other.Close(context.Background())) })
	must(answered.Subscribe(t.Context(), other, func(_ context.Context, s string) error { r.answers.Add(s); return nil }))
	cfg.Logger = r.log.Logger()
	r.bus = must(eventbus.New(r.broker, cfg))
	return r
}

// run returns once the service has started. stop returns the result of Run.
func (r *rig) run(parts ...service.Part) (stop func() error) {
	ctx, cancel := context.WithCancel(r.t.Context())
	started, result := make(chan struct{}), make(chan error, 1)
	parts = append(parts, service.Task(func(context.Context) error { close(started); return nil }))
	go func() { result <- service.Run(ctx, r.bus, parts...) }()
	select {
	case <-started:
	case err := <-result:
		r.t.Fatalf("the service did not start: %v", err)
	}
	return func() error { cancel(); return <-result }
}

func (r *rig) wantAnswers(want ...string) {
	r.t.Helper()
	check.Eventually(r.t, "the answers arrive", func() bool { return len(r.answers.All()) >= len(want) })
	check.List(r.t, "the answers", r.answers.All(), want...)
}

func (r *rig) echo() service.Part {
	return service.Subscribe(own, asked.Route(func(ctx context.Context, s string) error { return answered.Publish(ctx, r.bus, s) }))
}

func TestATaskStartsAfterTheSubscriptionsAndEndsBeforeThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, eventbus.Config{})
		stop := r.run(service.Task(func(ctx context.Context) error {
			check.Equal(t, "the subscriptions at the start", r.bus.Health().Subscriptions, 1)
			check.OK(t, asked.Publish(ctx, r.bus, "first"))
			<-ctx.Done()
			time.Sleep(time.Second)
			check.OK(t, asked.Publish(context.WithoutCancel(ctx), r.bus, "last"))
			time.Sleep(time.Second)
			return ctx.Err()
		}), r.echo())
		synctest.Wait()
		check.OK(t, stop())
		r.wantAnswers("first", "last")
		check.Equal(t, "the condition", r.bus.Health().Condition, eventbus.Stopped)
	})
}

func TestATaskThatReturnsNilLeavesTheServiceRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, eventbus.Config{})
		stop := r.run(r.echo())
		time.Sleep(time.Hour)
		check.OK(t, asked.Publish(t.Context(), r.bus, "still there"))
		r.wantAnswers("still there")
		check.OK(t, stop())
	})
}

func TestATaskThatFailsStopsTheOthersAndIsTheResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, eventbus.Config{})
		err := service.Run(t.Context(), r.bus,
			service.Task(func(ctx context.Context) error { <-ctx.Done(); return answered.Publish(t.Context(), r.bus, "goodbye") }),
			service.Task(func(context.Context) error { return errBroke }))
		check.Is(t, err, errBroke)
		r.wantAnswers("goodbye")
	})
}

func TestATaskThatHangsLeavesTheHandlersHalfOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, eventbus.Config{CloseTimeout: 10 * time.Second})
		hang := make(chan struct{})
		defer close(hang)
		stop := r.run(service.Task(func(context.Context) error { <-hang; return nil }),
			service.Subscribe(own, asked.Route(func(ctx context.Context, s string) error {
				time.Sleep(8 * time.Second)
				return answered.Publish(ctx, r.bus, s)
			})))
		check.OK(t, asked.Publish(t.Context(), r.bus, "slow"))
		synctest.Wait()
		began := time.Now()
		check.Names(t, stop(), "Task", "CloseTimeout")
		check.Equal(t, "the simulated time that the stop took", time.Since(began), 8*time.Second)
		r.wantAnswers("slow")
	})
}

func TestBufferedEventsAreSentOrReportedAtTheStop(t *testing.T) {
	for _, outage := range []time.Duration{5 * time.Second, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, eventbus.Config{})
			stop := r.run(r.echo())
			r.broker.SetDown(true)
			check.OK(t, answered.Publish(t.Context(), r.bus, "buffered"))
			defer time.AfterFunc(outage, func() { r.broker.SetDown(false) }).Stop()
			if err := stop(); outage > 30*time.Second {
				check.Is(t, err, buffer.ErrDropped)
			} else {
				check.OK(t, err)
				r.wantAnswers("buffered")
			}
		})
	}
}

func TestAFailedStartRunsNoTaskAndClosesTheBus(t *testing.T) {
	for want, part := range map[string]service.Part{
		"part 2 is empty":                 {},
		"Task, has an argument that is":   service.Task(nil),
		"HTTP, has an argument that is":   service.HTTP(nil),
		"Relay, has an argument that is":  service.Relay(nil, outbox.RelayConfig{}),
		"Inbox, has an argument that is":  service.Inbox(nil),
		"Migrate, has an argument that i": service.Migrate((*outbox.Outbox)(nil)),
		"Concurrency":                     service.Subscribe(eventbus.Subscription{Group: "g", Concurrency: -1}, asked.Route(func(context.Context, string) error { return nil })),
	} {
		r := newRig(t, eventbus.Config{})
		check.Names(t, service.Run(t.Context(), r.bus, service.Task(func(context.Context) error { t.Error("the task ran"); return nil }), part), want)
		check.Equal(t, "the condition", r.bus.Health().Condition, eventbus.Stopped)
	}
}

func TestAnUnavailableBrokerFailsTheStart(t *testing.T) {
	for _, subscribes := range []bool{true, false} {
		r, part := newRig(t, eventbus.Config{}), service.Task(func(context.Context) error { return errBroke })
		if subscribes {
			part = r.echo()
		}
		r.broker.SetDown(true)
		err := service.Run(t.Context(), r.bus, part)
		check.Is(t, err, eventbus.ErrUnavailable)
		check.Names(t, err, "service: cannot start, since a server is unavailable; check")
	}
}

func TestAPublisherThatBuffersFromTheStartNeedsNoBrokerYet(t *testing.T) {
	r := newRig(t, eventbus.Config{Buffer: buffer.Config{FromStart: true}})
	r.broker.SetDown(true)
	stop := r.run()
	check.OK(t, answered.Publish(t.Context(), r.bus, "early"))
	r.broker.SetDown(false)
	check.OK(t, stop())
	r.wantAnswers("early")
}

func TestABusThatSomebodyElseClosesEndsTheService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, eventbus.Config{})
		check.Is(t, service.Run(t.Context(), r.bus, r.echo(), service.Task(r.bus.Close)), eventbus.ErrClosed)
	})
}

func TestWhatATaskSaysOfItsInterruptionIsLogged(t *testing.T) {
	r := newRig(t, eventbus.Config{})
	stop := r.run(
		service.Task(func(ctx context.Context) error { <-ctx.Done(); return errors.Join(ctx.Err(), errBroke) }),
		service.Task(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }))
	check.OK(t, stop())
	check.List(t, "the warnings, and those with the error", []int{r.log.Count("interrupted"), r.log.Count(errBroke.Error())}, 1, 1)
}

func TestAHandlerThatHangsLeavesTimeForTheLaterStages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, eventbus.Config{CloseTimeout: time.Minute})
		var cancelledAfter check.Record[time.Duration]
		began := time.Now()
		stop := r.run(service.Subscribe(own, asked.Route(func(ctx context.Context, _ string) error {
			<-ctx.Done()
			cancelledAfter.Add(time.Since(began))
			return ctx.Err()
		})))
		check.OK(t, asked.Publish(t.Context(), r.bus, "hang"))
		synctest.Wait()
		check.Is(t, stop(), context.DeadlineExceeded)
		check.List(t, "the simulated time that the handler had", cancelledAfter.All(), 50*time.Second)
	})
}

type migration func(context.Context) error

func (m migration) Migrate(ctx context.Context) error { return m(ctx) }

func TestAStopDuringTheStartIsClean(t *testing.T) {
	r := newRig(t, eventbus.Config{})
	ctx, stop := context.WithCancel(t.Context())
	check.OK(t, service.Run(ctx, r.bus, service.Migrate(migration(func(ctx context.Context) error { stop(); return ctx.Err() }))))

	r = newRig(t, eventbus.Config{Buffer: buffer.Config{FromStart: true}})
	check.OK(t, service.Run(ctx, r.bus, service.Task(func(context.Context) error { return errBroke })))
}

func TestARequestThatIsUnderWayAtTheStopStillPublishes(t *testing.T) {
	secure := httptest.NewTLSServer(nil) // for its certificate
	defer secure.Close()
	for scheme, server := range map[string]*http.Server{"http": {}, "https": {TLSConfig: secure.TLS.Clone()}} {
		r := newRig(t, eventbus.Config{})
		address, entered, stopping := make(chan net.Addr, 1), make(chan struct{}), make(chan struct{})
		server.Addr = "127.0.0.1:0"
		server.BaseContext = func(l net.Listener) context.Context { address <- l.Addr(); return t.Context() }
		server.RegisterOnShutdown(func() { close(stopping) })
		server.Handler = http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			close(entered)
			<-stopping
			check.Is(t, asked.Publish(req.Context(), r.bus, scheme), nil)
			r.wantAnswers(scheme)
		})
		stop, result := r.run(service.HTTP(server), r.echo()), make(chan error, 1)
		go func() { <-entered; result <- stop() }()
		response, err := secure.Client().Get(scheme + "://" + (<-address).String())
		check.OK(t, err)
		check.OK(t, errors.Join(response.Body.Close(), <-result))
	}
}

func TestAPortThatIsTakenStopsTheService(t *testing.T) {
	taken := httptest.NewServer(nil)
	defer taken.Close()
	address := taken.Listener.Addr().String()
	check.Names(t, service.Run(t.Context(), newRig(t, eventbus.Config{}).bus, service.HTTP(&http.Server{Addr: address})), "HTTP", address)
}

// slowToSubscribe takes a second for each subscription, as a real broker may.
type slowToSubscribe struct{ transport.Transport }

func (s slowToSubscribe) Subscribe(ctx context.Context, sub transport.Subscription) (transport.Consumer, error) {
	time.Sleep(time.Second)
	return s.Transport.Subscribe(ctx, sub)
}

func TestABacklogIsHandledOnlyOnceEveryNewGroupExists(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, eventbus.Config{})
			old, passed := eventbus.Subscription{Group: "old", Ordered: ordered}, eventbus.NewTopic[string]("passed")
			pass := asked.Route(func(ctx context.Context, s string) error { return passed.Publish(ctx, r.bus, s) })
			check.OK(t, must(r.bus.SubscribeRoutes(t.Context(), old, pass)).Stop(t.Context()))
			check.OK(t, asked.Publish(t.Context(), r.bus, "backlog"))
			check.OK(t, r.bus.Close(t.Context()))

			restart := func() {
				r.bus = must(eventbus.New(slowToSubscribe{r.broker.Peer()}, eventbus.Config{Logger: r.log.Logger()}))
			}
			answer := passed.Route(func(ctx context.Context, s string) error { return answered.Publish(ctx, r.bus, s) })
			restart()
			check.Names(t, service.Run(t.Context(), r.bus, service.Subscribe(old, pass), service.Subscribe(eventbus.Subscription{Group: "new", Concurrency: -1}, answer)), "Concurrency")
			restart()
			stop := r.run(service.Subscribe(old, pass), service.Subscribe(eventbus.Subscription{Group: "new"}, answer))
			r.wantAnswers("backlog")
			check.OK(t, stop())
		})
	}
}

func TestFailedStartsDoNotCountTowardsADeliveryLimit(t *testing.T) {
	limited := eventbus.Subscription{Group: "limited", DeliveryLimit: 1}
	for _, clashing := range []eventbus.Subscription{
		{Group: "ordered", DeliveryLimit: 1}, // the broker refuses it, a second later
		{Group: "other", Concurrency: -1},    // the bus refuses it at once
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, eventbus.Config{})
			answer := asked.Route(func(ctx context.Context, s string) error { return answered.Publish(ctx, r.bus, s) })
			for _, sub := range []eventbus.Subscription{limited, {Group: "ordered", Ordered: true}} {
				check.OK(t, must(r.bus.SubscribeRoutes(t.Context(), sub, answer)).Stop(t.Context()))
			}
			check.OK(t, asked.Publish(t.Context(), r.bus, "backlog"))
			check.OK(t, r.bus.Close(t.Context()))

			for range 20 {
				r.bus = must(eventbus.New(slowToSubscribe{r.broker.Peer()}, eventbus.Config{Logger: r.log.Logger()}))
				check.Names(t, service.Run(t.Context(), r.bus, service.Subscribe(limited, answer), service.Subscribe(clashing, answer)), "Subscribe")
			}
			r.bus = must(eventbus.New(r.broker.Peer(), eventbus.Config{Logger: r.log.Logger()}))
			stop := r.run(service.Subscribe(limited, answer))
			synctest.Wait()
			check.List(t, "the answers", r.answers.All(), "backlog")
			check.OK(t, stop())
		})
	}
}

// A real broker would have sent it an event by then, which the engine has not yet received and so cannot put back.
func TestASubscriptionWithADeliveryLimitIsNotMadeIfAnotherFails(t *testing.T) {
	r := newRig(t, eventbus.Config{})
	watcher := must(eventbus.New(r.broker.Peer(), eventbus.Config{}))
	ignore := asked.Route(func(context.Context, string) error { return nil })
	check.Names(t, service.Run(t.Context(), r.bus, service.Subscribe(eventbus.Subscription{Group: "limited", DeliveryLimit: 1}, ignore),
		service.Subscribe(eventbus.Subscription{Group: "other", Concurrency: -1}, ignore)), "Concurrency")
	_, err := watcher.Group("limited").Status(t.Context())
	check.Is(t, err, eventbus.ErrNoGroup)
	check.OK(t, watcher.Close(t.Context()))
}

func TestATaskThatClosesTheBusLosesNoBufferedEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, eventbus.Config{})
		check.Is(t, service.Run(t.Context(), r.bus, service.Task(func(ctx context.Context) error {
			r.broker.SetDown(true)
			synctest.Wait()
			check.OK(t, answered.Publish(ctx, r.bus, "buffered"))
			time.AfterFunc(time.Second, func() { r.broker.SetDown(false) })
			return r.bus.Close(ctx)
		})), eventbus.ErrClosed)
		time.Sleep(time.Minute)
		check.List(t, "the answers", r.answers.All(), "buffered")
	})
}
