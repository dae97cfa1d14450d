package eventbus

import (
	"bytes"
	"context"
	"encoding/json"
	"regexp"
	"slices"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/core/shape"
	"github.com/holdfast/holdfast/middleware/redact"
)

// Redaction learns an event's secrets from its body. This file tells it of those that only the handler saw.

// concealMessage keeps m's secrets out of the errors of ctx's attempt.
func concealMessage(ctx context.Context, m *Message) {
	consume.Conceal(ctx, func(hide consume.Redactor, text string) string { return hide(m, text) })
}

// concealValue does that for the value in m. It decodes m again, since the handler's value may be in use by then.
func (t Topic[T]) concealValue(ctx context.Context, m *Message, tombstone bool) {
	consume.Conceal(ctx, func(hide consume.Redactor, text string) string {
		v, err := t.decode(m, tombstone)
		if err != nil {
			return redact.Withheld
		}
		values := shape.ValuesOf(v)
		if packing.IsPrivate(m) || !shows(foreign.Legible(m), values) {
			return hideValues(hide, values, text)
		}
		if _, raw := any(v).([]byte); raw { // it has no fields
			return text
		}
		named, _ := json.Marshal(v) // without it no field is known to be secret
		return hide(&Message{Topic: m.Topic, Body: named}, text)
	})
}

// concealError keeps v out of the error of publishing it, if its topic is private.
func (t Topic[T]) concealError(err error, v T) error {
	if !t.private {
		return err
	}
	hide := func(m *Message, text string) string { return redact.Policy{}.View(m).Text(text) }
	return consume.Reworded(err, hideValues(hide, shape.ValuesOf(v), err.Error()))
}

func hideValues(hide consume.Redactor, values *shape.Values, text string) string {
	if values.Partial {
		return redact.Withheld
	}
	private := &Message{}
	private.Body, _ = json.Marshal(slices.Concat(values.Strings, values.Others)) // strings always encode
	packing.MarkPrivate(private)
	return hide(private, text)
}

// A format may escape or split any other text.
var plainWord = regexp.MustCompile(`[A-Za-z0-9]{4,32}`)

const (
	maxSampled = 256

	// Shorter bytes could be in any body by chance, and the start of longer ones is enough.
	minBlob, maxBlob = 8, 64
)

// shows reports whether a value's text can be read in its body. If not, the codec may have encrypted it. A value
// with no text is judged by its bytes.
func shows(body []byte, values *shape.Values) (shown bool) {
	for _, text := range values.Strings[:min(len(values.Strings), maxSampled)] {
		if word := plainWord.FindString(text); word != "" {
			if shown = bytes.Contains(body, []byte(word)); !shown {
				return false
			}
		}
	}
	blobs := values.Blobs[:min(len(values.Blobs), maxSampled)]
	lacks := func(blob []byte) bool { return !bytes.Contains(body, blob[:min(len(blob), maxBlob)]) }
	return shown || slices.ContainsFunc(blobs, func(blob []byte) bool { return len(blob) >= minBlob }) && !slices.ContainsFunc(blobs, lacks)
}
