package amqp_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/transporttest"
)

func TestMain(m *testing.M) {
	code := rabbittest.Main(m)
	if err := goleak.Find(); code == 0 && err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

const patience = time.Minute

// rig is a namespace of one test's own, reached through a proxy.
type rig struct {
	*testing.T
	node  *rabbittest.Node
	proxy *faultnet.Proxy
	wire  *faultnet.Wire // nil on loopback
	cfg   amqp.Config
	plain *amqp091.Connection
}

func shared(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	return newRig(t, rabbittest.Shared(t))
}

func newRig(t *testing.T, node *rabbittest.Node) *rig {
	r := &rig{T: t, node: node, proxy: faultnet.New(t, node.Addr())}
	r.cfg = amqp.Config{URLs: []string{node.URLVia(r.proxy.Addr())}, Namespace: "t" + rand.Text()[:8]}
	t.Cleanup(func() { r.eventually("every connection is closed", func() bool { return r.proxy.Open() == 0 }) })
	return r.under(field.Chosen(t))
}

// under gives the rig a profile's conditions. Call it before the namespace is used.
func (r *rig) under(p field.Profile) *rig {
	r.wire = p.Apply(r.proxy)
	if p.Hosted {
		r.cfg.Namespace = r.node.Host(r) + r.cfg.Namespace
	}
	return r
}

func (r *rig) broker() transporttest.Broker {
	return transporttest.Broker{
		Open:        func() transport.Transport { return r.open() },
		DeadLetters: r.deadLetters,
		Objects:     r.objects,
		Cut:         func() func() { r.proxy.Cut(); return r.proxy.Restore },
		Silence:     func() func() { r.proxy.Silence(); return r.proxy.Restore },
		Restart:     func() func() { r.node.Kill(r); return func() { r.node.Restart(r) } },
	}
}

// objects names the namespace's queues and exchanges, as the broker itself has them. Bindings go with those.
func (r *rig) objects() []string {
	return slices.DeleteFunc(r.node.Names(r), func(name string) bool { return !strings.HasPrefix(name, r.cfg.Namespace) })
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// refused checks that err mentions each of words, and not the password.
func (r *rig) refused(err error, words ...string) {
	r.Helper()
	if err == nil || strings.Contains(err.Error(), r.node.Password()) {
		r.Fatalf("got %v, want an error without the password", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			r.Errorf("the error does not mention %q: %v", word, err)
		}
	}
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	r.Cleanup(cancel)
	return ctx
}

func (r *rig) ctx() context.Context { return r.within(patience) }

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	for giveUp := time.Now().Add(patience); !done(); <-time.After(5 * time.Millisecond) {
		if time.Now().After(giveUp) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) open() *amqp.Transport {
	r.Helper()
	t, closeIt, err := amqp.Provide(r.cfg)
	r.must(err)
	r.Cleanup(closeIt)
	return t
}

func (r *rig) bus(cfg eventbus.Config) *eventbus.Bus {
	r.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	bus, closeIt, err := eventbus.Provide(r.open(), cfg)
	r.must(err)
	r.Cleanup(closeIt)
	return bus
}

// join subscribes group "g" to every topic.
func (r *rig) join(t transport.Transport) transport.Consumer {
	r.Helper()
	c, err := t.Subscribe(r.ctx(), transport.Subscription{Group: "g", Topics: []string{"#"}, Prefetch: 100})
	r.must(err)
	return c
}

func (r *rig) send(p transport.Publisher, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		r.must(p.Publish(r.ctx(), &transport.Message{Topic: "n", Body: []byte(body)}))
	}
}

func (r *rig) expect(c transport.Consumer, body string) *transport.Delivery {
	r.Helper()
	d, err := c.Receive(r.ctx())
	r.must(err)
	if got := string(d.Message.Body); got != body {
		r.Fatalf("received %.40q, want %q", got, body)
	}
	return d
}

func (r *rig) settle(d *transport.Delivery, action transport.Action) {
	r.Helper()
	r.must(d.Settle(r.ctx(), transport.Settlement{Action: action, Delay: 10 * time.Millisecond, Retries: d.Retries + 1, Cause: "why"}))
}

// problems collects what t reports as problems, and returns a test for one that mentions a word.
func (r *rig) problems(t transport.Transport) func(word string) int {
	var mu sync.Mutex
	var all strings.Builder
	t.Observe(transport.Observer{Problem: func(err error) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintln(&all, err)
	}})
	return func(word string) int {
		mu.Lock()
		defer mu.Unlock()
		return strings.Count(all.String(), word)
	}
}

func (r *rig) name(rest string) string { return r.cfg.Namespace + "." + rest }

// channel returns a plain client's channel, which does not go through the proxy.
func (r *rig) channel() *amqp091.Channel {
	r.Helper()
	if r.plain == nil || r.plain.IsClosed() {
		r.plain = r.node.Dial(r)
	}
	ch, err := r.plain.Channel()
	r.must(err)
	return ch
}

// depth is the number of messages that wait in a queue, or -1 if there is no such queue.
func (r *rig) depth(queue string) int {
	ch := r.channel()
	q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	if err != nil {
		return -1
	}
	r.must(ch.Close())
	return q.Messages
}

func (r *rig) awaitNoConsumer(queue string) {
	r.Helper()
	ch := r.channel()
	r.eventually(queue+" has no consumer", func() bool {
		q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		r.must(err)
		return q.Consumers == 0
	})
}

func (r *rig) browse(queue string) (all []amqp091.Delivery) {
	r.Helper()
	ch := r.channel()
	for {
		d, found, err := ch.Get(queue, false)
		r.must(err)
		if !found {
			break
		}
		all = append(all, d)
	}
	r.must(ch.Close())
	return all
}

func (r *rig) deadLetters(group string) (dead []transport.Dead) {
	for _, d := range r.browse(r.name("dead." + group)) {
		dead = append(dead, amqp.DecodeDead(&d))
	}
	return dead
}

func (r *rig) awaitDead(group string) amqp091.Delivery {
	r.Helper()
	var dead []amqp091.Delivery
	r.eventually("there is a dead letter", func() bool { dead = r.browse(r.name("dead." + group)); return len(dead) > 0 })
	return dead[0]
}
