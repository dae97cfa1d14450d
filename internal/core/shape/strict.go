package shape

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// Exact returns an error unless the JSON in body has just the members that a t has, at every depth and in the same
// letter case. It may lack optional ones. The body has been read as a t without error.
func Exact(t reflect.Type, body []byte) error {
	var tree any
	dec := json.NewDecoder(bytes.NewReader(body))
	dec.UseNumber()
	if err := dec.Decode(&tree); err != nil {
		return err
	}
	if m := compare(t, tree); m != nil {
		return m
	}
	return nil
}

// Mismatch is a field with what is wrong with it.
type Mismatch struct{ path, problem string }

func (m *Mismatch) Error() string {
	return fmt.Sprintf("the field %.200q %s", m.path, m.problem)
}

// under puts m inside a member or an element. A path is only made for a field that has failed.
func (m *Mismatch) under(step string) *Mismatch {
	if m.path != "" && m.path[0] != '[' {
		step += "."
	}
	m.path = step + m.path
	return m
}

func compare(t reflect.Type, tree any) *Mismatch {
	if p := reflect.PointerTo(t); p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return nil
	}
	members, _ := tree.(map[string]any)
	switch k := t.Kind(); {
	case tree == nil && (isScalar(k) || k == reflect.Struct || k == reflect.Array): // it would be read as its zero value
		return &Mismatch{problem: "is null"}
	case tree == nil:
	case k == reflect.Pointer:
		return compare(t.Elem(), tree)
	case k == reflect.Struct:
		return compareStruct(Fields(t), members)
	case k == reflect.Map:
		for _, key := range slices.Sorted(maps.Keys(members)) {
			if m := compare(t.Elem(), members[key]); m != nil {
				return m.under("[]") // a key is data, which may be private
			}
		}
	case k == reflect.Slice, k == reflect.Array:
		elements, _ := tree.([]any)
		if k == reflect.Array && len(elements) != t.Len() {
			return &Mismatch{problem: fmt.Sprintf("has %d elements, and not %d", len(elements), t.Len())}
		}
		for i, element := range elements {
			if m := compare(t.Elem(), element); m != nil {
				return m.under(fmt.Sprintf("[%d]", i))
			}
		}
	}
	return nil
}

func compareStruct(fields []Field, members map[string]any) *Mismatch {
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if !slices.ContainsFunc(fields, func(f Field) bool { return f.Name == name }) {
			return &Mismatch{name, "is unknown"}
		}
	}
	for _, f := range fields {
		switch member, present := members[f.Name]; {
		case f.Optional && member == nil:
		case !present:
			return &Mismatch{f.Name, "is missing"}
		default:
			if m := compare(f.Type, member); m != nil {
				return m.under(f.Name)
			}
		}
	}
	return nil
}
