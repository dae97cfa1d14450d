package cloudevent

import (
	"cmp"
	"iter"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// Decode fills in m from a message's headers, whichever client sent them. The caller has set what the
// broker itself tells, and the headers override that. It leaves Topic alone: see [Binding.Type].
//
// An attribute whose value its field cannot hold stays a header. So does a type that is not m's Topic.
func (b Binding) Decode(m *transport.Message, headers iter.Seq2[string, string]) {
	var source string
	var rest event.Headers
	for name, value := range headers {
		if escaped, ok := strings.CutPrefix(name, escapedPrefix); ok {
			rest.Add(m, Unescape(escaped), Unescape(value))
			continue
		}
		switch lower := strings.ToLower(name); {
		case lower == contentType:
			m.ContentType = value
		case lower == sourceHeader:
			source = Unescape(value)
		case strings.HasPrefix(lower, OwnPrefix):
		default:
			if _, held := b.setAttribute(m, lower, value); !held {
				rest.Add(m, name, value)
			}
		}
	}
	m.Source = cmp.Or(source, m.Source)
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

// setAttribute reports whether name, in lower case, is an attribute that has a field in m, and whether m now holds
// its value.
func (b Binding) setAttribute(m *transport.Message, name, value string) (known, held bool) {
	name, ok := strings.CutPrefix(name, b.Prefix)
	if !ok {
		return false, false
	}
	switch value = b.decodeValue(value); name {
	case "specversion":
	case "type":
		return true, value == m.Topic
	case "id":
		m.ID = value
	case "source":
		if value != noSource {
			m.Source = value
		}
	case "correlationid":
		m.CorrelationID = value
	case "causationid":
		m.CausationID = value
	case "replyto":
		m.ReplyTo = value
	case "datacontenttype":
		m.ContentType = value
	case "time":
		t := ParseTime(value)
		m.Time = cmp.Or(t, m.Time)
		return true, !t.IsZero()
	case "expirytime":
		m.ExpiresAt = ParseTime(value)
		return true, !m.ExpiresAt.IsZero()
	case "entityversion":
		version, err := strconv.ParseInt(value, 10, 64)
		m.Version = max(version, 0)
		return true, err == nil && version >= 0
	case "partitionkey":
		m.Key = cmp.Or(m.Key, value)
		return true, m.Key == value
	default:
		return false, false
	}
	return true, true
}
