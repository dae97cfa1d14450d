package contract_test

import (
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/contract"
	"github.com/holdfast/holdfast/eventbus/protobuf"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

// sample has one of each thing that a document can hold. The module e2e gives it to AsyncAPI's own parser.
const sample = "testdata/v1/asyncapi.json"

func sampleContract(t *testing.T) contract.Contract {
	v2 := next[renamed](topic[order]()).Strict()
	compile(t, asBinary)
	v3 := next[generated](v2).WithMessageCodec(asBinary()).WithKey(func(generated) string { return "" })
	private := eventbus.NewTopic[everything]("user.created").RequireEncryption().WithValidation(func(everything) error { return nil })
	price := eventbus.NewFunction(eventbus.NewTopic[[]order]("cart.price"), eventbus.NewTopic[*field[int]]("cart.priced"))
	stock := eventbus.NewFunction(eventbus.NewTopic[string]("stock.count"), eventbus.NewTopic[int]("stock.counted"))
	odd := eventbus.NewTopic[removed]("café/{menu}?").WithCodec(custom[removed]{contentType: "application/cbor"})
	return shop.Publishes(v3, private, stock, odd).
		Subscribes(eventbus.Subscription{Group: "mail", Ordered: true}, v3.Route(nil), eventbus.NewTopic[removed]("*.user.*.#").Route(nil)).
		Subscribes(eventbus.Subscription{}, price.Route(nil, nil)).
		Subscribes(eventbus.Subscription{Topics: []string{"#"}, Ephemeral: true})
}

func TestADocumentIsReadAndWrittenAsInVersion1(t *testing.T) {
	text, err := sampleContract(t).AsyncAPI()
	check.OK(t, err)
	check.Equal(t, "the document", string(text), read(t, sample))
	check.Equal(t, "the check against the sample", run(t, sampleContract(t), sample, "exact"), result{})
}

func TestTheOrderOfDeclarationsMakesNoDifference(t *testing.T) {
	a := eventbus.NewTopic[order]("a")
	type order struct{ N int }
	b := eventbus.NewTopic[order]("b")
	one, err := shop.Publishes(a, b).AsyncAPI()
	check.OK(t, err)
	other, err := shop.Publishes(b, a, b).AsyncAPI()
	check.OK(t, err)
	check.Equal(t, "the document", string(other), string(one))
}

func TestAContractIsNotChangedByThoseMadeFromIt(t *testing.T) {
	named := func(name string) contract.Declaration { return eventbus.NewTopic[int](name) }
	base := shop.Publishes(named("a"), named("b"), named("c"))
	first := base.Publishes(named("first"))
	base.Publishes(named("second"))
	text, err := first.AsyncAPI()
	check.OK(t, err)
	check.Contains(t, string(text), "send.first")
}

func TestAMistakeInAContractIsNamed(t *testing.T) {
	type endless *endless
	route := topic[order]().Route(nil)
	for cause, c := range map[string]contract.Contract{
		"make it with New":                  {},
		"AsyncAPI needs both":               contract.New("shop", ""),
		"given to Publishes is nil":         shop.Publishes(nil),
		"has an empty word":                 shop.Publishes(eventbus.NewTopic[int]("a..b")),
		`topic "a.*": it is a pattern`:      shop.Publishes(eventbus.NewTopic[int]("a.*")),
		"the schema version is 0":           shop.Publishes(topic[int]().WithSchemaVersion(0)),
		"neither Topics nor routes":         shop.Subscribes(eventbus.Subscription{Group: "mail"}),
		"both Topics and routes":            shop.Subscribes(eventbus.Subscription{Topics: []string{"a"}}, route),
		"it needs a Group":                  shop.Subscribes(eventbus.Subscription{Topics: []string{"a", "b"}}),
		"ephemeral subscription has no":     shop.Subscribes(eventbus.Subscription{Group: "mail", Ephemeral: true}, route),
		`the field "v.v" holds a chan int`:  of[field[field[chan int]]](),
		"cannot write a map[float64]string": of[map[float64]string](),
		"nested more than 1000 deep":        of[endless](),
		"does not say which message":        with(topic[proto.Message]().WithMessageCodec(protobuf.Binary[proto.Message]())),
	} {
		_, err := c.AsyncAPI()
		check.Names(t, err, cause)
		check.Contains(t, run(t, c, sample, "").failure, cause)
	}
	_, err := with(topic[field[complex64]]().WithCodec(custom[field[complex64]]{})).AsyncAPI()
	check.OK(t, err) // only encoding/json is known to refuse such a field
}

func TestAContractLinksNeitherProtobufNorPackageTesting(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	check.OK(t, err)
	check.Contains(t, string(out), "holdfast/eventbus\n")
	for pkg := range strings.Lines(string(out)) {
		if strings.Contains(pkg, "protobuf") || strings.Contains(pkg, "jsonschema") || pkg == "testing\n" {
			t.Errorf("it links %s", pkg)
		}
	}
}
