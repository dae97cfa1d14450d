package cloudevent

import (
	"cmp"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// Decode fills in m from a message's headers, whichever client sent them. The caller has set what the
// broker itself tells, and the headers override that. It leaves Topic alone: see [Binding.Type].
//
// An attribute whose value its field cannot hold stays a header. So does a type that is not m's Topic. Of an attribute
// that is repeated the last value counts, and content-type counts before datacontenttype; the values that differ from
// it stay headers too. Decode may go through headers twice.
func (b Binding) Decode(m *transport.Message, headers iter.Seq2[string, string]) {
	var found struct {
		rest                event.Headers
		source, contentType string
		fields              field
		repeated            bool
	}
	for name, value := range headers {
		if escaped, ok := strings.CutPrefix(name, escapedPrefix); ok {
			found.rest.Add(m, Unescape(escaped), Unescape(value))
			continue
		}
		var set field
		switch lower := strings.ToLower(name); {
		case lower == contentType:
			set, found.contentType, m.ContentType = contentTypeField, value, value
		case lower == sourceHeader:
			set, found.source = ownSourceField, Unescape(value)
		case strings.HasPrefix(lower, OwnPrefix) && (b.Own == nil || b.Own(name)):
		default:
			if _, set = b.setAttribute(m, lower, value); set == 0 {
				found.rest.Add(m, name, value)
			}
		}
		found.repeated = found.repeated || found.fields&set&^noField != 0
		found.fields |= set
	}
	found.repeated = found.repeated || found.fields&ownSourceField != 0 && found.fields&sourceField != 0
	m.Source, m.ContentType = cmp.Or(found.source, m.Source), cmp.Or(found.contentType, m.ContentType)
	if found.repeated {
		b.keepOverridden(m, headers, &found.rest)
	}
}

// keepOverridden makes a header of each attribute whose field holds another value.
func (b Binding) keepOverridden(m *transport.Message, headers iter.Seq2[string, string], rest *event.Headers) {
	for name, value := range headers {
		other := *m
		switch lower := strings.ToLower(name); lower {
		case contentType:
			other.ContentType = value
		case sourceHeader:
			other.Source = Unescape(value)
		default:
			b.setAttribute(&other, lower, value)
		}
		if !sameAttributes(m, &other) {
			rest.Add(m, name, value)
		}
	}
}

func sameAttributes(a, b *transport.Message) bool {
	return a.ID == b.ID && a.Source == b.Source && a.ContentType == b.ContentType && a.Version == b.Version &&
		a.CorrelationID == b.CorrelationID && a.CausationID == b.CausationID && a.ReplyTo == b.ReplyTo &&
		a.Time.Equal(b.Time) && a.ExpiresAt.Equal(b.ExpiresAt)
}

// Type returns the CloudEvents type among headers, or "".
func (b Binding) Type(headers iter.Seq2[string, string]) string {
	kind := usualHeaders[b.Prefix].kind
	for name, value := range headers {
		if strings.EqualFold(name, kind) {
			return b.decodeValue(value)
		}
	}
	return ""
}

// field is a set of a message's fields.
type field uint16

const (
	noField field = 1 << iota // the attribute says only what is known already
	idField
	sourceField
	ownSourceField
	correlationField
	causationField
	replyToField
	contentTypeField
	timeField
	expiryField
	versionField
)

// setAttribute reports whether name, in lower case, is an attribute that has a field in m, and which field now holds
// its value. That is 0 if none can.
func (b Binding) setAttribute(m *transport.Message, name, value string) (known bool, held field) {
	name, ok := strings.CutPrefix(name, b.Prefix)
	if !ok {
		return false, 0
	}
	switch value = b.decodeValue(value); name {
	case "specversion":
		return true, restated(value == "1.0")
	case "type":
		return true, restated(value == m.Topic)
	case "id":
		return true, setText(&m.ID, value, idField)
	case "source":
		if value == noSource {
			return true, noField
		}
		return true, setText(&m.Source, value, sourceField)
	case "correlationid":
		return true, setText(&m.CorrelationID, value, correlationField)
	case "causationid":
		return true, setText(&m.CausationID, value, causationField)
	case "replyto":
		return true, setText(&m.ReplyTo, value, replyToField)
	case "datacontenttype":
		return true, setText(&m.ContentType, value, contentTypeField)
	case "time":
		return true, setTime(&m.Time, value, timeField)
	case "expirytime":
		return true, setTime(&m.ExpiresAt, value, expiryField)
	case "entityversion":
		version, err := strconv.ParseInt(value, 10, 64)
		if err != nil || version <= 0 {
			return true, 0
		}
		m.Version = version
		return true, versionField
	case "partitionkey":
		m.Key = cmp.Or(m.Key, value)
		return true, restated(m.Key == value)
	}
	return false, 0
}

func restated(same bool) field {
	if same {
		return noField
	}
	return 0
}

func setText(to *string, value string, f field) field {
	if value == "" {
		return 0
	}
	*to = value
	return f
}

func setTime(to *time.Time, value string, f field) field {
	t := ParseTime(value)
	if !Holds(t) {
		return 0
	}
	*to = t
	return f
}

// Holds reports whether a message can have t as one of its times. A zone can take a time past the years of RFC 3339.
func Holds(t time.Time) bool {
	year := t.UTC().Year()
	return !t.IsZero() && 0 <= year && year <= 9999
}
