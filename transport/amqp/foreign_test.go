package amqp_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

const directReplyTo = "amq.rabbitmq.reply-to"

var (
	shortText = rapid.OneOf(rapid.SampledFrom([]string{"", " ", "a..b", "#", "\xff\x00", "ü", strings.Repeat("x", 255)}), rapid.StringN(0, 20, 60))
	anyTime   = rapid.Map(rapid.SampledFrom([]int64{0, 1, 1770000000, 1700000000000, 1700000000000000, 1700000000000000000, 253402300799, math.MaxInt64, -1, math.MinInt64}),
		func(n int64) time.Time { return time.Unix(n, 0) })
	headerName = rapid.OneOf(shortText, rapid.SampledFrom([]string{
		"type", "user-id", "expiration", "content-encoding", "timestamp", "routing-key", "x-death", "x-first-death-queue", "x-retry-count", "original-x-death",
	}))
)

// anyField makes a value of each type that a field table has.
func anyField(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.Int8().AsAny(), rapid.Byte().AsAny(), rapid.Int16().AsAny(), rapid.Uint16().AsAny(),
		rapid.Int32().AsAny(), rapid.Uint32().AsAny(), rapid.Int64().AsAny(), rapid.Float32().AsAny(), rapid.Float64().AsAny(),
		shortText.AsAny(), rapid.SliceOfN(rapid.Byte(), 1, 8).AsAny(), anyTime.AsAny(),
		rapid.Custom(func(t *rapid.T) any {
			return amqp091.Decimal{Scale: rapid.Uint8().Draw(t, "scale"), Value: rapid.Int32Min(0).Draw(t, "value")}
		}),
	}
	if depth > 0 {
		kinds = append(kinds, rapid.SliceOfN(anyField(depth-1), 1, 3).AsAny(),
			rapid.Map(rapid.MapOfN(shortText, anyField(depth-1), 0, 3), func(m map[string]any) any { return amqp091.Table(m) }))
	}
	return rapid.OneOf(kinds...)
}

func anyPublishing(t *rapid.T, user string) amqp091.Publishing {
	p := amqp091.Publishing{
		Headers: rapid.MapOfN(headerName, anyField(2), 0, 6).Draw(t, "headers"), Body: rapid.SliceOfN(rapid.Byte(), 1, 20).Draw(t, "body"),
		DeliveryMode: rapid.Uint8Max(2).Draw(t, "mode"), Priority: rapid.Uint8().Draw(t, "priority"), Timestamp: anyTime.Draw(t, "timestamp"),
		Expiration: rapid.SampledFrom([]string{"", "600000"}).Draw(t, "expiration"), UserId: rapid.SampledFrom([]string{"", user}).Draw(t, "user"),
	}
	for _, property := range []*string{&p.ContentType, &p.ContentEncoding, &p.CorrelationId, &p.ReplyTo, &p.MessageId, &p.Type, &p.AppId} {
		*property = shortText.Draw(t, "property")
	}
	if rapid.Bool().Draw(t, "CC") {
		p.Headers["CC"] = []any{"elsewhere"}
	}
	return p
}

// wantAll checks that m has the text of all that p was sent with, in a field or in a header.
func wantAll(t *rapid.T, stage string, m *transport.Message, key string, p amqp091.Publishing) {
	has := append(slices.Collect(maps.Values(m.Headers)), "", m.ID, m.Topic, m.Source, m.ContentType, m.CorrelationID, m.ReplyTo, strconv.FormatInt(m.Time.Unix(), 10))
	want := []string{key, p.ContentType, p.ContentEncoding, p.CorrelationId, p.ReplyTo, p.MessageId, p.Type, p.AppId, p.Expiration, p.UserId}
	for _, value := range p.Headers {
		want = append(want, amqp.Text(value))
	}
	for _, text := range want {
		if !slices.Contains(has, text) {
			t.Fatalf("%s: %q is missing from %#v", stage, text, m)
		}
	}
	if stamp := p.Timestamp.Unix(); m.Time.Unix() != stamp && !slices.Contains(has, strconv.FormatUint(uint64(stamp), 10)) {
		t.Fatalf("%s: the timestamp %d is missing from %#v", stage, stamp, m)
	}
	if string(m.Body) != string(p.Body) || m.Priority != p.Priority || len(m.Headers) < len(p.Headers) {
		t.Fatalf("%s: got %#v", stage, m)
	}
}

func TestWhateverAPlainClientSendsCanGoOut(t *testing.T) {
	check.Seed(t, 40)
	r := shared(t)
	source := r.name("source")
	r.cfg.Exchanges = []amqp.Exchange{{Name: source, Kind: amqp.Fanout}}
	r.cfg.Queues = map[string]amqp.Queue{"g": {Bindings: []amqp.Binding{{Exchange: source}}}}
	bus, handled, forwarded := r.bus(eventbus.Config{}), make(chan *transport.Message, 10), r.subscribe(r.open(), "next", "forwarded")
	var calls int
	_, err := bus.Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: []string{"#"}, Retry: oneQuickRetry, Concurrency: 1}, func(ctx context.Context, m *transport.Message) error {
		handled <- m.Clone()
		if calls++; calls%3 != 0 {
			return errors.New("no")
		}
		m.Topic = "forwarded"
		if err := bus.Publish(eventbus.Confirmed(ctx), m); err != nil {
			t.Errorf("forward %#v: %v", m, err)
		}
		return nil
	})
	r.must(err)
	echo := eventbus.NewFunction(eventbus.NewTopic[int]("ask"), eventbus.NewTopic[int]("answer"))
	_, err = bus.SubscribeRoutes(r.ctx(), eventbus.Subscription{Group: "function"}, echo.Route(bus, func(_ context.Context, n int) (int, error) { return n, nil }))
	r.must(err)
	caller := r.channel()
	answers, err := caller.Consume(directReplyTo, "", true, false, false, false, nil)
	r.must(err)

	rapid.Check(t, func(t *rapid.T) {
		ctx, key, p := r.ctx(), shortText.Draw(t, "key"), anyPublishing(t, r.node.User())
		if p.Type == key { // then it is the topic, which a forward replaces
			p.Type = ""
		}
		handle := func(stage string) *transport.Message {
			select {
			case m := <-handled:
				wantAll(t, stage, m, key, p)
				return m
			case <-ctx.Done():
				r.Fatalf("%#v was never %s", p, stage)
				return nil
			}
		}
		r.plainPublish(source, key, p)
		first := handle("handled")
		if again := handle("retried"); again.ID != first.ID || !maps.Equal(again.Headers, first.Headers) {
			t.Fatalf("the retry is %#v, after %#v", again, first)
		}
		stored := slices.Collect(maps.Values(r.awaitDead("g").Headers))
		for name, value := range p.Headers {
			if !slices.ContainsFunc(stored, func(kept any) bool { return reflect.DeepEqual(kept, value) }) {
				t.Fatalf("the dead letter has lost the type of %q: %#v", name, stored)
			}
		}
		var dead []transport.Dead
		r.eventually("it is listed", func() bool { dead = r.list(bus.Group("g"), 0); return len(dead) > 0 })
		wantAll(t, "listed", dead[0].Message, key, p)
		if _, err := json.Marshal(dead); err != nil {
			t.Fatal(err)
		}
		r.replayAll(bus.Group("g"), 1)
		handle("replayed")
		d, err := forwarded.Receive(ctx)
		r.must(err)
		r.settle(d, transport.Ack)
		wantAll(t, "forwarded", d.Message, "", p)

		p.ReplyTo, p.Body = directReplyTo, []byte("7")
		delete(p.Headers, "CC")
		r.must(caller.Publish(r.cfg.Namespace, "ask", false, false, p))
		select {
		case answer := <-answers:
			if p.CorrelationId != "" && answer.CorrelationId != p.CorrelationId {
				t.Fatalf("the answer is %#v", answer)
			}
		case <-ctx.Done():
			r.Fatalf("%#v was never answered", p)
		}
	})
}

func TestPropertiesWithNoFieldAreHeadersOfTheseNames(t *testing.T) {
	r := shared(t)
	tr := r.open()
	c := r.join(tr)
	r.plainPublish(r.cfg.Namespace, "n", amqp091.Publishing{
		ContentEncoding: "gzip", Type: "OrderPlaced", DeliveryMode: amqp091.Transient, Timestamp: time.Unix(1700000000000, 0),
		Headers: amqp091.Table{
			"type": "own", "content-encoding": "other", "x-death": []any{amqp091.Table{"count": int64(2)}},
			"odd": []any{time.Unix(1700000000000, 0), "\xff"},
		},
	})
	m := r.expect(c, "").Message
	check.Same(t, "the headers", m.Headers, map[string]string{
		"content-encoding": "gzip", "content-encoding~1": "other", "type": "own", "type~1": "OrderPlaced", "delivery-mode": "1",
		"timestamp": "1700000000000", "original-x-death": `[{"count":2}]`, "odd": `["1700000000000","/w=="]`,
	})
	check.Equal(t, "the time", m.Time.Unix(), 1700000000)

	queue := r.plainQueue(r.cfg.Namespace, "forwarded", nil)
	m.Topic = "forwarded"
	r.must(tr.Publish(r.ctx(), m))
	check.Equal(t, "the property of a forwarded event", r.only(queue).ContentEncoding, "gzip")
}

func TestACloudEventsAttributesFillInWhatItsPropertiesLack(t *testing.T) {
	r := shared(t)
	c := r.join(r.open())
	for _, prefix := range []string{"cloudEvents_", "cloudEvents:", "ce-"} {
		headers := amqp091.Table{}
		for name, value := range map[string]any{"specversion": "1.0", "id": "e1", "source": "shop", "type": "order.placed", "partitionkey": "7", "time": time.Unix(1770000000, 0)} {
			headers[prefix+name] = value
		}
		r.plainPublish(r.cfg.Namespace, "", amqp091.Publishing{Headers: headers})
		for _, action := range []transport.Action{transport.Retry, transport.Ack} {
			d := r.expect(c, "")
			m := d.Message
			check.List(t, prefix, []string{m.ID, m.Source, m.Topic, m.Key, m.Time.UTC().Format(time.DateTime)}, "e1", "shop", "order.placed", "7", "2026-02-02 02:40:00")
			r.settle(d, action)
		}
	}
}

func TestAReplyFindsAnAddressInAnotherClientsNotation(t *testing.T) {
	r := shared(t)
	answers, slashed := r.name("answers"), r.name("a/b c")
	r.cfg.Exchanges = []amqp.Exchange{{Name: answers, Kind: amqp.Direct}}
	tr := r.open()
	r.must(tr.Connect(r.ctx()))
	ch := r.channel()
	_, err := ch.QueueDeclare(slashed, false, false, true, false, nil)
	r.must(err)
	r.must(errors.Join(ch.QueueBind(slashed, "key", answers, false, nil), ch.QueueBind(slashed, "key", r.cfg.Namespace, false, nil)))
	reached := []string{slashed, "/" + slashed, "/queues/" + r.name("a%2Fb%20c"), answers + "/key"}
	for _, address := range append([]string{r.cfg.Namespace + "/key"}, reached...) { // the first would be an event
		r.must(tr.Capabilities().Replies.Reply(r.ctx(), address, &transport.Message{Topic: "reply", Body: []byte(address)}))
	}
	var got []string
	for _, d := range r.browse(slashed) {
		got = append(got, string(d.Body))
	}
	check.List(t, "the replies", got, reached...)
}
