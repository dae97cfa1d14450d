package protobuf

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxNestedAny bounds the work of reading JSON and of a strict read. Both go over each Any again at every level above it.
const maxNestedAny = 16

var errNestedAny = fmt.Errorf("values of google.protobuf.Any are nested more than %d deep", maxNestedAny)

func readBinary(body []byte, v proto.Message, strict bool) error {
	if err := proto.Unmarshal(body, v); err != nil {
		return err
	}
	if err := checkWireTypes(v.ProtoReflect()); err != nil || !strict {
		return err
	}
	return refuseUnknown(v.ProtoReflect())
}

// checkWireTypes finds a field of m that came with the wrong wire type. Protobuf sets that aside as unknown, and
// leaves the field empty. It is the usual sign of another message, or of a changed one.
func checkWireTypes(m protoreflect.Message) error {
	for rest := m.GetUnknown(); len(rest) > 0; {
		number, wire, n := protowire.ConsumeField(rest)
		if n < 0 {
			return protowire.ParseError(n)
		}
		if f := m.Descriptor().Fields().ByNumber(number); f != nil {
			return fmt.Errorf("field %d has wire type %d, which does not fit %q of type %v; the body may be another message", number, wire, f.Name(), f.Kind())
		}
		rest = rest[n:]
	}
	return nil
}

func refuseUnknown(m protoreflect.Message) error {
	depth := 0
	return protorange.Options{Stable: true}.Range(m, func(p protopath.Values) error {
		switch last := p.Index(-1); last.Step.Kind() {
		case protopath.UnknownAccessStep:
			number, _, _ := protowire.ConsumeTag(last.Value.Bytes())
			return fmt.Errorf("unknown field %d in %s", number, p.Index(-2).Value.Message().Descriptor().FullName())
		case protopath.AnyExpandStep:
			if depth++; depth > maxNestedAny {
				return errNestedAny
			}
		}
		return nil
	}, func(p protopath.Values) error {
		if p.Index(-1).Step.Kind() == protopath.AnyExpandStep {
			depth--
		}
		return nil
	})
}
