package protobuf_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/typepb"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/eventbus/protobuf"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/payload"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	asBinary, asJSON = protobuf.Binary[*apipb.Api](), protobuf.JSON[*apipb.Api]()
	codecs           = []eventbus.MessageCodec[*apipb.Api]{asBinary, asJSON}

	shop = &apipb.Api{Name: "shop", Methods: []*apipb.Method{{Name: "Pay", RequestTypeUrl: "a/b"}}}
)

const shopJSON = `{"name":"shop","methods":[{"name":"Pay","requestTypeUrl":"a/b"}]}`

func wire(t *testing.T, m proto.Message) []byte {
	t.Helper()
	body, err := proto.Marshal(m)
	check.OK(t, err)
	return body
}

func event(contentType string, body []byte, headers ...string) *eventbus.Message {
	m := &eventbus.Message{Topic: "api", ContentType: contentType, Body: body, Headers: map[string]string{}}
	for i := 0; i < len(headers); i += 2 {
		m.Headers[headers[i]] = headers[i+1]
	}
	return m
}

func zipped(t *testing.T, body []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write(body)
	check.OK(t, err)
	check.OK(t, w.Close())
	return b.Bytes()
}

// reads fails the test unless c reads want from m, and leaves m as it was.
func reads(t *testing.T, c eventbus.MessageCodec[*apipb.Api], m *eventbus.Message, want *apipb.Api) {
	t.Helper()
	before := m.Clone()
	if got, err := c.Decode(m); err != nil || !proto.Equal(got, want) {
		t.Errorf("a body of type %q with headers %v was read as %v, %v; want %v", m.ContentType, m.Headers, got, err, want)
	}
	check.Same(t, "the event after it was read", m.Clone(), before)
}

func TestEachCodecWritesItsOwnFormAndReadsBoth(t *testing.T) {
	binary, text := event("", nil), event("", nil)
	check.OK(t, asBinary.Encode(shop, binary))
	check.OK(t, asJSON.Encode(shop, text))
	check.Same(t, "the binary event", binary, event("application/protobuf; proto=google.protobuf.Api", wire(t, shop)))
	check.Same(t, "the JSON event", text, event("application/json", []byte(shopJSON)))
	for _, c := range codecs {
		reads(t, c, binary, shop)
		reads(t, c, text, shop)
	}
}

func TestEventsAreReadAsOtherClientsSendThem(t *testing.T) {
	binary, text := wire(t, shop), []byte(shopJSON)
	envelope := `{"specversion":"1.0","id":"1","source":"s","type":"api",`
	events := []*eventbus.Message{
		event("application/json", append([]byte("\xef\xbb\xbf"), text...)),
		event("", append([]byte("\xef\xbb\xbf\n"), text...)),
		event("application/json", []byte(`{"name":"shop","methods":[{"name":"Pay","request_type_url":"a/b"}]}`)),
		event("application/json", zipped(t, text), "Content-Encoding", "gzip:UTF-8"),
		event("application/protobuf; proto=google.protobuf.Api", zipped(t, binary), "content-encoding", "gzip"),
		event("application/x-protobuf", binary, "content-encoding", "UTF-8"),
		event("application/cloudevents+json", []byte(envelope+`"data":`+shopJSON+`}`)),
		event("", []byte(envelope+`"datacontenttype":"application/protobuf","data_base64":"`+base64.StdEncoding.EncodeToString(binary)+`"}`)),
	}
	for _, contentType := range []string{
		"application/protobuf", "application/x-protobuf;charset=UTF-8", " Application/X-Protobuf ; ", "application/proto",
		"application/vnd.google.protobuf; proto=.google.protobuf.Api", "application/x-google-protobuf", "application/vnd.shop.v1+protobuf",
		`application/x-protobuf; MessageType="google.protobuf.Api"`, "application/protobuf; encoding=binary; type=type.googleapis.com/google.protobuf.Api",
	} {
		events = append(events, event(contentType, binary))
	}
	for _, contentType := range []string{
		"APPLICATION/JSON; charset=utf-8", "application/protobuf+json", "text/json", "", "text/plain", "application/octet-stream",
	} {
		events = append(events, event(contentType, text))
	}
	for _, c := range codecs {
		for _, m := range events {
			reads(t, c, m, shop)
		}
	}
}

func TestAnUnlabelledBodyThatIsNoJSONObjectIsInTheCodecsOwnForm(t *testing.T) {
	for _, contentType := range []string{"", "application/octet-stream"} {
		reads(t, asBinary, event(contentType, wire(t, shop)), shop)
		_, err := asJSON.Decode(event(contentType, wire(t, shop)))
		check.Names(t, err, "the json form of google.protobuf.Api")
	}
	// Its tag and length are a line feed and a brace.
	braced := &apipb.Api{Name: string(bytes.Repeat([]byte("x"), '{'))}
	reads(t, asBinary, event("", wire(t, braced)), braced)
}

func TestABodyThatWouldBeMisreadIsRefusedWithItsCause(t *testing.T) {
	binary := wire(t, shop)
	for cause, m := range map[string]*eventbus.Message{
		`the body is a "google.protobuf.Type"`:       event("application/protobuf; proto=google.protobuf.Type", wire(t, &typepb.Type{Name: "shop"})),
		`the body is a "shop.Order"`:                 event(`application/json; messageType="shop.Order"`, []byte(shopJSON)),
		`does not fit "name"`:                        event("application/protobuf", wire(t, &durationpb.Duration{Seconds: 5})),
		`"application/xml" is neither`:               event("application/xml", binary),
		`"application/grpc+proto" is neither`:        event("application/grpc+proto", binary),
		`"a b" cannot be read`:                       event("a b", binary),
		`encoding="delimited"`:                       event("application/vnd.google.protobuf; encoding=delimited", binary),
		"is for delimited messages":                  event("application/x-protobuf; delimited=true", binary),
		`content encoding is "zstd"`:                 event("application/protobuf", binary, "content-encoding", "zstd"),
		"inflate the gzip body":                      event("application/protobuf", binary, "content-encoding", "gzip"),
		"read the binary form":                       event("application/protobuf", binary[:len(binary)-1]),
		"the body is empty":                          event("application/json", nil),
		"invalid value":                              event("application/json", []byte(`{"new":1,"name":7}`)),
		`"Name" is not how protobuf spells`:          event("application/json", []byte(`{"Name":"shop"}`)),
		"google.protobuf.Method.request_type_url":    event("application/json", []byte(`{"methods":[{},{"RequestTypeURL":"a/b"}]}`)),
		"google.protobuf.SourceContext.file_name, a": event("application/json", []byte(`{"big":1e999,"source_context":{"filename":"a"}}`)),
	} {
		for _, c := range codecs {
			_, err := c.Decode(m)
			check.Names(t, err, cause)
		}
	}
}

func TestAnEmptyMessageATombstoneAndNilAreToldApart(t *testing.T) {
	for _, c := range codecs {
		m := event("", nil)
		check.OK(t, c.Encode(&apipb.Api{}, m))
		reads(t, c, m, &apipb.Api{})
		reads(t, c, event("", nil, "holdfast-tombstone", "true"), nil)
		check.Names(t, c.Encode(nil, m), "the message is nil")
	}
}

func TestATypeThatNamesNoMessageIsRefused(t *testing.T) {
	check.Names(t, protobuf.Binary[proto.Message]().Encode(shop, event("", nil)), "use a pointer to a generated message")
	_, err := protobuf.JSON[*dynamicpb.Message]().Decode(event("application/json", []byte("{}")))
	check.Names(t, err, "*dynamicpb.Message does not say which message it is")
}

func TestTheKeysOfAStructAreNotTakenForMisspeltFields(t *testing.T) {
	inner, err := structpb.NewStruct(map[string]any{"Fields": 1})
	check.OK(t, err)
	packed, err := anypb.New(inner)
	check.OK(t, err)
	reads(t, asJSON, event("application/json", []byte(
		`{"new":1,"options":[{"value":{"@type":"type.googleapis.com/google.protobuf.Struct","value":{"Fields":1},"Value":0}}]}`,
	)), &apipb.Api{Options: []*typepb.Option{{Value: packed}}})
}

// handle has a topic's route take m, and returns what its handler was given.
func handle[T any](t *testing.T, topic eventbus.Topic[T], m *eventbus.Message) (got T, err error) {
	err = topic.Route(func(_ context.Context, v T) error { got = v; return nil }).Handler(t.Context(), m)
	return got, err
}

func TestOnlyAStrictTopicRefusesAnUnknownFieldAtAnyDepth(t *testing.T) {
	newer := &apipb.Method{Name: "Pay"}
	newer.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	packed, err := anypb.New(newer)
	check.OK(t, err)
	lenient := eventbus.NewTopic[*apipb.Api]("api").WithMessageCodec(asBinary)
	for _, c := range []struct {
		m     *eventbus.Message
		cause string
	}{
		{event("application/protobuf", wire(t, &apipb.Api{Name: "shop", Methods: []*apipb.Method{{}, newer}})), "unknown field 99 in google.protobuf.Method"},
		{event("application/protobuf", wire(t, &apipb.Api{Name: "shop", Options: []*typepb.Option{{Value: packed}}})), "unknown field 99 in google.protobuf.Method"},
		{event("application/json", []byte(`{"name":"shop","methods":[{"price":1}]}`)), `unknown field "price"`},
	} {
		got, err := handle(t, lenient, c.m)
		check.OK(t, err)
		check.Equal(t, "the name", got.GetName(), "shop")
		_, err = handle(t, lenient.Strict(), c.m)
		check.Names(t, err, c.cause)
	}
	got, err := handle(t, lenient.Strict(), event("application/protobuf", wire(t, shop)))
	check.OK(t, err)
	check.Equal(t, "the name in a message with no unknown field", got.GetName(), "shop")
}

func TestAStrictTopicBoundsTheNestingOfAnyButNotItsNumber(t *testing.T) {
	topic := eventbus.NewTopic[*apipb.Api]("api").WithMessageCodec(asBinary).Strict()
	deep, wide := &apipb.Api{}, &apipb.Api{}
	for range 17 {
		packed, err := anypb.New(deep)
		check.OK(t, err)
		deep = &apipb.Api{Options: []*typepb.Option{{Value: packed}}}
		wide.Options = append(wide.Options, &typepb.Option{Value: &anypb.Any{TypeUrl: packed.GetTypeUrl()}})
	}
	_, err := handle(t, topic, event("application/protobuf", wire(t, deep)))
	check.Names(t, err, "nested more than 16 deep")
	_, err = handle(t, topic, event("application/protobuf", wire(t, wide)))
	check.OK(t, err)
}

func TestATopicMovesFromTheDefaultJSONByAnUpgrade(t *testing.T) {
	type plain struct{ Name string }
	v1 := eventbus.NewTopic[plain]("api")
	unversioned := eventbus.NewTopic[*apipb.Api]("api").WithMessageCodec(asBinary)
	v2 := unversioned.WithSchemaVersion(2, eventbus.Upgrade(v1, func(p plain) (*apipb.Api, error) { return &apipb.Api{Name: p.Name}, nil }))

	bus := bustest.New(t, bustest.Config{})
	var names check.Record[string]
	_, err := v2.Subscribe(t.Context(), bus.Bus, func(_ context.Context, a *apipb.Api) error { names.Add(a.GetName()); return nil })
	check.OK(t, err)
	check.OK(t, v1.Publish(t.Context(), bus, plain{"old"}))
	check.OK(t, v2.Publish(t.Context(), bus, shop))
	bus.Wait()
	check.List(t, "the names", names.All(), "old", "shop")

	old, err := json.Marshal(plain{"old"})
	check.OK(t, err)
	_, err = handle(t, unversioned, event("application/json", old))
	check.Names(t, err, "as an older schema version")
}

func encryptingBus(t *testing.T) *bustest.Bus {
	keys, err := payload.ParseKeys("a:" + base64.StdEncoding.EncodeToString([]byte("a key that is only for this test")))
	check.OK(t, err)
	packer, err := payload.New(payload.Config{Keys: keys})
	check.OK(t, err)
	return bustest.New(t, bustest.Config{Bus: eventbus.Config{Payload: packer}})
}

func TestACauseDoesNotQuoteTheEscapedTextOfAnEncryptedEvent(t *testing.T) {
	bus := encryptingBus(t)
	topic := eventbus.NewTopic[*apipb.Api]("api").WithMessageCodec(asJSON).RequireEncryption()
	_, err := topic.Subscribe(t.Context(), bus.Bus, func(context.Context, *apipb.Api) error { return nil })
	check.OK(t, err)

	const name = `\u674e\u5c0f\u9f99` // as Python writes any letter that is not ASCII
	check.OK(t, eventbus.NewTopic[json.RawMessage]("api").RequireEncryption().Publish(t.Context(), bus, json.RawMessage(`{"methods":"`+name+`"}`)))
	bus.Wait()
	dead := bus.DeadLetters("api")
	if len(dead) != 1 || strings.Contains(dead[0].Cause, "674e") || !strings.Contains(dead[0].Cause, "unexpected token") {
		t.Errorf("the dead letters are %+v; want one whose cause has the fault and not the name", dead)
	}
}

func TestJSONThatWouldBeReadAsEmptyIsRefused(t *testing.T) {
	const envelope = "application/vnd.masstransit+json"
	_, err := asJSON.Decode(event(envelope, []byte(`{"messageId":"1","message":`+shopJSON+`}`)))
	check.Names(t, err, "if that is an envelope")
	for _, body := range []string{`{}`, `{"name":"","new":1}`} {
		reads(t, asJSON, event("application/vnd.shop+json", []byte(body)), &apipb.Api{})
	}

	_, err = asJSON.Decode(event("application/json", []byte(`{"methods":[{"syntax":"Syntax_Proto3"}]}`)))
	check.Names(t, err, "a value of google.protobuf.Method.syntax")
	reads(t, asJSON, event("application/json", []byte(`{"syntax":"SYNTAX_NEWER"}`)), &apipb.Api{})
	reads(t, asJSON, event("application/json", []byte(`{"syntax":"SYNTAX_PROTO3","new":1}`)), &apipb.Api{Syntax: typepb.Syntax_SYNTAX_PROTO3})
}

func TestJSONBoundsTheNestingOfAnyButNotItsNumber(t *testing.T) {
	const api = `"type.googleapis.com/google.protobuf.Api"`
	nested := func(depth int, key string) *eventbus.Message {
		body := `{` + strings.Repeat(`"options":[{"value":{`, depth) + `"name":"a"` + strings.Repeat(`,`+key+`:`+api+`}}]`, depth) + `}`
		return event("application/json", []byte(body))
	}
	for _, key := range []string{`"@type"`, `"\u0040type"`} {
		_, err := asJSON.Decode(nested(16, key))
		check.OK(t, err)
		_, err = asJSON.Decode(nested(17, key))
		check.Names(t, err, "nested more than 16 deep")
	}
	wide := `{"options":[` + strings.Repeat(`{"value":{"@type":`+api+`}},`, 40) + `{}]}`
	_, err := asJSON.Decode(event("application/json", []byte(wide)))
	check.OK(t, err)
}

func TestACauseDoesNotQuoteWhatOnlyPrintingAnEncryptedMessageShows(t *testing.T) {
	bus := encryptingBus(t)
	topic := eventbus.NewTopic[*anypb.Any]("any").WithMessageCodec(protobuf.Binary[*anypb.Any]())
	_, err := topic.Subscribe(t.Context(), bus.Bus, func(_ context.Context, v *anypb.Any) error {
		return eventbus.Permanent(fmt.Errorf("cannot take %v", v))
	})
	check.OK(t, err)
	inside, err := anypb.New(&apipb.Api{Syntax: typepb.Syntax_SYNTAX_EDITIONS, Options: []*typepb.Option{{}}})
	check.OK(t, err)
	check.OK(t, topic.Publish(t.Context(), bus, inside))
	bus.Wait()
	cause := bus.DeadLetters("any")[0].Cause
	check.Contains(t, cause, "cannot take", "options:")
	check.Equal(t, "whether "+cause+" has the enum value", strings.Contains(cause, "EDITIONS"), false)
}
