package memory

import (
	"context"
	"maps"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

type inbox struct {
	owner   *Transport
	receive func(*transport.Message)
	close   context.CancelCauseFunc
}

// replies implements [transport.Replies].
type replies struct{ t *Transport }

func (r replies) Listen(ctx context.Context, receive func(*transport.Message)) (transport.ReplyBox, error) {
	b := r.t.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := r.t.connect(ctx); err != nil {
		return transport.ReplyBox{}, err
	}
	address := event.NewID()
	open, closeIt := context.WithCancelCause(context.Background())
	b.inboxes[address] = &inbox{owner: r.t, receive: receive, close: closeIt}
	return transport.ReplyBox{Address: address, Open: open}, nil
}

func (r replies) Reply(ctx context.Context, address string, m *transport.Message) error {
	m, err := event.Prepare(m)
	if err != nil {
		return err
	}
	b := r.t.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := r.t.connect(ctx); err != nil {
		return event.NotSent(err)
	}
	if in := b.inboxes[address]; in != nil {
		in.receive(m)
	}
	return nil
}

// closeInboxes closes those of owner, or all if that is nil.
func (b *broker) closeInboxes(cause error, owner *Transport) {
	maps.DeleteFunc(b.inboxes, func(_ string, in *inbox) bool {
		closing := owner == nil || in.owner == owner
		if closing {
			in.close(cause)
		}
		return closing
	})
}
