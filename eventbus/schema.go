package eventbus

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/holdfast/holdfast/internal/core/event"
)

// The causes of an event that breaks its topic's rules. Publishing such an event fails with [ErrPermanent], and one
// that arrives goes to dead letters.
var (
	ErrValidation   = event.ErrValidation
	ErrNotEncrypted = errors.New("the topic requires encryption, and the event is not encrypted")
)

// Strict returns the topic with strict decoding. An event goes to dead letters if it has a field that T lacks, or lacks
// one that T requires. A JSON field is required unless it is a pointer, or is tagged omitempty or omitzero.
//
// A strict reader refuses a field that a newer publisher adds, so every change of T then needs a new schema version.
func (t Topic[T]) Strict() Topic[T] { t.strict = true; return t }

// WithValidation returns the topic with a check that each value must pass, both before it is published and before it
// is handled. A failure matches [ErrValidation].
func (t Topic[T]) WithValidation(valid func(T) error) Topic[T] { t.valid = valid; return t }

// RequireEncryption returns the topic with its events always encrypted. Publishing fails unless the [Config.Payload] of
// the bus or outbox has keys, and a plain event that arrives goes to dead letters.
func (t Topic[T]) RequireEncryption() Topic[T] { t.private = true; return t }

// Schema describes a topic as it was declared, for tools such as package contract.
type Schema struct {
	// Topic is the topic's name, or a route's pattern.
	Topic string

	// Type is nil for a route that is not typed.
	Type reflect.Type

	// Codec is the topic's [Codec] or [MessageCodec], or nil for JSON.
	Codec any

	// Version is 1 unless the topic declares another. Older are the versions that it upgrades, oldest first.
	Version int
	Older   []Schema

	Keyed, Strict, Validated, Encrypted bool

	// Output is set for a [Function].
	Output *Schema

	// Err is what is wrong with the declaration. Publishing and subscribing fail with it too.
	Err error
}

// Schema describes the topic.
func (t Topic[T]) Schema() Schema {
	s := Schema{
		Topic: t.name, Type: reflect.TypeFor[T](), Codec: t.codec, Version: t.versions.number(), Err: t.check(),
		Keyed: t.key != nil, Strict: t.strict, Validated: t.valid != nil, Encrypted: t.private,
	}
	if c, adapted := t.codec.(bodyCodec[T]); adapted {
		s.Codec = c.Codec
	}
	for _, older := range t.versions.all() {
		s.Older = append(s.Older, older.schema)
	}
	return s
}

// Schema describes the function's input, with its Output.
func (f Function[In, Out]) Schema() Schema {
	s, out := f.in.Schema(), f.out.Schema()
	s.Output, s.Err = &out, errors.Join(s.Err, out.Err)
	return s
}

// Schema describes the topic or function that made the route.
func (r Route) Schema() Schema {
	s := Schema{Version: 1}
	if r.schema != nil {
		s = *r.schema
	}
	s.Topic = r.Topic
	return s
}

// check returns what is wrong with the topic's declaration.
func (t Topic[T]) check() error {
	if t.versions != nil && t.versions.err != nil {
		return fmt.Errorf("topic %s: %w", t.name, t.versions.err)
	}
	if t.strict && t.codec != nil {
		if _, ok := t.codec.(strictDecoder[T]); !ok {
			return fmt.Errorf("topic %s is Strict, which takes JSON or a MessageCodec with a method DecodeStrict", t.name)
		}
	}
	return nil
}

func (t Topic[T]) validate(v T) error {
	if t.valid == nil {
		return nil
	}
	if err := t.valid(v); err != nil {
		return fmt.Errorf("%w: %w", ErrValidation, err)
	}
	return nil
}
