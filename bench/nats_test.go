package bench

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/google/uuid"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
)

func startJetStream(b *testing.B, nodes int) site {
	addr := startNATS(b, nodes)
	return site{
		url: "nats://" + addr,
		field: []contender{
			holdfast(func(t *trial) transport.Transport {
				tr, err := nats.New(nats.Config{URLs: []string{t.url}, Namespace: t.name, Replicas: nodes})
				t.must(err)
				deleteStreamsAtEnd(t, addr, t.name, t.name+"~dead", t.name+"~state")
				return tr
			}),
			{bare, func(t *trial, l load) client {
				deleteStreamsAtEnd(t, addr, t.name)
				return newBareNATS(t, l, nodes)
			}},
		},
		behind: func(b *testing.B, w *faultnet.Wire) string {
			proxy := faultnet.New(b, addr)
			proxy.Over(w)
			return "nats://" + proxy.Addr()
		},
	}
}

func openJetStream(t *trial, url string) jetstream.JetStream {
	conn, err := natsgo.Connect(url)
	t.must(err)
	t.atEnd(conn.Close)
	js, err := jetstream.New(conn)
	t.must(err)
	return js
}

// deleteStreamsAtEnd keeps one trial's streams from weighing on the next.
func deleteStreamsAtEnd(t *trial, addr string, names ...string) {
	js := openJetStream(t, addr)
	t.atEnd(func() {
		for _, name := range names {
			if err := js.DeleteStream(t.Context(), name); !errors.Is(err, jetstream.ErrStreamNotFound) {
				t.must(err)
			}
		}
	})
}

// bareNATS pipelines its publishes. It acknowledges each event without waiting, as a consumer that members
// share must, and the client writes the acks together.
type bareNATS struct {
	t        *trial
	load     load
	js       jetstream.JetStream
	consumer jetstream.Consumer
	pending  []jetstream.PubAckFuture // of the one async caller
}

func newBareNATS(t *trial, l load, replicas int) *bareNATS {
	js := openJetStream(t, t.url)
	stream, err := js.CreateStream(t.ctx, jetstream.StreamConfig{
		Name: t.name, Subjects: []string{t.name + ".>"}, Retention: jetstream.InterestPolicy, Replicas: replicas,
	})
	t.must(err)
	consumer, err := stream.CreateConsumer(t.ctx, jetstream.ConsumerConfig{Durable: "g", FilterSubject: t.name + "." + topic, MaxAckPending: -1})
	t.must(err)
	return &bareNATS{t: t, load: l, js: js, consumer: consumer}
}

func (c *bareNATS) send(_ context.Context, first, n int) error {
	acks := make([]jetstream.PubAckFuture, n)
	for i := range acks {
		header := natsgo.Header{"id": {uuid.NewString()}, "source": {service}, "time": {time.Now().UTC().Format(time.RFC3339Nano)}}
		if c.load.keys > 0 {
			header["key"] = []string{c.load.key(first + i)}
		}
		var err error
		if acks[i], err = c.js.PublishMsgAsync(&natsgo.Msg{Subject: c.t.name + "." + topic, Data: c.load.body(first + i), Header: header}); err != nil {
			return err
		}
	}
	if c.load.async {
		acks, c.pending = beyondWindow(append(c.pending, acks...))
	}
	return awaitAcks(acks)
}

func awaitAcks(acks []jetstream.PubAckFuture) error {
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		}
	}
	return nil
}

func (c *bareNATS) flush(context.Context) error {
	defer func() { c.pending = nil }()
	return awaitAcks(c.pending)
}

func (c *bareNATS) consume(handle func([]byte)) {
	running, err := c.consumer.Consume(func(m jetstream.Msg) {
		handle(m.Data())
		_ = m.Ack() // it fails only once the trial has ended
	}, jetstream.PullMaxMessages(c.load.prefetch()))
	c.t.must(err)
	c.t.atEnd(running.Stop)
}
