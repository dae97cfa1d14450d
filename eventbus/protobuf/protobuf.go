// Package protobuf lets a topic carry Protocol Buffers messages. Give [Binary] or [JSON] to the topic's
// WithMessageCodec.
//
// Each codec writes its own form and reads both, by the event's content type. So a topic moves from one form
// to the other with no new schema version, and old and new members can run together.
package protobuf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/outline"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/middleware/redact"
)

// Binary returns the codec that writes the binary form, with the content type "application/protobuf; proto=NAME".
// T is a pointer to a generated message.
func Binary[T proto.Message]() eventbus.MessageCodec[T] { return newCodec[T](outline.Binary) }

// JSON returns the codec that writes protobuf's JSON mapping, with the content type "application/json".
// T is a pointer to a generated message.
func JSON[T proto.Message]() eventbus.MessageCodec[T] { return newCodec[T](outline.JSON) }

// tombstoneHeader is how the Kafka transport marks a record with a null value.
const tombstoneHeader = "holdfast-tombstone"

type codec[T proto.Message] struct {
	form        string
	contentType string
	message     protoreflect.MessageType
	err         error // of a T that names no message; every method returns it
}

func newCodec[T proto.Message](form string) *codec[T] {
	c := &codec[T]{form: form, contentType: jsonType}
	if c.message, c.err = messageType[T](); c.err == nil && form == outline.Binary {
		c.contentType = binaryType + "; proto=" + string(c.message.Descriptor().FullName())
	}
	return c
}

func messageType[T proto.Message]() (t protoreflect.MessageType, err error) {
	defer func() {
		if recover() != nil { // the zero value of an interface or of a dynamic message has no descriptor
			err = fmt.Errorf("protobuf: %v does not say which message it is; use a pointer to a generated message", reflect.TypeFor[T]())
		}
	}()
	var zero T
	t = zero.ProtoReflect().Type()
	_ = t.New().Interface().(T)
	return t, nil
}

func (c *codec[T]) Encode(v T, m *eventbus.Message) error {
	if c.err != nil {
		return c.err
	}
	if !v.ProtoReflect().IsValid() {
		return errors.New("protobuf: the message is nil, and a reader would take it for an empty one")
	}
	marshal := proto.MarshalOptions{Deterministic: true}.Marshal
	if c.form == outline.JSON {
		marshal = marshalJSON
	}
	body, err := marshal(v)
	if err != nil {
		return err
	}
	m.Body, m.ContentType = body, c.contentType
	return nil
}

// marshalJSON takes out the spaces that protojson varies from build to build.
func marshalJSON(v proto.Message) ([]byte, error) {
	text, err := protojson.Marshal(v)
	if err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, text)
	return compact.Bytes(), err
}

func (c *codec[T]) Decode(m *eventbus.Message) (T, error) { return c.decode(m, false) }

// DecodeStrict is Decode for a strict topic. It refuses an unknown field at any depth.
func (c *codec[T]) DecodeStrict(m *eventbus.Message) (T, error) { return c.decode(m, true) }

func (c *codec[T]) decode(m *eventbus.Message, strict bool) (none T, err error) {
	if c.err != nil || len(m.Body) == 0 && m.Headers[tombstoneHeader] == "true" {
		return none, c.err
	}
	name := c.message.Descriptor().FullName()
	body, form, err := open(m, name, c.form, c.contentType)
	if err != nil {
		return none, fmt.Errorf("protobuf: %w", err)
	}
	read, v := readBinary, c.message.New().Interface()
	if form == outline.JSON {
		read = readJSON
	}
	if err := read(body, v, strict); err != nil {
		if packing.IsPrivate(m) {
			err = withoutQuote(err)
		}
		return none, fmt.Errorf("protobuf: read the %s form of %s: %w", form, name, err)
	}
	if form == outline.JSON && strings.HasPrefix(m.ContentType, "application/vnd.") && nothingFits(body, v) {
		return none, fmt.Errorf("protobuf: nothing in a body of type %.80q fits %s; if that is an envelope, give the topic a codec that opens it", m.ContentType, name)
	}
	return v.(T), nil
}

// withoutQuote cuts protobuf's own error where it begins to quote the body. It quotes JSON with its escapes, in which
// redaction does not recognise a value.
func withoutQuote(err error) error {
	if start, _, quotes := strings.Cut(err.Error(), `"`); quotes && errors.Is(err, proto.Error) {
		return errors.New(start + redact.Hidden)
	}
	return err
}
