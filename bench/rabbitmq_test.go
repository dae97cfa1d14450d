package bench

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

const bare = "bare"

var quorum = amqp091.Table{"x-queue-type": "quorum"}

func rabbitURL(t *trial) string {
	if t.url != "" {
		return t.url
	}
	return rabbittest.Shared(t).URL()
}

func startRabbit(b *testing.B, nodes int) site {
	node := rabbittest.Shared(b)
	if nodes > 1 {
		node = rabbittest.StartCluster(b, rabbittest.Options{})[0]
	}
	return site{
		url: node.URL(), field: []contender{holdfast(openRabbit), bareOnRabbit},
		behind: func(b *testing.B, w *faultnet.Wire) string {
			proxy := faultnet.New(b, node.Addr())
			proxy.Over(w)
			return node.URLVia(proxy.Addr())
		},
	}
}

func dialRabbit(t *trial) *amqp091.Connection {
	conn, err := amqp091.Dial(rabbitURL(t))
	t.must(err)
	t.atEnd(func() { _ = conn.Close() })
	return conn
}

func openChannel(t *trial) *amqp091.Channel {
	ch, err := dialRabbit(t).Channel()
	t.must(err)
	return ch
}

// deleteAtEnd keeps one trial's queues from weighing on the next.
func deleteAtEnd(t *trial, queues ...string) {
	ch := openChannel(t)
	t.atEnd(func() {
		for _, queue := range queues {
			_, err := ch.QueueDelete(queue, false, false, false)
			t.must(err)
		}
	})
}

// declare makes a topic exchange and a quorum queue, both named for the trial.
func declare(t *trial) {
	deleteAtEnd(t, t.name)
	ch := openChannel(t)
	_, err := ch.QueueDeclare(t.name, true, false, false, false, quorum)
	t.must(errors.Join(err, ch.ExchangeDeclare(t.name, "topic", true, false, false, false, nil), ch.QueueBind(t.name, topic, t.name, false, nil)))
}

func openRabbit(t *trial) transport.Transport {
	var queues []string
	for _, name := range []string{"group.g", "dead.g", "orphans", "delay.quorum.1000ms", "delay.quorum.10000ms", "delay.quorum.60000ms"} {
		queues = append(queues, t.name+"."+name)
	}
	deleteAtEnd(t, queues...)
	tr, err := amqp.New(amqp.Config{URLs: []string{rabbitURL(t)}, Namespace: t.name})
	t.must(err)
	return tr
}

// publishing describes an event as fully as Holdfast does.
func publishing(l load, n int) amqp091.Publishing {
	p := amqp091.Publishing{
		MessageId: uuid.NewString(), Type: topic, AppId: service, Timestamp: time.Now(), DeliveryMode: amqp091.Persistent, Body: l.body(n),
	}
	if l.keys > 0 {
		p.Headers = amqp091.Table{"key": l.key(n)}
	}
	return p
}

// bareRabbit pipelines its confirms on one channel, and acknowledges a quarter of its prefetch at once.
type bareRabbit struct {
	t       *trial
	load    load
	ch      *amqp091.Channel
	pending []*amqp091.DeferredConfirmation // of the one async caller
}

var bareOnRabbit = contender{bare, func(t *trial, l load) client {
	declare(t)
	c := &bareRabbit{t: t, load: l, ch: openChannel(t)}
	t.must(c.ch.Confirm(false))
	return c
}}

func (c *bareRabbit) send(_ context.Context, first, n int) error {
	confirms := make([]*amqp091.DeferredConfirmation, n)
	for i := range confirms {
		var err error
		if confirms[i], err = c.ch.PublishWithDeferredConfirm(c.t.name, topic, false, false, publishing(c.load, first+i)); err != nil {
			return err
		}
	}
	if c.load.async {
		confirms, c.pending = beyondWindow(append(c.pending, confirms...))
	}
	return awaitConfirms(confirms)
}

func (c *bareRabbit) flush(context.Context) error { return awaitConfirms(c.pending) }

func awaitConfirms(confirms []*amqp091.DeferredConfirmation) error {
	for _, confirm := range confirms {
		if !confirm.Wait() {
			return errors.New("the broker nacked an event")
		}
	}
	return nil
}

func (c *bareRabbit) consume(handle func([]byte)) {
	var running sync.WaitGroup
	c.t.atEnd(running.Wait)
	ch := openChannel(c.t)
	c.t.must(ch.Qos(c.load.prefetch(), 0, false))
	deliveries, err := ch.Consume(c.t.name, "", false, false, false, false, nil)
	c.t.must(err)
	running.Go(func() {
		for d := range deliveries {
			if handle(d.Body); d.DeliveryTag%uint64(c.load.prefetch()/4) == 0 {
				_ = d.Ack(true) // a failure shows as events that never arrive
			}
		}
	})
}
