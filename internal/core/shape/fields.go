// Package shape says what a Go type looks like as JSON, and what a value holds.
package shape

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Field is a member of the JSON object that a struct is written as.
type Field struct {
	Name string
	Type reflect.Type

	// Optional says that an event may leave it out: it is a pointer, is tagged omitempty or omitzero, or comes from an
	// embedded pointer.
	Optional bool

	// Quoted says that its number or boolean is written inside a string.
	Quoted bool
}

var known sync.Map // from reflect.Type to []Field; a program's types bound it

// Fields returns the members of the struct type t, in the order that encoding/json writes them. The caller must not
// change them.
func Fields(t reflect.Type) []Field {
	if fields, found := known.Load(t); found {
		return fields.([]Field)
	}
	var fields []Field
	all := candidates([]reflect.Type{t}, false)
	for i, c := range all {
		rivals := slices.Concat(all[:i], all[i+1:])
		if !slices.ContainsFunc(rivals, c.losesTo) {
			fields = append(fields, c.Field)
		}
	}
	known.Store(t, fields)
	return fields
}

// candidate is a field that another of its name may hide.
type candidate struct {
	Field
	depth  int
	tagged bool
}

// losesTo holds for both of two equal fields, since encoding/json then writes neither.
func (c candidate) losesTo(other candidate) bool {
	return other.Name == c.Name && (other.depth < c.depth || other.depth == c.depth && (other.tagged || !c.tagged))
}

// candidates returns the fields of the last struct of path, each of which embeds the next.
func candidates(path []reflect.Type, optional bool) (all []candidate) {
	for f := range path[len(path)-1].Fields() {
		tag := f.Tag.Get("json")
		name, rest, _ := strings.Cut(tag, ",")
		options, base := strings.Split(rest, ","), f.Type
		pointer := base.Kind() == reflect.Pointer
		if pointer {
			base = base.Elem()
		}
		embeds := f.Anonymous && base.Kind() == reflect.Struct
		switch {
		case tag == "-", !f.IsExported() && !embeds:
		case embeds && name == "":
			if !slices.Contains(path, base) {
				all = append(all, candidates(append(slices.Clip(path), base), optional || pointer)...)
			}
		default:
			all = append(all, candidate{depth: len(path), tagged: name != "", Field: Field{
				Name: cmp.Or(name, f.Name), Type: f.Type,
				Optional: optional || pointer || slices.Contains(options, "omitempty") || slices.Contains(options, "omitzero"),
				Quoted:   slices.Contains(options, "string") && isScalar(base.Kind()),
			}})
		}
	}
	return all
}

func isScalar(k reflect.Kind) bool {
	return k >= reflect.Bool && k <= reflect.Float64 || k == reflect.String
}
