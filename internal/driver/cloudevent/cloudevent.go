// Package cloudevent turns a message into CloudEvents 1.0 binary-mode headers and back, for the brokers
// that have no properties of their own. The names here are a stored format.
package cloudevent

import (
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/transport"
)

const (
	contentType = "content-type"

	// OwnPrefix begins the headers that a transport keeps for itself. Handlers do not see them.
	OwnPrefix = "holdfast-"

	// A header that cannot travel as it is has its name and value percent-encoded, behind this.
	escapedPrefix = OwnPrefix + "escaped-"

	// CloudEvents needs a source that is a URI reference. Any other travels in sourceHeader.
	sourceHeader = OwnPrefix + "source"
	noSource     = "urn:holdfast:unknown"
)

// Binding is how one broker carries CloudEvents.
type Binding struct {
	// Prefix begins each attribute's header. It is "ce-" or "ce_".
	Prefix string

	// PercentEncode says that attributes' values are percent-encoded, as over HTTP.
	PercentEncode bool

	// KeyAttribute sends Key as the partitionkey extension, on a broker whose messages have no key.
	KeyAttribute bool

	// ContentTypeAttribute sends ContentType as the datacontenttype attribute too, where readers look for it there.
	ContentTypeAttribute bool

	// SendersType says that readers know the topic without the type. A message that has the type among its headers, as
	// one that is forwarded does, then goes out with that.
	SendersType bool

	// Carries reports whether the broker delivers a user's header unchanged, and does not act on it.
	// Unset, it carries any.
	Carries func(name, value string) bool

	// Own reports whether a header that begins with [OwnPrefix] is the transport's. The others are another client's,
	// which a handler sees. Unset, all are the transport's.
	Own func(name string) bool
}

// usualHeaders saves joining, for each event, the names that nearly all have.
var usualHeaders = map[string]*struct{ specversion, id, kind, time, source, partitionkey string }{
	"ce-": {"ce-specversion", "ce-id", "ce-type", "ce-time", "ce-source", "ce-partitionkey"},
	"ce_": {"ce_specversion", "ce_id", "ce_type", "ce_time", "ce_source", "ce_partitionkey"},
}

// Encode calls put for each header of m, which has its ID and Time.
func (b Binding) Encode(m *transport.Message, put func(name, value string)) {
	attribute := func(name, value string) {
		if value != "" {
			put(name, b.encodeValue(value))
		}
	}
	rare := func(name, value string) {
		if value != "" {
			attribute(b.Prefix+name, value)
		}
	}
	usual := usualHeaders[b.Prefix]
	attribute(usual.specversion, "1.0")
	attribute(usual.id, m.ID)
	kind := m.Headers[usual.kind]
	typed := b.SendersType && kind != "" && kind != m.Topic && b.encodeValue(kind) == kind // which Decode gives back as it is
	if !typed {
		kind = m.Topic
	}
	attribute(usual.kind, kind)
	attribute(usual.time, FormatTime(m.Time))
	if isURIReference(m.Source) {
		attribute(usual.source, m.Source)
	} else {
		attribute(usual.source, noSource)
		if m.Source != "" {
			put(sourceHeader, Escape(m.Source))
		}
	}
	if b.KeyAttribute {
		attribute(usual.partitionkey, m.Key)
	}
	rare("correlationid", m.CorrelationID)
	rare("causationid", m.CausationID)
	rare("replyto", m.ReplyTo)
	if m.Version != 0 {
		rare("entityversion", strconv.FormatInt(m.Version, 10))
	}
	if !m.ExpiresAt.IsZero() {
		rare("expirytime", FormatTime(m.ExpiresAt))
	}
	if m.ContentType != "" {
		plain := b.carries(contentType, m.ContentType)
		if plain {
			put(contentType, m.ContentType)
		}
		if !plain || b.ContentTypeAttribute {
			rare("datacontenttype", m.ContentType)
		}
	}
	for name, value := range m.Headers {
		if typed && name == usual.kind {
			continue
		}
		if b.reserved(name) || !b.carries(name, value) {
			name, value = EscapeHeader(name, value)
		}
		put(name, value)
	}
}

// EscapeHeader returns a header that nothing acts on, and that Decode turns back into the given one.
func EscapeHeader(name, value string) (escapedName, escapedValue string) {
	return escapedPrefix + Escape(name), Escape(value)
}

// reserved reports whether Decode would not take name for a user's header.
func (b Binding) reserved(name string) bool {
	name = strings.ToLower(name)
	var scratch transport.Message
	attribute, _ := b.setAttribute(&scratch, name, "")
	return attribute || name == contentType || strings.HasPrefix(name, OwnPrefix)
}

func (b Binding) carries(name, value string) bool { return b.Carries == nil || b.Carries(name, value) }

func (b Binding) encodeValue(value string) string {
	if !b.PercentEncode {
		return value
	}
	return escape(value, func(c byte) bool { return c > ' ' && c <= '~' && c != '"' && c != '%' })
}

func (b Binding) decodeValue(value string) string {
	if !b.PercentEncode {
		return value
	}
	return Unescape(value)
}

func isURIReference(s string) bool {
	if !strings.ContainsFunc(s, func(r rune) bool { return (r < 'a' || r > 'z') && r != '-' }) { // as most services' names
		return s != ""
	}
	u, err := url.Parse(s)
	return err == nil && s != "" && s != noSource && u.String() == s
}

// FormatTime writes a time as CloudEvents does, to the nanosecond.
func FormatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// ParseTime reads what FormatTime wrote. Anything else is the zero time. One in a zone such as +24:00, which Go reads
// but will not write as JSON, is put in UTC.
func ParseTime(s string) time.Time {
	t, _ := time.Parse(time.RFC3339Nano, s)
	if _, offset := t.Zone(); (time.Duration(offset) * time.Second).Abs() >= 24*time.Hour {
		return t.UTC()
	}
	return t
}
