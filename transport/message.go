package transport

import (
	"bytes"
	"maps"
	"time"
	"unicode/utf8"
)

// Message is one event.
type Message struct {
	// ID identifies the event, and stays the same in duplicates. It is filled in when empty.
	ID string

	// Topic is dot-separated words, such as "user.created".
	Topic string

	// Key names the entity that the event is about. Events of one key, the empty one too, reach the
	// broker in the order they were published.
	Key string

	// Body travels as it is, with no envelope.
	Body        []byte
	ContentType string
	Headers     map[string]string

	// Source is the publishing service.
	Source string

	// Time is when the event happened. It is filled in when zero.
	Time time.Time

	// ExpiresAt, if set, is when the event stops being worth handling.
	ExpiresAt time.Time

	// Version is the version of the entity that Key names; 0 is none.
	Version int64

	// CorrelationID is shared by an event and all the events that it led to. CausationID is the ID of the event whose
	// handler published this one. A bus fills them in for what a handler publishes.
	CorrelationID, CausationID string

	// DeliverAt, if set, makes the broker keep the event until then. The event is no longer ordered with the other
	// events of its key. See [Capabilities.MaxDeliverAfter].
	DeliverAt time.Time

	// Priority lets the event overtake waiting events of a lower priority. See [Capabilities.Priorities].
	Priority uint8

	// ReplyTo makes the event a request, and is the address for its reply. See [Capabilities.Replies].
	ReplyTo string
}

const (
	maxShortText   = 255
	maxKey         = 1024
	maxHeaders     = 256
	maxHeaderBytes = 64 << 10
)

// Clone returns a copy that shares no memory with m.
func (m *Message) Clone() *Message {
	c := *m
	c.Body = bytes.Clone(m.Body)
	c.Headers = maps.Clone(m.Headers)
	return &c
}

// Size returns the number of bytes that count towards a size limit: its body and all its text.
func (m *Message) Size() int {
	return len(m.ID) + len(m.Topic) + len(m.Key) + len(m.Body) + len(m.ContentType) + len(m.Source) +
		len(m.CorrelationID) + len(m.CausationID) + len(m.ReplyTo) + m.headerBytes()
}

func (m *Message) headerBytes() (n int) {
	for name, value := range m.Headers {
		n += len(name) + len(value)
	}
	return n
}

// Expired reports whether ExpiresAt is set and has been reached.
func (m *Message) Expired() bool {
	return !m.ExpiresAt.IsZero() && !time.Now().Before(m.ExpiresAt)
}

// Validate returns an [ErrPermanent] that names the first invalid field, or nil. These limits apply to every
// transport.
//
// Key is at most 1,024 bytes. Every other text field, and each header's name, is UTF-8 of at most 255
// bytes. There are at most 256 headers, of 64 KiB together.
func (m *Message) Validate() error {
	if m == nil {
		return invalid("message is nil")
	}
	if err := validateTopic(m.Topic); err != nil {
		return err
	}
	for _, f := range [...]struct{ name, text string }{
		{"ID", m.ID}, {"ContentType", m.ContentType}, {"Source", m.Source},
		{"CorrelationID", m.CorrelationID}, {"CausationID", m.CausationID}, {"ReplyTo", m.ReplyTo},
	} {
		if f.text == "" {
			continue
		}
		if err := checkText(f.name, f.text); err != nil {
			return err
		}
	}
	switch {
	case len(m.Key) > maxKey:
		return invalid("Key is %d bytes; the limit is %d", len(m.Key), maxKey)
	case m.Version < 0:
		return invalid("Version is %d; it cannot be negative", m.Version)
	case !fourDigitYear(m.Time):
		return invalid("Time is in the year %d; the year must be from 0 to 9999", m.Time.Year())
	case !fourDigitYear(m.ExpiresAt):
		return invalid("ExpiresAt is in the year %d; the year must be from 0 to 9999", m.ExpiresAt.Year())
	case !fourDigitYear(m.DeliverAt):
		return invalid("DeliverAt is in the year %d; the year must be from 0 to 9999", m.DeliverAt.Year())
	case !m.ExpiresAt.IsZero() && !m.DeliverAt.IsZero() && !m.ExpiresAt.After(m.DeliverAt):
		return invalid("ExpiresAt is not after DeliverAt, so the event could never be handled")
	}
	return m.validateHeaders()
}

func (m *Message) validateHeaders() error {
	if len(m.Headers) == 0 {
		return nil
	}
	if len(m.Headers) > maxHeaders {
		return invalid("there are %d headers; the limit is %d", len(m.Headers), maxHeaders)
	}
	if n := m.headerBytes(); n > maxHeaderBytes {
		return invalid("headers are %d bytes; the limit is %d", n, maxHeaderBytes)
	}
	for name := range m.Headers {
		if name == "" {
			return invalid("a header name is empty")
		}
		if err := checkText("header name", name); err != nil {
			return err
		}
	}
	return nil
}

func checkText(what, s string) error {
	if len(s) > maxShortText {
		return invalid("%s %.40q… is %d bytes; the limit is %d", what, s, len(s), maxShortText)
	}
	if !utf8.ValidString(s) {
		return invalid("%s %q is not UTF-8", what, s)
	}
	return nil
}

// Times travel as RFC 3339, which has no other years.
func fourDigitYear(t time.Time) bool {
	const year0, year10000 = -62167219200, 253402300800
	return t.Unix() >= year0 && t.Unix() < year10000
}
