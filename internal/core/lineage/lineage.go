// Package lineage ties an event to the one whose handler published it.
package lineage

import (
	"cmp"

	"github.com/holdfast/holdfast/transport"
)

// FlowHeader carries the ID of the flow that a request is part of. The request's CorrelationID is its
// own, because a reply is matched by it.
const FlowHeader = "x-flow-id"

// Inherit gives m the correlation and causation IDs that it lacks, from the event whose handler publishes it.
// m must be the caller's own copy.
func Inherit(m, cause *transport.Message) {
	if cause.ID == "" {
		return
	}
	flow := cmp.Or(cause.CorrelationID, cause.ID)
	if cause.ReplyTo != "" {
		flow = cmp.Or(cause.Headers[FlowHeader], flow)
	}
	// Another client's IDs may be ones that cannot be published, and must not fail the handler's events.
	if inherited := (transport.Message{Topic: "t", CorrelationID: flow, CausationID: cause.ID}); inherited.Validate() == nil {
		m.CorrelationID, m.CausationID = cmp.Or(m.CorrelationID, flow), cmp.Or(m.CausationID, cause.ID)
	}
}
