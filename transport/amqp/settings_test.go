package amqp_test

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func withExchanges(e ...amqp.Exchange) amqp.Config { return amqp.Config{Exchanges: e} }
func withQueue(q amqp.Queue) amqp.Config           { return amqp.Config{Queues: map[string]amqp.Queue{"g": q}} }
func withBinding(b amqp.Binding) amqp.Config {
	return withQueue(amqp.Queue{Bindings: []amqp.Binding{b}})
}

func TestBadTopologySettingsAreRefusedByName(t *testing.T) {
	long := strings.Repeat("x", 256)
	headersOnFanout := withBinding(amqp.Binding{Exchange: "x", Headers: map[string]string{"a": "1"}})
	headersOnFanout.Exchanges = []amqp.Exchange{{Name: "x", Kind: amqp.Fanout}}
	for want, cfg := range map[string]amqp.Config{
		`Topology "maybe"`:                {Topology: "maybe"},
		"IdleTimeout is -1s":              {IdleTimeout: -time.Second},
		"ConnectionName is 256":           {ConnectionName: long},
		`NameFrom "body"`:                 {NameFrom: "body"},
		`NameFrom "header:"`:              {NameFrom: amqp.Header("")},
		`NameFrom "header:x-death"`:       withExchanges(amqp.Exchange{Name: "x", NameFrom: amqp.Header("x-death")}),
		`Exchanges[0]: the Kind "hash"`:   withExchanges(amqp.Exchange{Name: "x", Kind: "hash"}),
		"Name is empty":                   withExchanges(amqp.Exchange{}),
		"default exchange has no Name":    withExchanges(amqp.Exchange{Name: "x", Kind: amqp.Default}),
		"at most 255 bytes":               withExchanges(amqp.Exchange{Name: long}),
		"fixed RoutingKey":                withExchanges(amqp.Exchange{Name: "x", RoutingKey: "k"}),
		`cannot route by "x-event"`:       withExchanges(amqp.Exchange{Name: "x", Kind: amqp.Headers, NameFrom: amqp.Header("x-event")}),
		`pattern "a..b"`:                  withExchanges(amqp.Exchange{Name: "x", Topics: []string{"a..b"}}),
		`Exchanges[1]: "x" is listed`:     withExchanges(amqp.Exchange{Name: "x"}, amqp.Exchange{Name: "x", Kind: amqp.Direct}),
		`Exchanges[1]: the Topics entry`:  withExchanges(amqp.Exchange{Name: "x", Topics: []string{"a.#"}}, amqp.Exchange{Name: "y", Topics: []string{"a.b"}}),
		`Queues["g"]: the Type "stream"`:  withQueue(amqp.Queue{Type: "stream"}),
		"MaxLength and MaxBytes":          withQueue(amqp.Queue{MaxLength: -1}),
		"TTL is 1µs":                      withQueue(amqp.Queue{TTL: time.Microsecond}),
		"DeadLetterOverflow needs":        withQueue(amqp.Queue{MaxLength: 1, DeadLetterOverflow: true}),
		"MaxPriority needs a classic":     withQueue(amqp.Queue{MaxPriority: 1}),
		"Existing queue keeps its own":    withQueue(amqp.Queue{Existing: true, TTL: time.Second}),
		"argument x-overflow":             withQueue(amqp.Queue{Args: map[string]any{"x-overflow": "drop-head"}}),
		"no type for a chan int":          withQueue(amqp.Queue{Args: map[string]any{"x": make(chan int)}}),
		"binding needs an Exchange":       withBinding(amqp.Binding{}),
		"MatchAny but no Headers":         withBinding(amqp.Binding{Exchange: "x", MatchAny: true}),
		`cannot match the header "x-a"`:   withBinding(amqp.Binding{Exchange: "x", Headers: map[string]string{"x-a": "1"}}),
		`Headers, but "x" is a fanout`:    headersOnFanout,
		`"q" is also that of group "one"`: {Queues: map[string]amqp.Queue{"one": {Name: "q"}, "two": {Name: "q"}}},
	} {
		t.Run(want, func(t *testing.T) {
			cfg.URLs = []string{"amqp://127.0.0.1"} // New does no I/O
			_, err := amqp.New(cfg)
			check.Names(t, err, want)
		})
	}
}

func TestWhatATopologyCannotDoIsRefusedBeforeConnecting(t *testing.T) {
	cfg := amqp.Config{
		URLs: []string{"amqp://" + faultnet.DeadAddr(t)},
		Exchanges: []amqp.Exchange{
			{Name: "d", Kind: amqp.Direct, Topics: []string{"direct.*"}}, {Name: "h", Kind: amqp.Headers, Topics: []string{"headers.*"}},
			{Name: "e.", PerTopic: true, Topics: []string{"each.*"}}, {Kind: amqp.Default, Topics: []string{"jobs"}},
		},
		Queues: map[string]amqp.Queue{"existing": {Existing: true}, "urgent": {Type: amqp.Classic, MaxPriority: 1}, "jobs": {Name: "jobs"}},
	}
	tr, closeIt, err := amqp.Provide(cfg)
	check.OK(t, err)
	defer closeIt()
	ordered := func(s transport.Subscription) transport.Subscription { s.Ordered = true; return s }
	for want, sub := range map[string]transport.Subscription{
		`direct exchange "d"`:  subscription("g", "direct.#"),
		`headers exchange "h"`: subscription("g", "headers.*"),
		`exchange "e."`:        subscription("g", "each.*"),
		"Existing":             ordered(subscription("existing", "n")),
		"MaxPriority":          ordered(subscription("urgent", "n")),
		"Partitions to 1":      ordered(subscription("jobs", "jobs")),
	} {
		_, err := tr.Subscribe(t.Context(), sub)
		check.Is(t, err, transport.ErrUnsupported)
		check.Names(t, err, want)
	}
	check.Names(t, tr.Publish(t.Context(), &transport.Message{Topic: "jobs", DeliverAt: time.Now().Add(time.Hour)}), "DeliverAt", "default exchange")
}
