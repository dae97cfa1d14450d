package eventbus

import (
	"encoding/json"
	"fmt"

	"github.com/holdfast/holdfast/internal/core/packing"
)

// Codec turns values into bodies and back. It must be safe for concurrent use.
//
// When a handler fails, the bus decodes the body again, to keep its values out of the error's text.
type Codec[T any] interface {
	ContentType() string
	Marshal(v T) ([]byte, error)
	Unmarshal(body []byte) (T, error)
}

// MessageCodec is a [Codec] that sees the whole event, so it can choose a format by content type, and write headers.
//
// For a topic that is [Topic.Strict], it also needs a method DecodeStrict(m *Message) (T, error).
type MessageCodec[T any] interface {
	// Encode sets m's Body and ContentType, and may add to its Headers, which are never nil.
	Encode(v T, m *Message) error

	// Decode must not change m.
	Decode(m *Message) (T, error)
}

type strictDecoder[T any] interface {
	DecodeStrict(m *Message) (T, error)
}

// WithCodec returns the topic with another encoding.
func (t Topic[T]) WithCodec(c Codec[T]) Topic[T] {
	if c == nil {
		return t.WithMessageCodec(nil)
	}
	return t.WithMessageCodec(bodyCodec[T]{c})
}

// WithMessageCodec is [Topic.WithCodec] for a codec that sees the whole event.
func (t Topic[T]) WithMessageCodec(c MessageCodec[T]) Topic[T] { t.codec = c; return t }

// bodyCodec makes a MessageCodec of a Codec.
type bodyCodec[T any] struct{ Codec[T] }

func (c bodyCodec[T]) Encode(v T, m *Message) (err error) {
	m.Body, err = c.Marshal(v)
	m.ContentType = c.ContentType()
	return err
}

func (c bodyCodec[T]) Decode(m *Message) (T, error) { return c.Unmarshal(m.Body) }

func (t Topic[T]) encode(v T, m *Message) (err error) {
	switch t.codec.(type) {
	case nil:
		m.Body, err = json.Marshal(v)
		m.ContentType = jsonType
		return err
	case bodyCodec[T]: // it writes no headers
	default:
		m.Headers = map[string]string{}
	}
	return t.codec.Encode(v, m)
}

// decode reads a body of the topic's own version.
func (t Topic[T]) decode(m *Message, tombstone bool) (v T, err error) {
	switch {
	case packing.IsPacked(m):
		return v, fmt.Errorf("the body is packed as %.100q; set Config.Payload to read it", m.Headers[packing.StepsHeader])
	case t.codec == nil:
		return decodeJSON[T](m, tombstone, t.strict)
	case t.strict:
		return t.codec.(strictDecoder[T]).DecodeStrict(m)
	}
	return t.codec.Decode(m)
}
