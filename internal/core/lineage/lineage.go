// Package lineage ties an event to the one whose handler published it.
package lineage

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/transport"
)

// FlowHeader carries the ID of the flow that a request is part of. The request's CorrelationID is its
// own, because a reply is matched by it.
const FlowHeader = "x-flow-id"

const maxField = 255 // see [transport.Message.Validate]

// Inherit gives m the correlation and causation IDs that it lacks, from the event whose handler publishes it.
// m must be the caller's own copy, though its headers need not be.
//
// Another client's event may have fields that cannot be published. What m has of those becomes text that can.
func Inherit(m, cause *transport.Message) {
	if cause.ID != "" {
		flow := cmp.Or(cause.CorrelationID, cause.ID)
		if cause.ReplyTo != "" {
			flow = cmp.Or(cause.Headers[FlowHeader], flow)
		}
		m.CorrelationID, m.CausationID = cmp.Or(m.CorrelationID, Text(flow)), cmp.Or(m.CausationID, Text(cause.ID))
	}
	carry(m, &m.ID, "id", cause.ID)
	carry(m, &m.Source, "source", cause.Source)
	carry(m, &m.ContentType, "content-type", cause.ContentType)
	carry(m, &m.CorrelationID, "correlation-id", cause.CorrelationID)
	carry(m, &m.CausationID, "causation-id", cause.CausationID)
	carry(m, &m.ReplyTo, "reply-to", cause.ReplyTo)
	for name := range cause.Headers {
		if name == "" || !fits(name) {
			rename(m, name)
		}
	}
}

func fits(s string) bool { return len(s) <= maxField && utf8.ValidString(s) }

// Text returns s if a field can hold it. Otherwise it returns s percent-encoded, or its hash if that is too long.
func Text(s string) string {
	if fits(s) {
		return s
	}
	if escaped := url.PathEscape(s); fits(escaped) {
		return escaped
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(s)))
}

// carry mends a field that was forwarded as it came, and keeps its value in a header.
func carry(m *transport.Message, field *string, name, came string) {
	if came != "" && *field == came && !fits(came) {
		m.Headers = maps.Clone(m.Headers)
		foreign.Replace(m, field, name, Text(came))
	}
}

func rename(m *transport.Message, header string) {
	value, forwarded := m.Headers[header]
	if !forwarded {
		return
	}
	m.Headers = maps.Clone(m.Headers)
	delete(m.Headers, header)
	for name := cmp.Or(Text(header), "~"); ; name += "~" {
		if _, taken := m.Headers[name]; !taken {
			m.Headers[name] = value
			return
		}
	}
}
