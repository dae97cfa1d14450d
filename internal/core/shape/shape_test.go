package shape_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/core/shape"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

type (
	audit struct{ By, Hidden, Both, Won string }
	Extra struct {
		*Extra
		Note string
		Both string
		Win  string `json:"Won"`
	}
	line struct {
		SKU string `json:"sku"`
		N   int    `json:"n,string"`
	}
	order struct {
		audit
		*Extra
		Hidden  int
		ID      string           `json:"id"`
		Lines   []line           `json:"lines"`
		ByName  map[string]*line `json:"by_name,omitempty"`
		At      time.Time        `json:"at,omitzero"`
		Parent  *order           `json:"parent"`
		Pair    [2]int           `json:"pair,omitzero"`
		Raw     json.RawMessage  `json:"raw,omitempty"`
		Free    any              `json:"free,omitempty"`
		Blob    []byte           `json:"blob,omitempty"`
		Skipped string           `json:"-"`
		private string
	}
)

func TestFieldsAreThoseThatEncodingJSONWrites(t *testing.T) {
	full := order{
		Extra: &Extra{}, ByName: map[string]*line{"": nil}, At: time.Now(), Pair: [2]int{1}, Raw: []byte("1"), Free: 1, Blob: []byte{1},
	}
	body, err := json.Marshal(full)
	check.OK(t, err)
	var written, names, required []string
	dec := json.NewDecoder(bytes.NewReader(body))
	for _, err = dec.Token(); err == nil && dec.More(); err = dec.Decode(new(json.RawMessage)) {
		name, _ := dec.Token()
		written = append(written, name.(string))
	}
	for _, f := range shape.Fields(reflect.TypeFor[order]()) {
		if names = append(names, f.Name); !f.Optional {
			required = append(required, f.Name)
		}
	}
	check.List(t, "the fields", names, written...)
	check.List(t, "the required ones", required, "By", "Hidden", "id", "lines")
}

func TestExactNamesTheFieldThatDoesNotFit(t *testing.T) {
	const least = `"By":"","Hidden":0,"id":"","lines":null`
	for more, want := range map[string]string{
		``: "<nil>",
		`,"parent":null,"at":"2027-01-01T00:00:00Z","raw":{"a":1},"free":{"a":null},"blob":"AA==","pair":null`: "<nil>",
		`,"x":1`:                       `"x" is unknown`,
		`,"ID":"a"`:                    `"ID" is unknown`,
		`,"Skipped":"a"`:               `"Skipped" is unknown`,
		`,"id":null`:                   `"id" is null`,
		`,"pair":[1,2,3]`:              `"pair" has 3 elements, and not 2`,
		`,"parent":{}`:                 `"parent.By" is missing`,
		`,"lines":[null]`:              `"lines[0]" is null`,
		`,"by_name":{"Ada":{"n":"1"}}`: `"by_name[].sku" is missing`,
		`,"lines":[{"sku":"","n":"1"},{"sku":"","m":1}]`: `"lines[1].m" is unknown`,
	} {
		check.Contains(t, fmt.Sprint(shape.Exact(reflect.TypeFor[order](), []byte("{"+least+more+"}"))), want)
	}
}

func TestValuesAreWhatAnErrorCouldPrint(t *testing.T) {
	o := &order{private: "own", Hidden: 42, ByName: map[string]*line{"key": {SKU: "sku"}}, Free: netip.MustParseAddr("192.0.2.1"), Blob: []byte("ab")}
	o.Parent = o
	got := shape.ValuesOf(o)
	check.List(t, "the strings", slices.Sorted(slices.Values(got.Strings)), "key", "own", "sku")
	check.List(t, "the others", slices.Compact(got.Others), "42", "192.0.2.1", "ab", "6162", "[97 98]")
	check.Equal(t, "whether they are partial", got.Partial, false)

	endless := map[string]any{}
	endless["again"] = endless
	check.Equal(t, "whether those of an endless value are", shape.ValuesOf(endless).Partial, true)
}
