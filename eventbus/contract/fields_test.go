package contract_test

import (
	"encoding/json"
	"net/netip"
	"testing"
	"time"

	"github.com/google/uuid"
)

type (
	order struct {
		ID    string `json:"id"`
		Total int    `json:"total"`
	}
	removed struct {
		ID string `json:"id"`
	}
	renamed struct {
		ID    string `json:"id"`
		Cents int    `json:"cents"`
	}
	retyped struct {
		ID    string `json:"id"`
		Total string `json:"total"`
	}
	required struct {
		order
		Note string `json:"note"`
	}
	optional struct {
		order
		Note string `json:"note,omitempty"`
	}
	reordered struct {
		Sum  int64  `json:"total"`
		Name string `json:"id"`
	}

	// deep holds a T under a field, a list, a map, a pointer and a cycle.
	deep[T any] struct {
		Lines []map[string]*T `json:"lines"`
		Next  *deep[T]        `json:"next"`
	}
	field[T any] struct {
		V T `json:"v"`
	}
	omitted[T any] struct {
		V T `json:"v,omitzero"`
	}
	inString struct {
		V string `json:"v,string"`
	}

	// own and ownToo encode themselves.
	own[T any]    struct{ V T }
	ownToo[T any] struct{ V T }
)

func (o own[T]) MarshalJSON() ([]byte, error)     { return json.Marshal([]T{o.V}) }
func (o ownToo[T]) MarshalJSON() ([]byte, error)  { return own[T](o).MarshalJSON() }
func (o *own[T]) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &[]*T{&o.V}) }

func TestAFieldsBreakingChangeIsNamedAtAnyDepth(t *testing.T) {
	testChanges(t, []change{
		{"Removed", of[order](), of[removed](), `topic order.placed, version 1: the field "total" was removed. Undo that, or make it version 2`},
		{"Renamed", of[order](), of[renamed](), `"total" was renamed to "cents"`},
		{"Retyped", of[order](), of[retyped](), `"total" changed its type from integer (int64) to string`},
		{"NewAndRequired", of[order](), of[required](), `"note" is new and required`},
		{"NowRequired", of[optional](), of[required](), `"note" is now required`},
		{"NowOptional", of[required](), of[optional](), `"note" is now optional`},
		{"OptionalRemoved", of[optional](), of[order](), `"note" was removed`},
		{"DeepRemoved", of[deep[order]](), of[deep[removed]](), `"lines[][].total" was removed`},
		{"DeepRenamed", of[deep[order]](), of[deep[renamed]](), `"lines[][].total" was renamed to "cents"`},
		{"DeepRetyped", of[deep[order]](), of[deep[retyped]](), `"lines[][].total" changed its type`},
		{"DeepRequired", of[deep[order]](), of[deep[required]](), `"lines[][].note" is new and required`},
		{"Body", of[order](), of[[]order](), "the body changed its type from object to array"},
	})
}

func TestAChangeOfTypeIsFoundWhereJSONsOwnTypeStays(t *testing.T) {
	testChanges(t, []change{
		{"Wider", of[field[int32]](), of[field[int64]](), "from integer (int32) to integer (int64)"},
		{"Unsigned", of[field[int]](), of[field[uint]](), "to integer (uint64)"},
		{"Fraction", of[field[int]](), of[field[float64]](), "to number (double)"},
		{"Time", of[field[string]](), of[field[time.Time]](), "to string (date-time)"},
		{"UUID", of[field[string]](), of[field[uuid.UUID]](), "to string (uuid)"},
		{"Bytes", of[field[string]](), of[field[[]byte]](), "to string (base64)"},
		{"Text", of[field[netip.Addr]](), of[field[netip.Prefix]](), "from string Addr to string Prefix"},
		{"Quoted", of[field[string]](), of[inString](), `"v" changed its type`},
		{"Map", of[field[map[string]int]](), of[field[order]](), "from map to object"},
		{"Keys", of[field[map[string]int]](), of[field[map[int]int]](), "to map with keys of string (int64)"},
		{"Length", of[field[[2]int]](), of[field[[3]int]](), "from array of 2 to array of 3"},
		{"Any", of[field[json.RawMessage]](), of[field[order]](), "from any value to object"},
		{"Null", of[[]order](), of[[]*order](), `"[]" can now be null`},
		{"NoNull", of[*order](), of[order](), "the body can no longer be null"},
		{"NowEncodesItself", of[struct{ V int }](), of[own[int]](), "to a value with its own encoding"},
		{"InsideAMarshaler", of[field[own[order]]](), of[field[own[removed]]](), `"v.V.total" was removed`},
	})
}

func TestACompatibleChangeOfFieldsPasses(t *testing.T) {
	type pointer struct {
		order
		Paid *time.Time
	}
	testChanges(t, []change{
		{"Omitempty", of[order](), of[optional](), ""},
		{"Pointer", of[order](), of[pointer](), ""},
		{"Deep", of[deep[order]](), of[deep[optional]](), ""},
		{"GoNamesAndOrder", of[order](), of[reordered](), ""},
		{"GoNameOfAMarshaler", of[own[int]](), of[ownToo[int]](), ""},
		{"PointerToOmitzero", of[field[*order]](), of[omitted[order]](), ""},
	})
}

// list and index encode themselves, as a type does that writes nil as empty.
type (
	list[T any]  []T
	index[T any] map[string]T
)

func (l list[T]) MarshalJSON() ([]byte, error) { return json.Marshal(append([]T{}, l...)) }
func (index[T]) MarshalJSON() ([]byte, error)  { return []byte("{}"), nil }

func TestTheElementsOfACollectionThatEncodesItselfAreCompared(t *testing.T) {
	type order struct{ ID, Total string }
	lists, indexes := of[list[order]](), of[index[*order]]()
	{
		type order struct{ ID string }
		testChanges(t, []change{
			{"Slice", lists, of[list[order]](), `"[].Total" was removed`},
			{"Map", indexes, of[index[*order]](), `"[].Total" was removed`},
		})
	}
}

func TestANewFieldMustDifferFromAnOldOneInMoreThanCase(t *testing.T) {
	type twin struct {
		order
		Legacy string `json:"ID,omitempty"`
	}
	testChanges(t, []change{{"Twin", of[order](), of[twin](), `"ID" is new, and a reader of the old type takes it for "id"`}})
}
