package eventbus_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	cloudevents "github.com/cloudevents/sdk-go/v2/event"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
)

type basket struct{ Total int }

const structured = "application/cloudevents+json"

func envelope(members string) string {
	return `{"specversion":"1.0","id":"e1","source":"s","type":"orders"` + members + "}"
}

func pack[W io.WriteCloser](open func(io.Writer) W, body string) string {
	var packed bytes.Buffer
	w := open(&packed)
	_, _ = io.WriteString(w, body)
	_ = w.Close()
	return packed.String()
}

func gzipped(body string) string { return pack(gzip.NewWriter, body) }

type sent struct{ contentType, encoding, body string }

func (s sent) message() *eventbus.Message {
	m := &eventbus.Message{Topic: "orders", ContentType: s.contentType, Body: []byte(s.body)}
	if s.encoding != "" {
		m.Headers = map[string]string{"Content-Encoding": s.encoding}
	}
	return m
}

func read[T any](s sent) (got T, err error) {
	route := eventbus.NewTopic[T]("orders").Route(func(_ context.Context, v T) error { got = v; return nil })
	return got, route.Handler(context.Background(), s.message())
}

func TestJSONIsReadAsOtherClientsWriteIt(t *testing.T) {
	const five = `{"total":5}`
	for name, s := range map[string]sent{
		"a byte order mark":       {body: "\xef\xbb\xbf" + five},
		"UTF-16":                  {body: "\xff\xfe" + strings.Join(strings.Split(five, ""), "\x00") + "\x00"},
		"gzip":                    {encoding: "gzip", body: gzipped(five)},
		"gzip by Spring":          {encoding: "gzip:UTF-8", body: gzipped(five)},
		"two codings":             {encoding: "deflate, GZIP", body: gzipped(pack(zlib.NewWriter, "\ufeff"+five))},
		"a character set":         {encoding: "UTF-8", body: five},
		"inflated by a relay":     {encoding: "gzip", body: five},
		"a CloudEvent":            {contentType: structured + "; charset=UTF-8", body: envelope(`,"data":` + five)},
		"one with no type":        {body: envelope(`,"data":` + five)},
		"one as plain JSON":       {contentType: "application/json", body: envelope(`,"data":` + five)},
		"one in base64":           {contentType: structured, body: envelope(`,"data_base64":"eyJ0b3RhbCI6NX0="`)},
		"one that is compressed":  {structured, "gzip", gzipped(envelope(`,"data":` + five))},
		"a look-alike":            {body: `{"specversion":"2","total":5}`},
		"a type of some vendor's": {contentType: "application/vnd.shop+json", body: five},
	} {
		if got, err := read[basket](s); got.Total != 5 || err != nil {
			t.Errorf("%s: got %+v and error %v", name, got, err)
		}
	}
}

func TestWhatCannotBeUnderstoodIsNeverAnEmptyValue(t *testing.T) {
	for cause, s := range map[string]sent{
		"no value":              {body: " null\n"},
		"unexpected end":        {},
		"make the topic's type": {contentType: structured, body: envelope("")},
		"has no id":             {contentType: structured, body: `{"specversion":"1.0","data":{"total":5}}`},
		"not one CloudEvent":    {contentType: "application/cloudevents-batch+json", body: "[" + envelope("") + "]"},
		"both data and":         {contentType: structured, body: envelope(`,"data":{},"data_base64":"e30="`)},
		"inflate the gzip":      {encoding: "gzip", body: gzipped(`{"total":5}`)[:20]},
		"limit of 64 MiB":       {encoding: "gzip", body: strings.Repeat(gzipped(strings.Repeat(" ", 1<<20)), 65)},
		`encoding is "zstd"`:    {encoding: "zstd", body: "\x28\xb5\x2f\xfd"},
		"not UTF-8":             {contentType: "application/json; charset=latin1", body: "{\"name\":\"\xe9\"}"},
		"is an envelope":        {contentType: "application/vnd.masstransit+json", body: `{"message":{"total":5}}`},
	} {
		_, err := read[basket](s)
		check.Names(t, err, cause)
		check.Equal(t, "the verdict on "+cause, middleware.Settlement(err, 1).Action, middleware.Settlement(eventbus.Permanent(errBoom), 1).Action)
	}
	got, err := read[*basket](sent{body: "null"})
	check.OK(t, err)
	check.Equal(t, "null as a pointer", got, nil)
}

func TestATypeThatIsAnEnvelopeGetsTheWholeCloudEvent(t *testing.T) {
	s := sent{contentType: structured, body: envelope(`,"data":{"total":5}`)}
	own, err := read[struct{ Data basket }](s)
	check.OK(t, err)
	check.Equal(t, "a type with only the data", own.Data.Total, 5)
	sdk, err := read[*cloudevents.Event](s)
	check.OK(t, err)
	check.Equal(t, "the SDK's type", sdk.ID(), "e1")
	raw, err := read[json.RawMessage](s)
	check.OK(t, err)
	check.Equal(t, "raw JSON", string(raw), s.body)

	head, err := read[struct{ ID, Type, Source string }](s)
	check.OK(t, err)
	check.Equal(t, "a type with only attributes", head.Type, "orders")
	mixed, err := read[struct {
		ID, Type, Data string
		Total          int
	}](s)
	check.OK(t, err)
	check.Equal(t, "data with fields that are named like attributes", mixed.Total, 5)
	inner, err := read[struct{ Data int }](sent{contentType: structured, body: envelope(`,"data":{"data":5}`)})
	check.OK(t, err)
	check.Equal(t, "data that has a member of that name", inner.Data, 5)
}

func TestACloudEventIsKnownByItsOwnIDAndDeadLetteredWhole(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		var seen check.Record[string]
		_, err := r.SubscribeRoutes(t.Context(), eventbus.Subscription{Group: "g"}, eventbus.NewTopic[basket]("orders").Route(func(ctx context.Context, b basket) error {
			d := eventbus.DeliveryFrom(ctx)
			seen.Add(fmt.Sprintln(b.Total, d.ID, d.Source, d.Key, d.Time.Year(), d.Headers))
			return eventbus.Permanent(errBoom)
		}))
		check.OK(t, err)
		untyped := r.subscribe(eventbus.Subscription{Group: "raw"}, func(_ context.Context, m *eventbus.Message) error {
			if m.ID != "own" || m.ContentType != structured {
				t.Errorf("an untyped handler got %+v", m)
			}
			return nil
		})
		m := sent{contentType: structured, body: envelope(`,"time":"2020-01-02T03:04:05Z","partitionkey":"k","n":7,"big":"` + strings.Repeat("x", 2000) + `","data":{"total":5}`)}.message()
		m.ID = "own"
		check.OK(t, r.Publish(t.Context(), m))
		check.Equal(t, "the dead letter", string(r.deadLetter().Message.Body), string(m.Body))
		check.List(t, "handled", seen.All(), "5 e1 s k 2020 map[ce-n:7 ce-type:orders original-id:own]\n")
		check.List(t, "untyped", untyped.topics(), "orders")
		n, err := r.Group("g").Replay(t.Context(), eventbus.DeadFilter{IDs: []string{"e1"}})
		check.OK(t, err)
		check.Equal(t, "replayed by the ID in the log", n, 1)
		pass(0)
		for d, err := range r.Group("g").Dead(t.Context(), eventbus.DeadFilter{}) {
			check.OK(t, err)
			seen.Add(fmt.Sprint(d.Message.ID, d.Message.Key, d.Cause, d.Message.Headers))
		}
		check.List(t, "listed", seen.All()[2:], "e1kboommap[original-id:own]")
	})
}

func TestASubscriptionSaysWhereTheIDKeyAndTypeAre(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		var seen check.Record[string]
		s := eventbus.Subscription{Topics: []string{"OrderPlaced"}, Ordered: true, Concurrency: 2, Foreign: &eventbus.Foreign{
			Topics: []string{"orders"}, ID: eventbus.FromHeader("uuid", "x-id"), Key: eventbus.FromHeader("customer"), Type: eventbus.FromHeader("__typeid__"), Unwrap: true,
		}}
		r.subscribe(s, func(ctx context.Context, m *eventbus.Message) error {
			seen.Add(fmt.Sprintf("%s %s %s %s %q", m.ID, m.Key, m.Body, m.Headers["original-topic"], m.Headers["content-encoding"]))
			if m.ID == "1" && eventbus.DeliveryFrom(ctx).Attempt == 1 {
				return errBoom
			}
			return nil
		})
		for i, customer := range []string{"ada", "ada", "bob"} {
			check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: "orders", Body: []byte(gzipped("text")), Headers: map[string]string{
				"X-ID": fmt.Sprint(i + 1), "customer": customer, "__TypeId__": "OrderPlaced", "content-encoding": "gzip",
			}}))
			pass(time.Millisecond)
		}
		pass(time.Minute)
		check.List(t, "attempts", seen.All(), `1 ada text orders ""`, `3 bob text orders ""`, `1 ada text orders ""`, `2 ada text orders ""`)
	})
}

func TestACauseCannotPassForAnotherEventsID(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		const cause = `handled as id "other", key "", topic "": text of the sender's`
		r.subscribe(eventbus.Subscription{}, func(context.Context, *eventbus.Message) error { return eventbus.Permanent(errors.New(cause)) })
		check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: "t", ID: "own \"é\n"}))
		pass(0)
		n, err := r.Group("g").CountDead(t.Context(), eventbus.DeadFilter{IDs: []string{"own \"é\n"}, Cause: cause})
		check.OK(t, err)
		check.Equal(t, "dead letters under their own ID", n, 1)
	})
}

func TestAPanicInFindingTheTypeFailsOnlyThatEvent(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{Topics: []string{"good"}, DiscardUnmatched: true, Foreign: &eventbus.Foreign{
			Topics: []string{"#"}, Type: func(m *eventbus.Message) string { return m.Topic[:4] },
		}}, succeed)
		r.publish("bad", "good")
		pass(time.Hour)
		check.List(t, "handled", m.topics(), "good")
		check.Contains(t, r.deadLetter().Cause, "out of range")
	})
}

func TestTheSecretsOfAnEncodedBodyAreHiddenInItsCause(t *testing.T) {
	const body = `{"password":"hunter2"}`
	for _, s := range []sent{
		{encoding: "gzip", body: gzipped(body)},
		{body: "\xff\xfe" + strings.Join(strings.Split(body, ""), "\x00") + "\x00"},
		{body: envelope(`,"data_base64":"` + base64.StdEncoding.EncodeToString([]byte(body)) + `"`)},
	} {
		run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
			type login struct{ Password string }
			_, err := r.SubscribeRoutes(t.Context(), eventbus.Subscription{Group: "g"}, eventbus.NewTopic[login]("orders").Route(func(_ context.Context, l login) error {
				return eventbus.Permanent(fmt.Errorf("%s is too short", l.Password))
			}))
			check.OK(t, err)
			check.OK(t, r.Publish(t.Context(), s.message()))
			check.Contains(t, r.deadLetter().Cause, "[redacted] is too short")
		})
	}
}

func TestFieldsThatCannotBePublishedAreForwardedAsText(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		var got check.Record[*eventbus.Message]
		r.subscribe(eventbus.Subscription{}, func(_ context.Context, m *eventbus.Message) error { got.Add(m); return nil })
		long := strings.Repeat("x", 300)
		came := &eventbus.Message{Topic: "t", ID: "\xff1", Source: long, CorrelationID: "\x00\xfe", Headers: map[string]string{"": "a", "\xff": "b"}}
		check.OK(t, r.Publish(middleware.WithDelivery(t.Context(), eventbus.Delivery{Message: came}), came))
		check.Names(t, r.Publish(t.Context(), came), "ID", "not UTF-8")
		pass(0)
		m := got.All()[0]
		check.List(t, "the fields", []string{m.ID, m.CausationID, m.CorrelationID, m.Source[:7]}, "%FF1", "%FF1", "%00%FE", "sha256:")
		check.List(t, "the headers", []string{m.Headers["~"], m.Headers["%FF"], m.Headers["original-id"], m.Headers["original-source"]}, "a", "b", "\xff1", long)
		check.Equal(t, "the handler's own headers", len(came.Headers), 2)
	})
}
