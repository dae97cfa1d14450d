package eventbus_test

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

// limited is a broker with short delays, which does not count deliveries.
func limited(t *testing.T) *broker {
	b := newBroker(t, memory.Config{})
	b.can = transport.Capabilities{MaxDelay: 30 * time.Second}
	return b
}

func delays(d ...time.Duration) middleware.RetryPolicy { return middleware.RetryPolicy{Delays: d} }

func TestNewRefusesABadSettingByName(t *testing.T) {
	for want, cfg := range map[string]eventbus.Config{
		`Service "a b"`:           {Service: "a b"},
		`Service "a@b"`:           {Service: "a@b"},
		"Size is -1":              {Buffer: buffer.Config{Size: new(-1)}},
		"Lifetime is -1s":         {Lifetime: -time.Second},
		"CloseTimeout is -1s":     {CloseTimeout: -time.Second},
		"Retries is -2":           {Retry: middleware.RetryPolicy{Retries: new(-2)}},
		"Retry.Delays[0] is 1h":   {Retry: delays(time.Hour)},
		"PublishMiddleware has a": {PublishMiddleware: []middleware.Publish{nil}},
		"HandleMiddleware has a":  {HandleMiddleware: []middleware.Handle{nil}},
	} {
		_, err := eventbus.New(limited(t), cfg)
		check.Names(t, err, want)
	}
	_, err := eventbus.New(nil, eventbus.Config{})
	check.Names(t, err, "transport is nil")
}

func TestSubscribeRefusesABadSettingByName(t *testing.T) {
	run(t, eventbus.Config{Service: "s"}, func(t *testing.T, r *rig) {
		one := []string{"t"}
		for want, s := range map[string]eventbus.Subscription{
			"Topics is empty":          {},
			`pattern "a*"`:             {Topics: []string{"a*"}},
			"set Subscription.Group":   {Topics: []string{"a", "b"}},
			`group "a b"`:              {Topics: one, Group: "a b"},
			"ephemeral":                {Topics: one, Group: "g", Ephemeral: true},
			"Concurrency is -1":        {Topics: one, Concurrency: -1},
			"Concurrency is 10001":     {Topics: one, Concurrency: 10_001},
			"Prefetch is 1":            {Topics: one, Concurrency: 2, Prefetch: 1},
			"Prefetch is 70000":        {Topics: one, Prefetch: 70_000},
			"Timeout is -1s":           {Topics: one, Timeout: -time.Second},
			"DeliveryLimit is -1":      {Topics: one, DeliveryLimit: -1},
			"needs a durable group":    {Topics: one, DeliveryLimit: 1, Ephemeral: true},
			"PrefetchBytes would":      {Topics: one, DeliveryLimit: 1, PrefetchBytes: 1 << 20},
			"unset with DeliveryLimit": {Topics: one, DeliveryLimit: 1, Prefetch: 2},
			"Delays[0] is 0s":          {Topics: one, Retry: delays(0)},
			"Middleware has a nil":     {Topics: one, Middleware: []middleware.Handle{nil}},
		} {
			_, err := r.Subscribe(t.Context(), s, succeed)
			check.Names(t, err, want)
		}
		_, err := r.Subscribe(t.Context(), eventbus.Subscription{Topics: one}, nil)
		check.Names(t, err, "handler is nil")
		_, err = open(t, r.broker.peer(), eventbus.Config{}).Subscribe(t.Context(), eventbus.Subscription{Topics: one}, succeed)
		check.Names(t, err, "Config.Service")
	})
}

func TestSubscribeRefusesWhatTheTransportCannotDo(t *testing.T) {
	r := open(t, limited(t), eventbus.Config{})
	for want, s := range map[string]eventbus.Subscription{
		"Retry.Delays[1] is 1h":           {Retry: delays(time.Second, time.Hour)},
		"default Retry.Delays reach 1m0s": {},
		"DeliveryLimit":                   {Retry: delays(time.Second), DeliveryLimit: 1},
	} {
		s.Group, s.Topics = "g", []string{"t"}
		_, err := r.Subscribe(t.Context(), s, succeed)
		check.Is(t, err, eventbus.ErrUnsupported)
		check.Names(t, err, want)
	}
}

func TestSubscribeRoutesRefusesAmbiguousRoutes(t *testing.T) {
	run(t, eventbus.Config{Service: "s"}, func(t *testing.T, r *rig) {
		route := eventbus.Route{Topic: "t", Handler: succeed}
		_, err := r.SubscribeRoutes(t.Context(), eventbus.Subscription{Topics: []string{"t"}}, route)
		check.Names(t, err, "Subscription.Topics")
		_, err = r.SubscribeRoutes(t.Context(), eventbus.Subscription{}, route, route)
		check.Names(t, err, `two routes for "t"`)
		_, err = postCreated.Subscribe(t.Context(), r.Bus, nil)
		check.Names(t, err, `handler for "post.created" is nil`)
	})
}
