package contract_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/contract"
)

func ExampleContract_AsyncAPI() {
	type Order struct {
		ID    string `json:"id"`
		Total int    `json:"total"`
	}
	placed, paid := eventbus.NewTopic[Order]("order.placed"), eventbus.NewTopic[Order]("order.paid")

	billing := contract.New("billing", "1.0").Publishes(paid).Subscribes(eventbus.Subscription{}, placed.Route(nil))
	document, err := billing.AsyncAPI()
	if err != nil {
		log.Fatal(err)
	}

	var parts struct {
		Operations map[string]struct{ Summary string }
		Components struct{ Schemas map[string]any }
	}
	if err := json.Unmarshal(document, &parts); err != nil {
		log.Fatal(err)
	}
	schema, _ := json.Marshal(parts.Components.Schemas["Order"])
	fmt.Println(parts.Operations["send.order.paid"].Summary)
	fmt.Println(parts.Operations["receive.order.placed"].Summary)
	fmt.Println(string(schema))
	// Output:
	// Publishes order.paid.
	// Handles order.placed in the group billing@order.placed.
	// {"properties":{"id":{"type":"string"},"total":{"format":"int64","type":"integer"}},"required":["id","total"],"type":"object"}
}

func ExampleContract_Check() {
	t := printer{} // in a test, its *testing.T
	type Order struct {
		ID    string `json:"id"`
		Cents int    `json:"cents"` // this was "total" when the file was committed
	}
	paid := eventbus.NewTopic[Order]("order.paid")

	contract.New("billing", "1.0").Publishes(paid).Check(t, "testdata/billing.json")
	// Output:
	// contract: these changes break what testdata/billing.json records:
	// - topic order.paid, version 1: the field "total" was renamed to "cents", or removed. Undo that, or make it version 2, with an Upgrade from the type as it was.
	// If no reader and no stored event depends on that any more, run this test with HOLDFAST_CONTRACT=accept:order.paid
}

type printer struct{}

func (printer) Helper()                           {}
func (printer) Errorf(format string, args ...any) { fmt.Printf(format+"\n", args...) }
func (printer) Logf(format string, args ...any)   { fmt.Printf(format+"\n", args...) }
