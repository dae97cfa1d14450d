// Package redact keeps the secrets in events out of logs, the event log, traces and the command's output. Set
// a [Policy] in the bus's Config to hide more fields, or call [Policy.View] to show an event safely yourself.
// Redaction never changes what is sent or handled.
package redact

import (
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/transport"
)

// What is shown in place of a secret, and of a body that could not be searched for secrets.
const (
	Hidden   = "[redacted]"
	Withheld = "[withheld]"
)

// Policy says which fields are secret. The zero value hides passwords, PINs, one-time codes, tokens, keys,
// cookies and card numbers, in any letter case or spelling, at any depth and in headers.
type Policy struct {
	// Fields are more names to hide, such as "email" or "date of birth". Case and punctuation do not matter.
	// A name of five or more letters also matches inside a longer one; a shorter one matches as a word.
	Fields []string
}

// Validate returns an error that names the first field that could match nothing.
func (p Policy) Validate() error {
	if len(p.Fields) > maxFields {
		return fmt.Errorf("redact: Fields has %d names; the limit is %d", len(p.Fields), maxFields)
	}
	for i, name := range p.Fields {
		if squash(name) == "" {
			return fmt.Errorf("redact: Fields[%d] is %q, which has no letter or digit", i, name)
		}
	}
	return nil
}

// View is what may be shown of one event. Its ID, topic and key identify it, and are shown as they are.
type View struct {
	// Headers are the event's own, with secret values [Hidden].
	Headers map[string]string

	// Body is a JSON object or array, or a URL-encoded form, with secret values [Hidden]. Any other body,
	// unless it is empty, is [Withheld], as is one that was encrypted or is to be.
	Body string

	names   names
	secrets *scrubber
	private *privateBody // nil unless the whole body is secret
	partial bool         // secrets has only the start of a withheld body
}

// View returns what may be shown of m, which may be nil.
func (p Policy) View(m *transport.Message) View {
	v := View{names: newNames(p.Fields), secrets: &scrubber{}}
	if m == nil {
		return v
	}
	s := search{names: v.names, found: map[string]struct{}{}}
	headers := maps.Clone(m.Headers)
	for name, value := range headers {
		headers[name] = s.header(name, value)
	}
	plain := foreign.Legible(m) // as a typed handler sees it, whose errors may quote it
	body := func(*scrubber) string { return Withheld }
	if packing.IsPrivate(m) {
		v.private = &privateBody{body: plain, typed: m.Headers[packing.PrivateHeader] == packing.Typed}
	} else {
		body = s.body(m.ContentType, plain)
	}
	delete(s.found, m.Topic) // it is shown anyway, and errors need it
	found := slices.Collect(maps.Keys(s.found))

	// A secret may be repeated in a field of another name.
	repeats := &scrubber{values: found, min: minRepeated}
	for name, value := range headers {
		headers[name] = repeats.replace(value)
	}
	v.Headers, v.Body, v.secrets = headers, body(repeats), &scrubber{values: found, min: minQuoted}
	v.partial = v.private == nil && v.Body == Withheld && max(len(m.Body), len(plain)) > maxSecret
	return v
}

// Text hides, in an error or other text about the event, the event's own secrets and whatever is labelled
// as one, such as password=… or a URL's password. If a withheld body is over 64 KiB, it cuts the text to that.
//
// For an encrypted event it hides every word that the body's values have.
func (v View) Text(text string) string {
	if v.partial && len(text) > maxSecret {
		text = text[:maxSecret]
	}
	if v.secrets != nil {
		text = v.secrets.replace(text)
	}
	return v.private.hide(search{names: v.names}.text(text))
}
