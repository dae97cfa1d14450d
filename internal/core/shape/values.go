package shape

import (
	"encoding"
	"encoding/hex"
	"fmt"
	"reflect"
	"regexp"
)

const (
	maxParts = 4 << 20
	maxDepth = 1000
	maxBytes = 4 << 20 // of strings and byte slices together

	// Longer byte slices are not also looked for as numbers.
	maxSpelled = 4 << 10
)

// Values is what a value holds, as an error might print it. Field names are not among them.
type Values struct {
	Strings []string
	Others  []string // numbers, times and bytes
	Blobs   [][]byte // its byte slices, which are not copied
	Partial bool     // the value is too large or too deep to list

	parts, bytes int
	visited      map[reference]bool
}

type reference struct {
	to uintptr
	as reflect.Type
}

// ValuesOf lists what v holds. Like package fmt it reads unexported fields, and does not follow their pointers.
func ValuesOf(v any) *Values {
	all := &Values{visited: map[reference]bool{}}
	all.add(reflect.ValueOf(v), 0)
	all.Partial = all.Partial || all.bytes > maxBytes
	return all
}

func (all *Values) add(v reflect.Value, depth int) {
	if all.parts++; all.parts > maxParts || depth > maxDepth {
		all.Partial = true
	}
	if all.Partial || !v.IsValid() || v.IsZero() {
		return
	}
	switch k := v.Kind(); {
	case k == reflect.String:
		all.Strings, all.bytes = append(all.Strings, v.String()), all.bytes+v.Len()
	case k == reflect.Bool:
	case isScalar(k):
		all.Others = append(all.Others, fmt.Sprint(v))
		if v.CanFloat() {
			all.Others = append(all.Others, fmt.Sprintf("%f %.2[1]f", v.Float()))
		}
	case k == reflect.Interface:
		all.add(v.Elem(), depth+1)
	case all.addText(v):
	case k == reflect.Pointer:
		if r := (reference{v.Pointer(), v.Type()}); v.CanInterface() && !all.visited[r] {
			all.visited[r] = true
			all.add(v.Elem(), depth+1)
		}
	case k == reflect.Struct:
		for _, field := range v.Fields() {
			all.add(field, depth+1)
		}
	case k == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		if all.Blobs, all.bytes = append(all.Blobs, v.Bytes()), all.bytes+v.Len(); all.bytes <= maxBytes {
			start := v.Bytes()[:min(v.Len(), maxSpelled)]
			all.Others = append(all.Others, string(v.Bytes()), hex.EncodeToString(start), fmt.Sprintf("%d", start))
		}
	case k == reflect.Slice, k == reflect.Array:
		for i := range v.Len() {
			all.add(v.Index(i), depth+1)
		}
	case k == reflect.Map:
		for key, element := range v.Seq2() {
			all.add(key, depth+1)
			all.add(element, depth+1)
		}
	}
}

// addText lists v if it is one piece of text, as a time, a UUID or an address is.
func (all *Values) addText(v reflect.Value) bool {
	if !v.CanInterface() {
		return false
	}
	marshaler, ok := reflect.TypeAssert[encoding.TextMarshaler](v)
	if ok {
		text, _ := marshaler.MarshalText() // fmt's form is there in any case
		all.Others = append(all.Others, string(text), fmt.Sprint(v))
	}
	return ok
}

// The group is a string in protobuf's text format, and the other branch a field's name.
var stringOrName = regexp.MustCompile(`("(?:\\.|[^"\\])*")|\w+:`)

// Printed returns the values that only printing v shows. A protobuf message has such: the names of enum values, and what
// is in an Any, in unknown fields, or behind unexported pointers.
func Printed(v any) []string {
	message, prints := v.(fmt.Stringer)
	if !prints || !reflect.ValueOf(v).MethodByName("ProtoReflect").IsValid() {
		return nil
	}
	return []string{stringOrName.ReplaceAllString(message.String(), "$1 ")}
}
