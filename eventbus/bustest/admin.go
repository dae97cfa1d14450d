package bustest

import (
	"context"

	"github.com/holdfast/holdfast/transport"
)

// admin adds to the memory broker's what only the wrapper knows.
type admin struct {
	inner transport.Admin
	b     *broker
}

func (a admin) Inspect(ctx context.Context, name string) (transport.GroupStatus, error) {
	a.b.mu.Lock()
	defer a.b.mu.Unlock()
	s, err := a.inner.Inspect(ctx, name)
	if err == nil {
		s.Members = a.b.named(name).members
	}
	return s, err
}

func (a admin) Sweep(ctx context.Context, s transport.Sweep) error {
	decide := s.Decide
	s.Decide = func(d transport.Dead) (transport.Fate, bool) {
		a.b.priorities.restore(d.Message)
		return decide(d)
	}
	err := a.inner.Sweep(ctx, s)
	a.b.mu.Lock()
	defer a.b.unlock()
	if g := a.b.named(s.Group); g != nil {
		g.catchUp()
	}
	return err
}

// coordinator is the memory broker's, except that notes travel by the clock, where Wait knows of them.
type coordinator struct {
	transport.Coordinator
	b *broker
}

func (c coordinator) Join(_ context.Context, name string, receive func([]byte)) (transport.Broadcast, error) {
	b := c.b
	b.mu.Lock()
	defer b.mu.Unlock()
	receivers := &b.named(name).receivers
	receivers.Store(&receive, nil)
	return transport.Broadcast{Close: func() { receivers.Delete(&receive) }, Send: func(note []byte) {
		b.AfterFunc(0, func() {
			receivers.Range(func(receive, _ any) bool { (*receive.(*func([]byte)))(note); return true })
		})
	}}, nil
}
