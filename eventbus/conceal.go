package eventbus

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/core/shape"
	"github.com/holdfast/holdfast/middleware/redact"
)

// Redaction learns an event's secrets from its body. This file tells it of those that only the handler saw.

// concealMessage keeps m's secrets out of the errors of ctx's handler.
func concealMessage(ctx context.Context, m *Message) {
	consume.Conceal(ctx, consume.Sight{Message: m})
}

// concealValue does that for the value in m.
func (t Topic[T]) concealValue(ctx context.Context, m *Message, tombstone bool) {
	secrets := t.revealer
	if secrets == nil {
		secrets = t.secrets
	}
	consume.Conceal(ctx, consume.Sight{Message: m, Tombstone: tombstone, Secrets: secrets})
}

// secrets is a [consume.Revealer]. It decodes m again, since the handler's value may be in use by then.
func (t Topic[T]) secrets(m *Message, tombstone bool) (*Message, bool) {
	v, err := t.decode(m, tombstone)
	if err != nil {
		return nil, false
	}
	if values := shape.ValuesOf(v); packing.IsPrivate(m) || !shows(foreign.Legible(m), values) {
		return privateMessage(v, values)
	}
	if _, raw := any(v).([]byte); raw { // it has no fields
		return nil, true
	}
	named, _ := json.Marshal(v) // without it no field is known to be secret
	return &Message{Topic: m.Topic, Body: named}, true
}

// concealUnsent keeps v out of the error of publishing it, if it is private or comes from an event that was.
func (t Topic[T]) concealUnsent(ctx context.Context, err error, v T) error {
	if !t.private && !packing.IsPrivate(DeliveryFrom(ctx).Message) {
		return err
	}
	if values, known := privateMessage(v, shape.ValuesOf(v)); known {
		return consume.Reworded(err, redact.Policy{}.View(values).Text(err.Error()))
	}
	return consume.Reworded(err, redact.Withheld)
}

var quoted = regexp.MustCompile(`"(?:\\.|[^"\\])*"`)

// concealUnread keeps m's content out of the error of decoding it, when there is no value to learn that from.
func (t Topic[T]) concealUnread(ctx context.Context, err error, m *Message) error {
	if _, opaque := t.codec.(bodyCodec[T]); opaque && !packing.IsPacked(m) && !json.Valid(m.Body) { // it may have decrypted the body
		return consume.Reworded(err, quoted.ReplaceAllStringFunc(err.Error(), func(text string) string {
			if bytes.Contains(m.Body, []byte(text[1:len(text)-1])) {
				return text
			}
			return redact.Hidden
		}))
	}
	_, misfit := errors.AsType[*shape.Mismatch](err)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && !strings.Contains(mistyped.Value, " ") {
		misfit = true
	}
	if packing.IsPrivate(m) && !misfit { // the error may quote the key of a map
		untyped := packing.Without(m)
		packing.MarkPrivate(untyped)
		concealMessage(ctx, untyped)
	}
	return err
}

// privateMessage returns a message whose body has the values of v.
func privateMessage(v any, values *shape.Values) (m *Message, known bool) {
	if values.Partial {
		return nil, false
	}
	m = &Message{}
	m.Body, _ = json.Marshal(slices.Concat(values.Strings, values.Others, shape.Printed(v))) // strings always encode
	packing.MarkPrivate(m)
	return m, true
}

// A format may escape or split any other text.
var plainWord = regexp.MustCompile(`[A-Za-z0-9]{3,32}`)

const (
	maxSampled = 256

	// Fewer letters or bytes could be in any body by chance, and the start of longer bytes is enough.
	minLetters, minBlob, maxBlob = 4, 8, 64
)

// shows reports whether a value's text can be read in its body. If not, the codec may have encrypted it. A value
// with little text is judged by its numbers and bytes too, which a format need not write as they are.
func shows(body []byte, values *shape.Values) bool {
	letters := 0
	for _, text := range values.Strings[:min(len(values.Strings), maxSampled)] {
		word := plainWord.FindString(text)
		if !bytes.Contains(body, []byte(word)) {
			return false
		}
		letters += len(word)
	}
	for _, text := range values.Others[:min(len(values.Others), maxSampled)] {
		if word := plainWord.FindString(text); letters < minLetters && bytes.Contains(body, []byte(word)) {
			letters += len(word)
		}
	}
	blobs := values.Blobs[:min(len(values.Blobs), maxSampled)]
	lacks := func(blob []byte) bool { return !bytes.Contains(body, blob[:min(len(blob), maxBlob)]) }
	return letters >= minLetters || slices.ContainsFunc(blobs, func(blob []byte) bool { return len(blob) >= minBlob }) && !slices.ContainsFunc(blobs, lacks)
}
