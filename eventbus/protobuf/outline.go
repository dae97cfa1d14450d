package protobuf

import (
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/holdfast/holdfast/internal/core/outline"
)

// Outline describes the message to package contract. One schema serves both forms: it is that of the JSON mapping,
// with the numbers and types of the binary form beside it.
func (c *codec[T]) Outline(d *outline.Definitions) (outline.Body, error) {
	if c.err != nil {
		return outline.Body{}, c.err
	}
	return outline.Body{ContentType: c.contentType, Protobuf: c.form, Schema: messageSchema(d, c.message.Descriptor())}, nil
}

func messageSchema(d *outline.Definitions, message protoreflect.MessageDescriptor) *outline.Schema {
	if s := wellKnown(message); s != nil {
		s.ProtoType = string(message.FullName())
		return s
	}
	return d.Define(message, string(message.FullName()), func() *outline.Schema {
		s := &outline.Schema{Type: outline.Types{"object"}, Properties: map[string]*outline.Schema{}, ProtoFields: map[string]outline.ProtoField{}}
		for i := range message.Fields().Len() {
			f := message.Fields().Get(i)
			wire := outline.ProtoField{Number: int32(f.Number()), Group: f.Kind() == protoreflect.GroupKind}
			if oneof := f.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
				wire.Oneof = string(oneof.Name())
			}
			s.Properties[f.JSONName()], s.ProtoFields[f.JSONName()] = fieldSchema(d, f), wire
			if f.Cardinality() == protoreflect.Required {
				s.Required = append(s.Required, f.JSONName())
			}
		}
		return s
	})
}

func fieldSchema(d *outline.Definitions, f protoreflect.FieldDescriptor) *outline.Schema {
	switch {
	case f.IsMap():
		keys := &outline.Schema{ProtoType: f.MapKey().Kind().String()}
		return &outline.Schema{Type: outline.Types{"object"}, Keys: keys, Values: valueSchema(d, f.MapValue())}
	case f.IsList():
		return &outline.Schema{Type: outline.Types{"array"}, Items: valueSchema(d, f)}
	}
	return valueSchema(d, f)
}

func valueSchema(d *outline.Definitions, f protoreflect.FieldDescriptor) *outline.Schema {
	if f.Message() != nil {
		return messageSchema(d, f.Message())
	}
	enum := f.Enum()
	if enum == nil {
		return scalarSchema(f.Kind())
	}
	return d.Define(enum, string(enum.FullName()), func() *outline.Schema {
		// A number that has no name is written as it is, so the keyword "enum" would be untrue.
		s := &outline.Schema{Type: outline.Types{"string", "integer"}, ProtoType: "enum", ProtoEnum: map[string]int32{}}
		if enum.FullName() == "google.protobuf.NullValue" {
			s.Type = outline.Types{"null"}
		}
		for i := range enum.Values().Len() {
			v := enum.Values().Get(i)
			s.ProtoEnum[string(v.Name())] = int32(v.Number())
		}
		return s
	})
}

func scalarSchema(kind protoreflect.Kind) *outline.Schema {
	s := &outline.Schema{Type: outline.Types{"string"}, ProtoType: kind.String()}
	switch kind {
	case protoreflect.StringKind:
	case protoreflect.BytesKind:
		s.Encoding = "base64"
	case protoreflect.BoolKind:
		s.Type = outline.Types{"boolean"}
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		s.Type, s.Pattern = outline.Types{"number", "string"}, `^(NaN|-?Infinity)$`
	case protoreflect.Int64Kind, protoreflect.Sint64Kind, protoreflect.Sfixed64Kind, protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		s.Pattern = outline.IntegerPattern
	default:
		s.Type = outline.Types{"integer"}
	}
	return s
}

// wellKnown returns the schema of a message that has a JSON form of its own, and nil for any other.
func wellKnown(message protoreflect.MessageDescriptor) *outline.Schema {
	if message.FullName().Parent() != "google.protobuf" {
		return nil
	}
	switch message.Name() {
	case "Timestamp":
		return &outline.Schema{Type: outline.Types{"string"}, Format: "date-time"}
	case "Duration", "FieldMask":
		return &outline.Schema{Type: outline.Types{"string"}}
	case "Any", "Struct":
		return &outline.Schema{Type: outline.Types{"object"}}
	case "ListValue":
		return &outline.Schema{Type: outline.Types{"array"}}
	case "Value":
		return &outline.Schema{}
	case "BoolValue", "BytesValue", "StringValue", "FloatValue", "DoubleValue", "Int32Value", "Int64Value", "UInt32Value", "UInt64Value":
		return scalarSchema(message.Fields().Get(0).Kind())
	}
	return nil
}
