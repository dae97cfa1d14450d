// Package packing is what a bus, an outbox and redaction know of a body that was compressed, encrypted or put in a
// store. Package payload does those things, so that only a program that uses them links them.
package packing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"

	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/transport"
)

// These names are a stored format. They have no prefix that a transport reserves, so every release carries them.
const (
	// StepsHeader lists what was done to a packed body.
	StepsHeader = "hf-payload"

	// PrivateHeader marks a plain body that was encrypted, or has to be. It never travels: see
	// [transport.Capabilities.Admit].
	PrivateHeader = "hf-private"

	// VersionHeader has the version of the body's schema, unless that is 1.
	VersionHeader = "hf-schema-version"
)

// Typed is the value of the [PrivateHeader] that lets errors name the fields of a JSON body. Only a Go type can tell those
// from the keys of a map, which are data.
const Typed = "typed"

// StoreMarker is the file that tells a directory store from the empty directory that is left when its volume is not mounted.
const StoreMarker = ".holdfast-payloads"

// MaxSearched is the largest body in which redaction looks for secrets, and so bounds the memory that a search takes. It is
// RabbitMQ's default limit on a message.
const MaxSearched = 16 << 20

// ErrTampered is the error of a body that is not as it was packed.
var ErrTampered = errors.New("the body was changed or damaged")

// Packer has the methods of eventbus.Packer, which states their contract.
type Packer interface {
	Pack(ctx context.Context, m *transport.Message) (*transport.Message, error)
	Unpack(ctx context.Context, m *transport.Message) (*transport.Message, error)
}

// IsPacked reports whether m has both the header and the body of a packed event.
func IsPacked(m *transport.Message) bool { return m.Headers[StepsHeader] != "" && HasFrame(m.Body) }

// LooksPacked also holds for an event that has lost its header or the start of its body.
func LooksPacked(m *transport.Message) bool { return m.Headers[StepsHeader] != "" || HasFrame(m.Body) }

// IsPrivate reports whether m has the [PrivateHeader].
func IsPrivate(m *transport.Message) bool { return m.Headers[PrivateHeader] != "" }

// MarkPrivate gives m the [PrivateHeader]. m and its headers must be the caller's own.
func MarkPrivate(m *transport.Message) {
	if m.Headers == nil {
		m.Headers = map[string]string{}
	}
	m.Headers[PrivateHeader] = "true"
}

// Without returns a copy of m that shares its body, and has headers of its own that lack those named.
func Without(m *transport.Message, names ...string) *transport.Message {
	c := *m
	c.Headers = make(map[string]string, len(m.Headers)+1)
	maps.Copy(c.Headers, m.Headers)
	for _, name := range names {
		delete(c.Headers, name)
	}
	return &c
}

// refused is the [StepsHeader] of an event that could not be packed. No such event is sent.
const refused = "refused"

// Refused returns what may be recorded of an event that could not be packed, which is all but its body.
func Refused(m *transport.Message) *transport.Message {
	m = Without(m)
	m.Body, m.Headers[StepsHeader] = nil, refused
	return m
}

// IsRefused reports whether these are the headers of a [Refused] event.
func IsRefused(headers map[string]string) bool { return headers[StepsHeader] == refused }

// Check refuses a nil pointer, which would pass for a Packer until the first event.
func Check(p Packer) error {
	if v := reflect.ValueOf(p); v.Kind() == reflect.Pointer && v.IsNil() {
		return fmt.Errorf("the Payload is a nil %T; leave it unset to have none", p)
	}
	return nil
}

// Pack returns m as it may be stored and sent. p may be nil. m has its ID.
func Pack(ctx context.Context, p Packer, m *transport.Message) (packed *transport.Message, err error) {
	if p == nil {
		return m, Admit(m)
	}
	err = verdict.InTime(ctx, func() (err error) { packed, err = p.Pack(ctx, m); return err })
	return packed, err
}

// Admit refuses a message that must not be stored or sent as it is.
func Admit(m *transport.Message) error {
	switch {
	case len(m.Headers) == 0:
	case IsPrivate(m):
		return transport.Capabilities{}.Admit(&transport.Message{Topic: m.Topic, Headers: m.Headers})
	case IsPacked(m):
		if f, _, ok := ParseFrame(m.Body); ok && f.Binding != 0 && f.Binding != Binding(m) {
			return fmt.Errorf("%w: the event's topic or ID has changed since it was encrypted, so nobody could decrypt it", transport.ErrPermanent)
		}
	}
	return nil
}

// Unpack returns m as a handler is to see it. If p is nil, that is as it came. Only an event that was encrypted is then private.
func Unpack(ctx context.Context, p Packer, m *transport.Message) (plain *transport.Message, err error) {
	if IsPrivate(m) {
		m = Without(m, PrivateHeader)
	}
	if p == nil {
		return m, nil
	}
	err = verdict.InTime(ctx, func() (err error) { plain, err = p.Unpack(ctx, m); return err })
	if err == nil && (plain.ID != m.ID || plain.Topic != m.Topic) {
		return nil, fmt.Errorf("%w: it was encrypted under another topic or ID", ErrTampered)
	}
	return plain, err
}
