package contract_test

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	_ "google.golang.org/protobuf/types/known/timestamppb"
	_ "google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/contract"
	"github.com/holdfast/holdfast/eventbus/protobuf"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

const shopProto = `name: "shop.proto" package: "shop" dependency: ["google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto"]
message_type { name: "Order"
	field { name: "order_id" number: 1 type: TYPE_STRING label: LABEL_REQUIRED }
	field { name: "lines" number: 2 type_name: ".shop.Line" label: LABEL_REPEATED }
	field { name: "state" number: 3 type_name: ".shop.State" }
	field { name: "at" number: 4 type_name: ".google.protobuf.Timestamp" }
	field { name: "rates" number: 5 type_name: ".shop.Order.RatesEntry" label: LABEL_REPEATED }
	field { name: "tip" number: 6 type_name: ".google.protobuf.Int64Value" }
	field { name: "gift" number: 7 type: TYPE_BOOL }
	field { name: "card" number: 8 type: TYPE_BYTES oneof_index: 0 }
	field { name: "parent" number: 9 type_name: ".shop.Order" }
	oneof_decl { name: "payment" }
	nested_type { name: "RatesEntry" options { map_entry: true }
		field { name: "key" number: 1 type: TYPE_INT32 }
		field { name: "value" number: 2 type: TYPE_DOUBLE } } }
message_type { name: "Line"
	field { name: "cents" number: 1 type: TYPE_INT64 }
	field { name: "count" number: 2 type: TYPE_INT32 } }
enum_type { name: "State" value { name: "NEW" number: 0 } value { name: "PAID" number: 1 } }`

// generated stands for the type that protoc would generate from the descriptor that was compiled last. A codec takes
// the descriptor when it is made.
type (
	generated struct{}

	generatedMessage struct{ *dynamicpb.Message }
	generatedType    struct{ protoreflect.MessageType }
)

var compiled protoreflect.MessageDescriptor

func (generated) ProtoReflect() protoreflect.Message {
	return generatedMessage{dynamicpb.NewMessage(compiled)}
}
func (m generatedMessage) Type() protoreflect.MessageType { return generatedType{m.Message.Type()} }
func (generatedMessage) Interface() proto.Message         { return generated{} }
func (generatedType) New() protoreflect.Message           { return generated{}.ProtoReflect() }

type form func() eventbus.MessageCodec[generated]

var asBinary, asJSON form = protobuf.Binary[generated], protobuf.JSON[generated]

// compile returns the topic of shopProto after some pairs of old and new text.
func compile(t *testing.T, codec form, edits ...string) eventbus.Topic[generated] {
	t.Helper()
	var source descriptorpb.FileDescriptorProto
	check.OK(t, prototext.Unmarshal([]byte(strings.NewReplacer(edits...).Replace(shopProto)), &source))
	file, err := protodesc.NewFile(&source, protoregistry.GlobalFiles)
	check.OK(t, err)
	compiled = file.Messages().Get(0)
	return topic[generated]().WithMessageCodec(codec())
}

func TestTheBinaryFormIsComparedByNumbersAndJSONByNames(t *testing.T) {
	const count, paid = `field { name: "count" number: 2 type: TYPE_INT32 }`, `value { name: "PAID" number: 1 }`
	for _, c := range []struct {
		name, from, to string
		binary, json   string
	}{
		{"Added", count, count + `field { name: "sku" number: 3 type: TYPE_STRING }`, "", ""},
		{"Removed", count, "", `"lines[].count" was removed`, `"lines[].count" was removed`},
		{"Renamed", `"count"`, `"quantity"`, "", `"lines[].count" was renamed to "quantity"`},
		{"Renumbered", `"count" number: 2`, `"count" number: 3`, `"lines[].count" changed its number from 2 to 3`, ""},
		{"NumberReused", count, `field { name: "sku" number: 2 type: TYPE_STRING }`, "from int32 to string", "was renamed"},
		{"Retyped", "TYPE_INT64", "TYPE_SINT64", "from int64 to sint64", "from int64 to sint64"},
		{"Repeated", "TYPE_BOOL", "TYPE_BOOL label: LABEL_REPEATED", "from bool to array", "from bool to array"},
		{"Required", "TYPE_BOOL", "TYPE_BOOL label: LABEL_REQUIRED", `"gift" is now required`, `"gift" is now required`},
		{"IntoOneof", "TYPE_BOOL", "TYPE_BOOL oneof_index: 0", `"gift" changed its oneof`, `"gift" changed its oneof`},
		{"MapKey", `"key" number: 1 type: TYPE_INT32`, `"key" number: 1 type: TYPE_STRING`, "keys of string", "keys of string"},
		{"Wrapper", "Int64Value", "StringValue", "to google.protobuf.StringValue", "to google.protobuf.StringValue"},
		{"InnerMessageRenamed", "Line", "Item", "", ""},
		{"MessageRenamed", "Order", "Sale", "proto=shop.Sale", ""},
		{"ValueAdded", paid, paid + `value { name: "SENT" number: 2 }`, "", ""},
		{"ValueRemoved", paid, "", `PAID of the field "state"`, `PAID of the field "state"`},
		{"ValueRenamed", "PAID", "SETTLED", "", `PAID of the field "state" was renamed`},
		{"ValueRenumbered", `"PAID" number: 1`, `"PAID" number: 2`, "changed its number from 1 to 2", ""},
	} {
		testChanges(t, []change{
			{c.name + "InBinary", with(compile(t, asBinary)), with(compile(t, asBinary, c.from, c.to)), c.binary},
			{c.name + "InJSON", with(compile(t, asJSON)), with(compile(t, asJSON, c.from, c.to)), c.json},
		})
	}
	testChanges(t, []change{{
		"ValueAddedInStrictJSON", with(compile(t, asJSON).Strict()), with(compile(t, asJSON, paid, paid+`value { name: "SENT" number: 2 }`).Strict()),
		`SENT of the field "state" is new, and a strict reader`,
	}})
}

func TestOnlyTheMoveBetweenProtobufsFormsNeedsNoVersion(t *testing.T) {
	in := func(codec form, edits ...string) contract.Contract { return with(compile(t, codec, edits...)) }
	testChanges(t, []change{
		{"ToBinary", in(asJSON), in(asBinary), ""},
		{"ToJSON", in(asBinary), in(asJSON), ""},
		{"ToBinaryAndRenamed", in(asJSON), in(asBinary, `"count"`, `"quantity"`), "was renamed"},
		{"ToJSONAndRenumbered", in(asBinary), in(asJSON, "number: 7", "number: 17"), "changed its number"},
		{"FromPlainJSON", of[order](), in(asJSON), "the codec changed from application/json to protobuf's json form"},
		{"FromPlainJSONByAnUpgrade", of[order](), with(next[generated](topic[order]()).WithMessageCodec(asBinary())), ""},
	})
}

func TestAMessagesSchemaFitsProtobufsJSON(t *testing.T) {
	valid := validator(t, with(compile(t, asJSON)))
	m := dynamicpb.NewMessage(compiled)
	check.OK(t, prototext.Unmarshal([]byte(`order_id: "1" lines { cents: -5 count: 2 } state: PAID at { seconds: 1 } tip { value: 3 }
		rates { key: 1 value: nan } rates { key: 2 value: 0.5 } gift: true card: "x" parent { order_id: "0" state: 7 }`), m))
	body, err := protojson.Marshal(m)
	check.OK(t, err)
	check.OK(t, valid(body))
	for name, value := range map[string]string{
		"orderId": "", "lines": `[{"cents":5}]`, "state": "true", "at": "{}", "tip": "{}", "rates": `{"1":"x"}`, "gift": "1", "parent": "{}",
	} {
		if valid(edited(t, body, name, value)) == nil {
			t.Errorf("the schema accepts %q as %s", value, name)
		}
	}
}

func TestTheValueThatJSONLeavesOutMustKeepItsName(t *testing.T) {
	shifted := compile(t, asJSON, `"NEW" number: 0`, `"UNSPECIFIED" number: 0 } value { name: "NEW" number: 2`)
	testChanges(t, []change{{"Shifted", with(compile(t, asJSON)), with(shifted), `NEW of the field "state" changed its number from 0 to 2`}})
}
