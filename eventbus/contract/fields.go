package contract

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/core/outline"
)

// fieldDiff compares the committed payload of one schema version with today's. Old and new members run together and
// events are stored, so each side has to read what the other writes.
type fieldDiff struct {
	before, after *document

	strict           bool // a reader of the committed version refuses what it does not know
	byName, byNumber bool // what a field is known by, in the forms that are written

	seen              map[[2]*outline.Schema]bool // a type's change is reported once, wherever else it is used
	depth             int
	breaks, additions []string
	err               error // a flaw in the committed document
}

// location is the path to a value, such as "lines[].sku".
type location string

func (l location) field(name string) location {
	if l == "" {
		return location(name)
	}
	return l + "." + location(name)
}

func (l location) String() string {
	if l == "" {
		return "the body"
	}
	return fmt.Sprintf("the field %q", string(l))
}

func (d *fieldDiff) broke(format string, args ...any) {
	d.breaks = append(d.breaks, fmt.Sprintf(format, args...))
}

// resolve follows s to the schema that has its keywords.
func (d *fieldDiff) resolve(in *document, s *outline.Schema) (_ *outline.Schema, null bool) {
	if s == nil {
		return &outline.Schema{}, false
	}
	if null = len(s.AnyOf) > 0; null {
		s = cmp.Or(s.AnyOf[0], s)
	}
	if ref := s.Ref; ref != "" {
		if s = in.Components.Schemas[strings.TrimPrefix(ref, outline.RefPrefix)]; s == nil || s.Ref != "" {
			d.err = fmt.Errorf("the reference %.200q leads to no schema", ref)
			return &outline.Schema{}, false
		}
	}
	return s, null || slices.Contains(s.Type, "null")
}

// compare is told whether the value is an optional field, in which null is the same as no value.
func (d *fieldDiff) compare(at location, before, after *outline.Schema, optional bool) {
	if before == nil && after == nil {
		return
	}
	d.depth++
	defer func() { d.depth-- }()
	if d.depth > maxDepth {
		d.err = fmt.Errorf("a schema is nested more than %d deep", maxDepth)
	}
	before, wasNull := d.resolve(d.before, before)
	after, isNull := d.resolve(d.after, after)
	switch was, is := kind(before), kind(after); {
	case d.err != nil:
		return
	case was != is:
		d.broke("%v changed its type from %s to %s", at, was, is)
		return
	case optional || wasNull == isNull:
	case isNull:
		d.broke("%v can now be null", at)
	default:
		d.broke("%v can no longer be null", at)
	}
	if pair := [2]*outline.Schema{before, after}; !d.seen[pair] {
		d.seen[pair] = true
		d.compareFields(at, before, after)
		d.compareEnum(at, before.ProtoEnum, after.ProtoEnum)
		d.compare(at+"[]", before.Items, after.Items, false)
		d.compare(at+"[]", before.Values, after.Values, false)
		d.compare(at, before.GoFields, after.GoFields, optional)
	}
}

// kind names the type of a value, apart from what it contains. Two schemas of different kinds are never compatible.
func kind(s *outline.Schema) string {
	name := strings.Join(slices.DeleteFunc(slices.Sorted(slices.Values(s.Type)), func(t string) bool { return t == "null" }), " or ")
	switch {
	case s.ProtoType != "":
		return s.ProtoType
	case s.GoFields != nil:
		return cmp.Or(name, "a value") + " with its own encoding"
	case s.GoType != "":
		return strings.TrimSpace(name + " " + s.GoType)
	case s.Values != nil && s.Keys != nil:
		return "map with keys of " + kind(s.Keys)
	case s.Values != nil:
		return "map"
	case s.MaxItems != nil:
		return fmt.Sprintf("array of %d", *s.MaxItems)
	}
	if form := cmp.Or(s.Format, s.Encoding, s.Pattern); form != "" {
		return name + " (" + form + ")"
	}
	return cmp.Or(name, "any value")
}

func (d *fieldDiff) compareFields(at location, before, after *outline.Schema) {
	added := slices.DeleteFunc(slices.Sorted(maps.Keys(after.Properties)), func(name string) bool { return has(before.Properties, name) })
	for _, name := range slices.Sorted(maps.Keys(before.Properties)) {
		if has(after.Properties, name) {
			d.compareField(at.field(name), before, after, name, name)
			continue
		}
		i := slices.IndexFunc(added, func(other string) bool { return d.isRenamed(before, after, name, other) })
		switch {
		case i < 0:
			d.broke("%v was removed", at.field(name))
			continue
		case d.byName:
			d.broke("%v was renamed to %q, or removed", at.field(name), added[i])
		default:
			d.compareField(at.field(name), before, after, name, added[i])
		}
		added = slices.Delete(added, i, i+1)
	}
	kept := slices.DeleteFunc(slices.Sorted(maps.Keys(before.Properties)), func(name string) bool { return !has(after.Properties, name) })
	for _, name := range added {
		switch twin := slices.IndexFunc(kept, func(old string) bool { return strings.EqualFold(old, name) }); {
		case twin >= 0 && before.ProtoFields == nil: // encoding/json reads a name in any letter case
			d.broke("%v is new, and a reader of the old type takes it for %q", at.field(name), kept[twin])
		case slices.Contains(after.Required, name):
			d.broke("%v is new and required, and stored events lack it (a pointer, omitempty or omitzero would make it optional)", at.field(name))
		case d.strict:
			d.broke("%v is new, and a strict reader of the old type refuses it", at.field(name))
		default:
			d.additions = append(d.additions, at.field(name).String())
		}
	}
}

// isRenamed reports whether a field that is gone and one that is new look like the same one.
func (d *fieldDiff) isRenamed(before, after *outline.Schema, gone, added string) bool {
	if before.ProtoFields != nil {
		return before.ProtoFields[gone].Number == after.ProtoFields[added].Number
	}
	was, _ := d.resolve(d.before, before.Properties[gone])
	is, _ := d.resolve(d.after, after.Properties[added])
	return kind(was) == kind(is) && slices.Contains(before.Required, gone) == slices.Contains(after.Required, added)
}

func (d *fieldDiff) compareField(at location, before, after *outline.Schema, oldName, newName string) {
	wasRequired, isRequired := slices.Contains(before.Required, oldName), slices.Contains(after.Required, newName)
	switch was, is := before.ProtoFields[oldName], after.ProtoFields[newName]; {
	case d.byNumber && was.Number != is.Number:
		d.broke("%v changed its number from %d to %d", at, was.Number, is.Number)
	case d.byNumber && was.Group != is.Group:
		d.broke("%v changed its wire type between a group and a message", at)
	case was.Oneof != is.Oneof:
		d.broke("%v changed its oneof from %q to %q", at, was.Oneof, is.Oneof)
	case isRequired && !wasRequired:
		d.broke("%v is now required, and stored events may lack it", at)
	case wasRequired && !isRequired:
		d.broke("%v is now optional, and readers count on it", at)
	}
	d.compare(at, before.Properties[oldName], after.Properties[newName], !wasRequired || !isRequired)
}

func (d *fieldDiff) compareEnum(at location, before, after map[string]int32) {
	numbers := slices.Collect(maps.Values(after))
	for _, name := range slices.Sorted(maps.Keys(before)) {
		switch number, kept := after[name]; {
		case kept && number != before[name] && (d.byNumber || before[name] == 0): // JSON leaves out the value that is 0
			d.broke("the value %s of %v changed its number from %d to %d", name, at, before[name], number)
		case !kept && (d.byName || !slices.Contains(numbers, before[name])):
			d.broke("the value %s of %v was renamed or removed", name, at)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(after)) {
		switch {
		case has(before, name):
		case d.strict && d.byName:
			d.broke("the value %s of %v is new, and a strict reader of the old type refuses it", name, at)
		default:
			d.additions = append(d.additions, fmt.Sprintf("the value %s of %v", name, at))
		}
	}
}

func has[V any](m map[string]V, key string) bool { _, found := m[key]; return found }
