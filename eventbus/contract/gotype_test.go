package contract_test

import (
	"encoding/json"
	"log/slog"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/google/uuid"

	"github.com/holdfast/holdfast/eventbus/contract"
	"github.com/holdfast/holdfast/internal/core/shape"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

type (
	tree map[string]tree

	// grade is a byte that is written as text, so a slice of them is not base64.
	grade uint8

	// byPointer is written as text only where it is addressable.
	byPointer struct{ N int }

	audit struct {
		By string `json:"by"`
	}

	everything struct {
		removed
		*audit
		order `json:"order"`

		Time     time.Time
		Wait     time.Duration
		Bytes    []byte
		Hash     [2]byte
		Raw      json.RawMessage
		Any      any
		Number   json.Number
		UUID     uuid.UUID
		Ref      *uuid.UUID
		IP       net.IP
		Level    slog.Level
		Big      *big.Int
		Grades   []grade
		Own      own[int]
		Value    byPointer
		Pointer  *byPointer
		Count    int64   `json:",string"`
		Rate     float32 `json:",string"`
		On       *bool   `json:",string"`
		Word     string  `json:",string"`
		Grade    grade   `json:",string"`
		ByNumber map[int8]string
		ByAddr   map[netip.Addr]bool
		Tree     tree
		Deep     deep[order]
		Inline   struct{ X uint16 }
		Skipped  chan int `json:"-"`
		Dash     int      `json:"-,"` //nolint:staticcheck // its name is a dash
	}
)

func (g grade) MarshalText() ([]byte, error)    { return []byte{'A' + byte(g)}, nil }
func (*byPointer) MarshalText() ([]byte, error) { return []byte("text"), nil }
func (*byPointer) UnmarshalText([]byte) error   { return nil }

// validator returns a function that checks JSON against the payload of order.placed, with a library that knows nothing
// of this package.
func validator(t *testing.T, c contract.Contract) func(body []byte) error {
	text, err := c.AsyncAPI()
	check.OK(t, err)
	var d struct {
		Channels map[string]struct {
			Messages map[string]struct{ Payload jsonschema.Schema }
		}
		Components struct{ Schemas map[string]*jsonschema.Schema }
	}
	check.OK(t, json.Unmarshal([]byte(strings.ReplaceAll(string(text), "#/components/schemas/", "#/$defs/")), &d))
	root := d.Channels["order.placed"].Messages["v1"].Payload
	root.Defs = d.Components.Schemas
	resolved, err := root.Resolve(nil)
	check.OK(t, err)
	return func(body []byte) error {
		var value any
		check.OK(t, json.Unmarshal(body, &value))
		return resolved.Validate(value)
	}
}

// edited returns an object with one member replaced, or taken out if value is empty.
func edited(t *testing.T, object []byte, name, value string) []byte {
	var members map[string]json.RawMessage
	check.OK(t, json.Unmarshal(object, &members))
	if members[name] = json.RawMessage(value); value == "" {
		delete(members, name)
	}
	object, err := json.Marshal(members)
	check.OK(t, err)
	return object
}

func fullBody(t *testing.T) []byte {
	m, err := topic[everything]().Message(everything{
		audit: &audit{"ada"}, Time: time.Unix(1, 0), Bytes: []byte("x"), Raw: json.RawMessage(`[1]`), Any: "a", Number: "1.5", Ref: &uuid.Max,
		IP: net.IPv6loopback, Big: big.NewInt(7), Grades: []grade{1}, Pointer: &byPointer{}, Count: -3, Rate: 1e-9, On: new(true), Word: "w",
		ByNumber: map[int8]string{-1: "a"}, ByAddr: map[netip.Addr]bool{netip.IPv6Loopback(): true}, Tree: tree{"a": {"b": nil}},
		Deep: deep[order]{Next: &deep[order]{Lines: []map[string]*order{{"a": {}, "b": nil}}}},
	})
	check.OK(t, err)
	return m.Body
}

func TestASchemaAcceptsWhatItsTopicWrites(t *testing.T) {
	valid := validator(t, of[everything]())
	zero, err := topic[everything]().Message(everything{})
	check.OK(t, err)
	check.OK(t, valid(zero.Body))
	check.OK(t, valid(fullBody(t)))
}

func TestASchemaRefusesWhatItsTopicNeverWrites(t *testing.T) {
	valid, body := validator(t, of[everything]()), fullBody(t)
	for name, value := range map[string]string{
		"id": "1", "by": "1", "order": "{}", "Time": "1", "Wait": `"1s"`, "Bytes": "[1]", "Hash": "[1]", "Number": "true", "UUID": "null",
		"Ref": "[]", "IP": "[]", "Big": `"7"`, "Grades": `"AQ=="`, "Pointer": "{}", "Count": "3", "Rate": `"x"`, "On": "true", "Word": `"w"`,
		"Grade": "1", "ByNumber": `{"x":"a"}`, "ByAddr": `{"::1":1}`, "Tree": `{"a":{"b":1}}`, "Inline": `{"X":0.5}`, "-": `""`,
		"Deep": `{"lines":null,"next":{"lines":[{"a":{"id":"1"}}]}}`,
	} {
		if valid(edited(t, body, name, value)) == nil {
			t.Errorf("the schema accepts %s as %s", value, name)
		}
	}
}

func TestASchemaRequiresTheFieldsThatAStrictTopicDoes(t *testing.T) {
	valid, body := validator(t, of[everything]()), fullBody(t)
	var members map[string]json.RawMessage
	check.OK(t, json.Unmarshal(body, &members))
	check.OK(t, shape.Exact(reflect.TypeFor[everything](), body))
	var left []string
	for name := range members {
		without := edited(t, body, name, "")
		optional := valid(without) == nil
		check.Equal(t, "whether strict decoding does without "+name, shape.Exact(reflect.TypeFor[everything](), without) == nil, optional)
		if optional {
			left = append(left, name)
		}
	}
	slices.Sort(left)
	check.List(t, "the fields that may be left out", left, "Big", "On", "Pointer", "Ref", "by")
}

func TestTwoTypesOfOneNameHaveASchemaEach(t *testing.T) {
	type first = order
	type order struct{ N int }
	valid := validator(t, of[struct {
		A first
		B order
	}]())
	check.OK(t, valid([]byte(`{"A":{"id":"1","total":2},"B":{"N":3}}`)))
	check.Names(t, valid([]byte(`{"A":{"id":"1","total":2},"B":{"id":"1","total":2}}`)), `"N"`)
}
