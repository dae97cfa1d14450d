package consume

import (
	"context"

	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/transport"
)

// origin is what [Config.Identify] made of a delivery.
type origin struct {
	alias *alias       // nil if it changed no name
	crash *guard.Crash // it fails each attempt
}

type alias struct{ came, handled foreign.Names }

// identify runs without the lock.
func (e *Engine) identify(m *transport.Message) (o origin) {
	came := foreign.NamesOf(m)
	o.crash = e.cfg.Identify(m)
	if handled := foreign.NamesOf(m); handled != came {
		o.alias = &alias{came, handled}
	}
	return o
}

// AsSent returns m, or a copy with the ID and topic that it had before [Config.Identify].
func AsSent(ctx context.Context, m *transport.Message) *transport.Message {
	if a := attemptOf(ctx); a != nil && a.job.alias != nil {
		m = new(*m)
		m.ID, m.Topic = a.job.alias.came.ID, a.job.alias.came.Topic
	}
	return m
}

// toStore lets an operator find a dead letter by the ID that the log has for it.
func (o origin) toStore(s transport.Settlement) transport.Settlement {
	var a alias
	if o.alias != nil {
		a = *o.alias
	}
	if s.Action == transport.DeadLetter {
		s.Cause = foreign.Cause(a.came, a.handled, s.Cause)
	}
	return s
}
