package bustest

import (
	"context"
	"crypto/rand"
	"sync"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
)

// replies is the memory broker's request/reply, with a named broker's addresses and limits.
type replies struct {
	inner     transport.Replies
	limits    *limits.Broker
	addresses sync.Map // the memory broker's, by those that were given out
}

func (r *replies) Listen(ctx context.Context, receive func(*transport.Message)) (transport.ReplyBox, error) {
	box, err := r.inner.Listen(ctx, receive)
	if err != nil {
		return box, err
	}
	address := r.limits.InboxPrefix + rand.Text()
	r.addresses.Store(address, box.Address)
	return transport.ReplyBox{Address: address, Open: box.Open}, nil
}

func (r *replies) Reply(ctx context.Context, address string, m *transport.Message) error {
	m, err := event.Prepare(m)
	if err != nil {
		return err
	}
	if err := r.limits.CheckReply(m); err != nil {
		return err
	}
	if inner, ok := r.addresses.Load(address); ok {
		address = inner.(string)
	}
	return r.inner.Reply(ctx, address, m)
}
