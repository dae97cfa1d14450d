package nats_test

import (
	"bytes"
	"io"
	"net/http"
	"testing"
	"time"

	cebinding "github.com/cloudevents/sdk-go/v2/binding"
	ceevent "github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// overhear publishes m, and returns it as a plain subscriber to subject gets it.
func (r *rig) overhear(subject string, m *transport.Message) *natsgo.Msg {
	r.Helper()
	conn := r.plain().Conn()
	sub, err := conn.SubscribeSync(subject)
	check.OK(r, err)
	check.OK(r, conn.Flush())
	check.OK(r, r.open().Publish(r.ctx, m))
	got, err := sub.NextMsgWithContext(r.ctx)
	check.OK(r, err)
	return got
}

func TestAPlainClientReadsEvents(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for subject, m := range map[string]*transport.Message{
		"holdfast.event.user:créé": {Topic: "user:créé"},
		"holdfast.k8.user.created": {Topic: "user.created", Key: "42"},
		"holdfast.event.%3E.1%25":  {Topic: ">.1%"},
	} {
		m.Body, m.Headers = []byte("body"), map[string]string{"Tenant": "a b"}
		got := r.overhear("holdfast.*.>", m)
		check.List(t, "subject, body and header", []string{got.Subject, string(got.Data), got.Header.Get("Tenant")}, subject, "body", "a b")
	}
}

func TestAPlainClientsMessageIsHandledLikeAnyOther(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c, plain := r.join(r.open(), "g", "user.*"), r.plain()
	check.OK(t, plain.Conn().Publish("holdfast.event.user.created", nil))
	d := r.expect(c, "")
	id := d.Message.ID
	if id == "" || d.Message.Time.IsZero() || d.Message.Topic != "user.created" {
		t.Errorf("the message is %+v; want an ID, a time and its topic", d.Message)
	}
	r.settle(d, transport.Settlement{Action: transport.Retry, Retries: 1})
	d = r.expect(c, "")
	check.Equal(t, "the retry's ID", d.Message.ID, id)
	r.settle(d, transport.Settlement{Action: transport.DeadLetter})
	check.Equal(t, "the dead letter's ID", r.deadLetters("g")[0].Message.ID, id)

	_, err := plain.PublishMsg(r.ctx, &natsgo.Msg{Subject: "holdfast.event.user.left", Header: natsgo.Header{
		"Nats-Msg-Id": {"own"}, "Nats-Expected-Stream": {"holdfast"}, "Status": {"408"}, "Tag": {"a", "b"},
	}})
	check.OK(t, err)
	d = r.expect(c, "")
	check.List(t, "ID and headers", []string{d.Message.ID, d.Message.Headers["Status"], d.Message.Headers["Tag"]}, "own", "408", "a, b")
	r.settle(d, transport.Settlement{Action: transport.DeadLetter})
	check.Equal(t, "dead letters", len(r.deadLetters("g")), 2)
}

// The SDK's HTTP binding stands in for its NATS one: in binary mode they have the same headers, but for
// ce-datacontenttype, which HTTP forbids.
func TestTheCloudEventsSDKReadsEvents(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	at := time.Date(2024, 2, 29, 1, 2, 3, 4, time.UTC)
	for source, want := range map[string]string{"shop/eu": "shop/eu", "": "urn:holdfast:unknown"} {
		got := r.overhear("holdfast.*.user.created", &transport.Message{
			ID: "1", Topic: "user.created", Key: "42", Source: source, Time: at, Version: 3, ContentType: "application/json", Body: []byte("{}"),
		})
		header := http.Header{}
		for name := range got.Header {
			header.Set(name, got.Header.Get(name))
		}
		check.Equal(t, "ce-datacontenttype", got.Header.Get("ce-datacontenttype"), "application/json")
		header.Del("ce-datacontenttype")
		e, err := cebinding.ToEvent(r.ctx, cehttp.NewMessage(header, io.NopCloser(bytes.NewReader(got.Data))))
		check.OK(t, err)
		check.OK(t, e.Validate())
		check.List[any](t, "attributes", []any{e.ID(), e.Type(), e.Source(), e.DataContentType(), string(e.Data()), e.Extensions()["partitionkey"], e.Extensions()["entityversion"]},
			"1", "user.created", want, "application/json", "{}", "42", "3")
		check.Equal(t, "time", e.Time().UTC(), at)
	}
}

func TestEventsOfTheCloudEventsSDKAreRead(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.join(r.open(), "g", "user.created")
	at := time.Date(2024, 2, 29, 1, 2, 3, 4, time.UTC)
	e := ceevent.New()
	e.SetID("1")
	e.SetType("com.example.user.created")
	e.SetSource("https://example.com/shop")
	e.SetTime(at)
	e.SetExtension("partitionkey", "42")
	check.OK(t, e.SetData("application/json", 7))
	check.OK(t, e.Validate())
	request := &http.Request{Header: http.Header{}}
	check.OK(t, cehttp.WriteRequest(r.ctx, cebinding.ToMessage(&e), request))
	_, err := r.plain().PublishMsg(r.ctx, &natsgo.Msg{Subject: "holdfast.event.user.created", Header: natsgo.Header(request.Header), Data: e.Data()})
	check.OK(t, err)

	m := r.expect(c, "7").Message
	check.List(t, "fields", []string{m.ID, m.Topic, m.Source, m.Key, m.ContentType}, "1", "user.created", e.Source(), "42", "application/json")
	check.Equal(t, "time", m.Time.UTC(), at)
}
