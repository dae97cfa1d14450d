package bustest

import (
	"context"
	"slices"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// member is one subscription of the bus.
type member struct {
	group    *group
	closed   bool
	received uint64
	activity func() consume.Activity // nil until its engine has started
}

// next returns the index of the first ready entry that m may have, or -1.
func (m *member) next() int {
	return slices.IndexFunc(m.group.ready, func(e *entry) bool { return e.line == nil || e.line.member == nil || e.line.member == m })
}

func (m *member) Receive(ctx context.Context) (*transport.Delivery, error) {
	for ctx.Err() == nil {
		d, news, err := m.take()
		if news == nil {
			return d, err
		}
		pace.Wait(ctx, news)
	}
	return nil, ctx.Err()
}

// take returns a delivery, an error, or a channel to wait for.
func (m *member) take() (*transport.Delivery, <-chan struct{}, error) {
	g := m.group
	g.b.mu.Lock()
	defer g.b.unlock()
	i := m.next()
	switch {
	case m.closed:
		return nil, nil, transport.ErrClosed
	case i < 0:
		return nil, g.news, nil
	}
	e := g.ready[i]
	copy(g.ready[1:], g.ready[:i])
	g.ready = g.ready[1:]
	return m.handOut(e), nil, nil
}

func (m *member) Close(ctx context.Context) error {
	g, b := m.group, m.group.b
	b.mu.Lock()
	defer b.unlock()
	if m.closed {
		return nil
	}
	m.closed = true
	g.members--
	g.announce()
	b.members = slices.DeleteFunc(b.members, func(other *member) bool { return other == m })
	for _, h := range b.out {
		if h.member == m {
			h.takeBack(transport.ErrClosed)
		}
	}
	if !g.sub.Ephemeral {
		return nil
	}
	b.groups = slices.DeleteFunc(b.groups, func(other *group) bool { return other == g })
	return g.source.Close(ctx)
}
