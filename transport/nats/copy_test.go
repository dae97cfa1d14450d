package nats_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestTheServerDoesNotActOnTheHeadersOfACopy(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stream := r.joinOrders(jetstream.LimitsPolicy)
	r.server.EditStream(t, "ORDERS", func(c *streamConfig) { c.AllowRollup, c.AllowMsgTTL = true, true })
	c := r.subscribe(r.open(), placed("g"))
	want := map[string]string{"Nats-Msg-Id": "once", "Nats-Expected-Stream": "ORDERS", "Nats-Expected-Last-Sequence": "0", "Nats-Rollup": "sub", "Nats-TTL": "1h"}
	msg := natsgo.NewMsg("order.placed")
	for name, value := range want {
		msg.Header.Set(name, value)
	}
	_, err := stream.js.PublishMsg(r.ctx, msg)
	check.OK(t, err)
	for range 3 {
		d := r.receive(c)
		check.Same(t, "the headers", d.Message.Headers, want)
		r.kill(d)
		check.Equal(t, "replays", len(r.mustSweep(transport.Replay)), 1)
	}
}

func TestTheServersNotesOnAStreamsCopyAreNotHeadersOfAnEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stream := r.joinOrders(jetstream.LimitsPolicy)
	r.server.EditStream(t, "ORDERS", func(c *streamConfig) { c.RePublish = &jetstream.RePublish{Source: "order.>", Destination: "again.>"} })
	sender, readers := r.open(), map[string]transport.Consumer{}
	for topic, config := range map[string]streamConfig{
		"order.placed": {Name: "SOURCED", Sources: []*jetstream.StreamSource{{Name: "ORDERS"}}},
		"again.placed": {Name: "AGAIN", Subjects: []string{"again.>"}},
	} {
		config.MaxBytes = streamBytes
		_, err := stream.js.CreateStream(r.ctx, config)
		check.OK(t, err)
		r.cfg.Streams = []string{config.Name}
		readers[config.Name] = r.join(r.open(), config.Name, topic)
	}
	sent := &transport.Message{Topic: "order.placed", Headers: map[string]string{"Tenant": "a", "Nats-Stream": "the sender's"}}
	check.OK(t, sender.Publish(r.ctx, sent))
	for group, c := range readers {
		d := r.receive(c)
		r.kill(d)
		for _, m := range []*transport.Message{d.Message, r.deadLetters(group)[0].Message} {
			delete(m.Headers, "ce-type") // a republish changes the topic
			check.Same(t, "the headers in "+group, m.Headers, sent.Headers)
		}
	}
	stream.send("order.placed", "plain")
	check.Equal(t, "the origin of another client's", r.expect(readers["AGAIN"], "plain").Message.Headers["Nats-Subject"], "order.placed")
}

func TestARequestWhoseAddressIsNoInboxIsForwardedButNotAnswered(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.sendRaw("holdfast.event.n", "NATS/1.0 503 a status line\r\nce-replyto: service.replies\r\n\r\n", "")
	for range 2 {
		m := r.receive(c).Message
		check.List(t, "the field and the header", []string{m.ReplyTo, m.Headers["ce-replyto"]}, "service.replies", "service.replies")
		check.Names(t, tr.Capabilities().Replies.Reply(r.ctx, m.ReplyTo, text("n", "")), "service.replies")
		check.OK(t, tr.Publish(r.ctx, m))
	}
}

func TestAMessageThatLeavesNoRoomForADeadLetterStaysInTheBroker(t *testing.T) {
	t.Parallel()
	const limit = 64 << 10
	r := newRig(t, func(o *server.Options) { o.MaxPayload = limit })
	stream := r.joinOrders(jetstream.WorkQueuePolicy)
	c := r.subscribe(r.open(), placed("g"))
	full, nearly := strings.Repeat("f", limit), strings.Repeat("n", limit-300)
	stream.send("order.placed", full, nearly)
	d := r.expect(c, full)
	err := d.Settle(r.ctx, transport.Settlement{Action: transport.DeadLetter, Cause: "boom"})
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, "max_payload")
	r.settle(r.expect(c, nearly), transport.Settlement{Action: transport.DeadLetter, Cause: strings.Repeat("long ", 500)})
	r.settle(d, transport.Settlement{Action: transport.Retry, Retries: 1})
	r.ack(r.expect(c, full))
	r.mustSweep(transport.Replay)
	r.expect(c, nearly)
}

// The Go SDK reads both headers in no order, and decodes neither.
func TestACloudEventsReaderFindsTheContentType(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.join(r.open(), "g", "n")
	for contentType, attribute := range map[string]string{
		"application/json": "application/json", `text/plain; charset="utf-8"`: `text/plain; charset="utf-8"`, "a/b;c=%41": "a/b;c=%2541",
	} {
		got := r.overhear("holdfast.event.n", &transport.Message{Topic: "n", ContentType: contentType})
		check.List(t, "the headers", []string{got.Header.Get("content-type"), got.Header.Get("ce-datacontenttype")}, contentType, attribute)
		m := r.receive(c).Message
		check.List[any](t, "the content type and other headers", []any{m.ContentType, len(m.Headers)}, contentType, 0)
	}
}

func TestAForwardedCloudEventKeepsItsTypeAndItsMode(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.join(r.open(), "g", "n")
	binary := &transport.Message{Topic: "n", Headers: map[string]string{"ce-type": "com.example.placed"}}
	got := r.overhear("holdfast.event.n", binary).Header
	check.List(t, "type and version", []string{got.Get("ce-type"), got.Get("ce-specversion")}, "com.example.placed", "1.0")
	m := r.receive(c).Message
	check.Equal(t, "the topic", m.Topic, "n")
	check.Same(t, "the headers", m.Headers, binary.Headers)

	structured := text("n", `{"specversion":"1.0","id":"e1","source":"s","type":"orders","data":{"total":5}}`)
	check.List(t, "the mark of binary mode", r.overhear("holdfast.event.n", structured).Header.Values("ce-specversion"))
	r.expect(c, string(structured.Body))

	structured.ContentType = "application/json" // a value of the program's own, which goes out as in the first release
	check.List(t, "the mark of binary mode", r.overhear("holdfast.event.n", structured).Header.Values("ce-specversion"), "1.0")
}
