// Package outline is the part of JSON Schema that describes the body of an event. Package contract writes and compares
// it, and package protobuf fills it in from descriptors, so neither imports the other.
package outline

import (
	"encoding/json"
	"strconv"
	"strings"
)

// Schema is a JSON Schema of draft 7. Its JSON is part of the contract file, which is a stored format.
type Schema struct {
	Ref   string    `json:"$ref,omitempty"`
	AnyOf []*Schema `json:"anyOf,omitempty"` // only ever a reference, and then null

	Type     Types  `json:"type,omitempty"` // with none, any value fits
	Format   string `json:"format,omitempty"`
	Pattern  string `json:"pattern,omitempty"`
	Encoding string `json:"contentEncoding,omitempty"`

	Properties map[string]*Schema `json:"properties,omitempty"`
	Required   []string           `json:"required,omitempty"`
	Keys       *Schema            `json:"propertyNames,omitempty"`
	Values     *Schema            `json:"additionalProperties,omitempty"`
	Items      *Schema            `json:"items,omitempty"`
	MinItems   *int               `json:"minItems,omitempty"`
	MaxItems   *int               `json:"maxItems,omitempty"`

	// GoType and GoFields stand in for the form of a type that encodes itself, which reflection cannot see.
	GoType   string  `json:"x-go-type,omitempty"`
	GoFields *Schema `json:"x-go-fields,omitempty"`

	ProtoType   string                `json:"x-protobuf-type,omitempty"`   // of a scalar or a well-known type
	ProtoFields map[string]ProtoField `json:"x-protobuf-fields,omitempty"` // by the name of the property
	ProtoEnum   map[string]int32      `json:"x-protobuf-enum,omitempty"`
}

// ProtoField is what the binary form knows of a property.
type ProtoField struct {
	Number int32  `json:"number"`
	Oneof  string `json:"oneof,omitempty"`
	Group  bool   `json:"group,omitempty"` // the message is delimited by tags, and has no length
}

// Types is the keyword "type", which is a name or a list of names.
type Types []string

// MarshalJSON writes a single name with no list around it.
func (t Types) MarshalJSON() ([]byte, error) {
	if len(t) == 1 {
		return json.Marshal(t[0])
	}
	return json.Marshal([]string(t))
}

// UnmarshalJSON reads both forms.
func (t *Types) UnmarshalJSON(text []byte) error {
	var one string
	if json.Unmarshal(text, &one) == nil {
		*t = Types{one}
		return nil
	}
	return json.Unmarshal(text, (*[]string)(t))
}

// RefPrefix is what a reference has before the name of a definition.
const RefPrefix = "#/components/schemas/"

// IntegerPattern matches an integer that is written as a string.
const IntegerPattern = `^-?[0-9]+$`

// Definitions holds the named schemas of one document. The zero value is ready.
type Definitions struct {
	Schemas map[string]*Schema

	names map[any]string
}

// Define returns a reference to the schema of a type. The key is the type's comparable identity, and build runs only
// the first time that it is seen, so a type may contain itself. A name that is taken gets a number.
func (d *Definitions) Define(key any, name string, build func() *Schema) *Schema {
	if d.names == nil {
		d.names, d.Schemas = map[any]string{}, map[string]*Schema{}
	}
	if d.names[key] == "" {
		name = Key(name, d.Schemas)
		d.names[key], d.Schemas[name] = name, nil
		d.Schemas[name] = build()
	}
	return &Schema{Ref: RefPrefix + d.names[key]}
}

// Key returns name as a key that AsyncAPI allows, and that is not yet in taken.
func Key[V any](name string, taken map[string]V) string {
	base := strings.Join(strings.FieldsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '-'
	}), "_")
	if base == "" {
		base = "_"
	}
	for n, key := 2, base; ; n, key = n+1, base+"_"+strconv.Itoa(n) {
		if _, found := taken[key]; !found {
			return key
		}
	}
}

// Body is what a codec says of the bodies that it writes.
type Body struct {
	ContentType string
	Schema      *Schema
	Protobuf    string // Binary, JSON or empty
}

// The forms of protobuf. A codec that writes one reads both.
const (
	Binary = "binary"
	JSON   = "json"
)

// Codec is a codec that can describe its bodies.
type Codec interface {
	Outline(d *Definitions) (Body, error)
}
