package protobuf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/holdfast/holdfast/internal/core/foreign"
)

func readJSON(body []byte, v proto.Message, strict bool) error {
	body, err := foreign.Text(body)
	switch {
	case err != nil:
		return err
	case len(body) == 0:
		return errors.New("the body is empty; an empty message is {} in JSON")
	case nestsTooDeep(body):
		return errNestedAny
	}
	if err = protojson.Unmarshal(body, v); err == nil || strict {
		return err
	}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, v); err != nil {
		return err
	}
	var tree any
	_ = json.Unmarshal(body, &tree) // it skips only numbers beyond a float64, and no number matters here
	return findMisspelt(tree, v.ProtoReflect().Descriptor())
}

// nestsTooDeep reports whether more than maxNestedAny objects with an "@type" are inside each other.
func nestsTooDeep(body []byte) bool {
	if bytes.Count(body, []byte("@type"))+bytes.Count(body, []byte(`\u00`)) <= maxNestedAny { // an escape may spell the name
		return false
	}
	type object struct{ own, inner int } // an "@type" may come after the members that it describes
	var path []object
	tokens := json.NewDecoder(bytes.NewReader(body))
	tokens.UseNumber()
	for {
		token, err := tokens.Token()
		last := len(path) - 1
		switch {
		case err != nil: // it is the end, or protojson will name the fault
			return false
		case token == json.Delim('{'):
			path = append(path, object{})
		case token == "@type" && last >= 0:
			path[last].own = 1
		case token == json.Delim('}'):
			depth := path[last].own + path[last].inner
			if depth > maxNestedAny {
				return true
			}
			if path = path[:last]; last > 0 {
				path[last-1].inner = max(path[last-1].inner, depth)
			}
		}
	}
}

// findMisspelt reports a member that was dropped as unknown, although it is surely meant for a field. encoding/json
// writes such members: it spells an untagged field, and a oneof, as Go does.
func findMisspelt(value any, message protoreflect.MessageDescriptor) error {
	object, _ := value.(map[string]any)
	if message == nil || wellKnown(message) != nil {
		return nil
	}
	for _, member := range slices.Sorted(maps.Keys(object)) {
		f := fieldOf(member, message)
		if f == nil {
			if meant := lookalike(member, message); meant != "" && object[member] != nil {
				return fmt.Errorf("the member %.80q is not how protobuf spells %s, and its value would be lost; "+
					"read events that encoding/json wrote as an older schema version", member, meant)
			}
			continue
		}
		inner, values := f, []any{object[member]}
		switch nested := object[member].(type) {
		case []any:
			values = nested
		case map[string]any:
			if f.IsMap() {
				inner, values = f.MapValue(), slices.Collect(maps.Values(nested))
			}
		}
		for _, v := range values {
			if name, _ := v.(string); isMisspelt(name, inner.Enum()) {
				return fmt.Errorf("a value of %s is in another letter case than its enum has it, and would be lost", f.FullName())
			}
			if err := findMisspelt(v, inner.Message()); err != nil {
				return err
			}
		}
	}
	return nil
}

// fieldOf returns the field that a member is read into, or nil.
func fieldOf(member string, message protoreflect.MessageDescriptor) protoreflect.FieldDescriptor {
	if f := message.Fields().ByJSONName(member); f != nil {
		return f
	}
	return message.Fields().ByTextName(member)
}

// isMisspelt reports whether an enum, which may be nil, has name only in another letter case.
func isMisspelt(name string, enum protoreflect.EnumDescriptor) bool {
	if enum == nil || enum.Values().ByName(protoreflect.Name(name)) != nil {
		return false
	}
	for i := range enum.Values().Len() {
		if strings.EqualFold(name, string(enum.Values().Get(i).Name())) {
			return true
		}
	}
	return false
}

// nothingFits reports whether body has members, and v, which was read from it, has a field for none of them.
func nothingFits(body []byte, v proto.Message) bool {
	message := v.ProtoReflect().Descriptor()
	if proto.Size(v) > 0 || message.Fields().Len() == 0 || wellKnown(message) != nil {
		return false
	}
	var members map[string]json.RawMessage
	body, _ = foreign.Text(body) // it has been read once, so neither step fails
	_ = json.Unmarshal(body, &members)
	for member := range members {
		if fieldOf(member, message) != nil {
			return false
		}
	}
	return len(members) > 0
}

// lookalike returns the field or oneof whose name differs from member only in case and underscores, or "".
func lookalike(member string, message protoreflect.MessageDescriptor) protoreflect.FullName {
	member = strings.ReplaceAll(member, "_", "")
	resembles := func(d protoreflect.Descriptor) bool {
		return strings.EqualFold(member, strings.ReplaceAll(string(d.Name()), "_", ""))
	}
	for i := range message.Fields().Len() {
		f := message.Fields().Get(i)
		if resembles(f) {
			return f.FullName()
		}
		if oneof := f.ContainingOneof(); oneof != nil && resembles(oneof) {
			return oneof.FullName()
		}
	}
	return ""
}
