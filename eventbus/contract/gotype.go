package contract

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/outline"
	"github.com/holdfast/holdfast/internal/core/shape"
)

// maxDepth bounds the nesting of a type, and of a committed schema.
const maxDepth = 1000

var jsonMarshaler, textMarshaler = reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler]()

// walker makes the schema of what encoding/json writes for a type. google/jsonschema-go cannot: it refuses recursive types
// and integer keys, and misdescribes []byte, most marshalers, the option "string" and named embedded structs.
type walker struct {
	definitions *outline.Definitions
	fields      []string // that lead to the type at hand
	depth       int
	hidden      bool // something other than encoding/json writes the value, so no type is out of place
	err         error
}

// schema is told whether the value is sure to be addressable. Only then does encoding/json call a method of its pointer.
func (w *walker) schema(t reflect.Type, addressable bool) *outline.Schema {
	w.depth++
	defer func() { w.depth-- }()
	if w.depth > maxDepth {
		w.err = cmp.Or(w.err, fmt.Errorf("the type %v is nested more than %d deep", t, maxDepth))
	}
	switch k := t.Kind(); {
	case w.err != nil, k == reflect.Interface, t == reflect.TypeFor[json.RawMessage]():
		return &outline.Schema{}
	case k == reflect.Pointer:
		return nullable(w.schema(t.Elem(), true))
	case t == reflect.TypeFor[json.Number]():
		return typed("number", "")
	case encodesItself(t):
		return w.marshaler(t, addressable)
	case t.Name() != "" && (k == reflect.Struct || k == reflect.Map || k == reflect.Slice || k == reflect.Array):
		return w.definitions.Define(t, typeName(t), func() *outline.Schema { return w.byKind(t) })
	}
	return w.byKind(t)
}

func (w *walker) byKind(t reflect.Type) *outline.Schema {
	switch k := t.Kind(); {
	case k == reflect.Bool:
		return typed("boolean", "")
	case k == reflect.String:
		return typed("string", "")
	case isInteger(k):
		return typed("integer", integerFormat(k))
	case k == reflect.Float32:
		return typed("number", "float")
	case k == reflect.Float64:
		return typed("number", "double")
	case k == reflect.Struct:
		return w.object(t)
	case k == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && !encodesItself(t.Elem()):
		return &outline.Schema{Type: outline.Types{"string", "null"}, Encoding: "base64"}
	case k == reflect.Slice:
		return &outline.Schema{Type: outline.Types{"array", "null"}, Items: w.schema(t.Elem(), true)}
	case k == reflect.Array:
		return &outline.Schema{Type: outline.Types{"array"}, Items: w.schema(t.Elem(), false), MinItems: new(t.Len()), MaxItems: new(t.Len())}
	case k == reflect.Map:
		s := &outline.Schema{Type: outline.Types{"object", "null"}, Values: w.schema(t.Elem(), false)}
		switch key := t.Key(); {
		case key.Kind() == reflect.String:
		case key.Implements(textMarshaler):
			s.Keys = &outline.Schema{GoType: typeName(key)}
		case isInteger(key.Kind()):
			s.Keys = quoted(w.byKind(key))
		default:
			return w.unsupported(t)
		}
		return s
	}
	return w.unsupported(t)
}

func (w *walker) unsupported(t reflect.Type) *outline.Schema {
	switch {
	case w.hidden || w.err != nil:
	case len(w.fields) == 0:
		w.err = fmt.Errorf("encoding/json cannot write a %v; give the topic a codec", t)
	default:
		w.err = fmt.Errorf(`the field %q holds a %v, which encoding/json cannot write; tag it json:"-"`, strings.Join(w.fields, "."), t)
	}
	return &outline.Schema{GoType: typeName(t)}
}

func (w *walker) object(t reflect.Type) *outline.Schema {
	s := &outline.Schema{Type: outline.Types{"object"}, Properties: map[string]*outline.Schema{}}
	for _, f := range shape.Fields(t) {
		w.fields = append(w.fields, f.Name)
		property := w.schema(f.Type, false)
		w.fields = w.fields[:len(w.fields)-1]
		base := f.Type
		if base.Kind() == reflect.Pointer {
			base = base.Elem()
		}
		if f.Quoted && !encodesItself(base) && w.err == nil {
			property = quoted(property)
		}
		if s.Properties[f.Name] = property; !f.Optional {
			s.Required = append(s.Required, f.Name)
		}
	}
	slices.Sort(s.Required)
	return s
}

// marshaler returns the schema of a type that encodes itself. It allows any value unless the form is certain.
func (w *walker) marshaler(t reflect.Type, addressable bool) *outline.Schema {
	methods := t
	if addressable {
		methods = reflect.PointerTo(t)
	}
	s := &outline.Schema{GoType: typeName(t)}
	switch {
	case t == reflect.TypeFor[time.Time]():
		return typed("string", "date-time")
	case t == reflect.TypeFor[big.Int]() && addressable:
		return typed("integer", "")
	case methods.Implements(textMarshaler) && !reflect.PointerTo(t).Implements(jsonMarshaler):
		if s.Type = (outline.Types{"string"}); t.Name() == "UUID" && t.Kind() == reflect.Array && t.Size() == 16 {
			return typed("string", "uuid")
		}
	}
	if !hasParts(t) {
		return s
	}
	// Most such types write their parts much as encoding/json would, so a change to those is worth catching.
	s.GoFields = w.definitions.Define(t, typeName(t)+".fields", func() *outline.Schema {
		defer func(hidden bool) { w.hidden = hidden }(w.hidden)
		w.hidden = true
		return w.byKind(t)
	})
	return s
}

// hasParts reports whether t has exported fields, or elements other than bytes.
func hasParts(t reflect.Type) bool {
	if k := t.Kind(); k == reflect.Slice || k == reflect.Array || k == reflect.Map {
		return k == reflect.Map || t.Elem().Kind() != reflect.Uint8
	}
	return t.Kind() == reflect.Struct && len(shape.Fields(t)) > 0
}

func encodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(jsonMarshaler) || p.Implements(textMarshaler)
}

func isInteger(k reflect.Kind) bool { return k >= reflect.Int && k <= reflect.Uintptr }

// integerFormat gives int and uint their widest size, so that the document is the same on every machine.
func integerFormat(k reflect.Kind) string {
	switch k {
	case reflect.Int:
		return "int64"
	case reflect.Uint, reflect.Uintptr:
		return "uint64"
	}
	return k.String()
}

func typed(name, format string) *outline.Schema {
	return &outline.Schema{Type: outline.Types{name}, Format: format}
}

func nullable(s *outline.Schema) *outline.Schema {
	switch {
	case s.Ref != "":
		return &outline.Schema{AnyOf: []*outline.Schema{s, typed("null", "")}}
	case len(s.Type) > 0 && !slices.Contains(s.Type, "null"):
		s.Type = append(s.Type, "null")
	}
	return s
}

// quoted turns the schema of a scalar into that of a string with the scalar's JSON in it.
func quoted(s *outline.Schema) *outline.Schema {
	switch s.Type[0] {
	case "integer":
		s.Pattern = outline.IntegerPattern
	case "number":
		s.Pattern = `^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$`
	case "boolean":
		s.Pattern = `^(true|false)$`
	default:
		s.Pattern = `^".*"$`
	}
	s.Type[0] = "string"
	return s
}

// qualifier matches a package's path, and the number of a type that is declared in a function. The path of package main
// differs between a program and its test.
var qualifier = regexp.MustCompile(`[^\[\]*,(){} ]+\.|·\d+`)

func typeName(t reflect.Type) string { return qualifier.ReplaceAllString(t.String(), "") }
