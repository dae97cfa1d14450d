package contracts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
)

var answering = []broker{rabbitMQ, natsServer}

func TestEachKindOfEventIsARequestAndAReply(t *testing.T) {
	onEachInTurn(t, answering, func(r *rig) { r.askAndAnswer(append(kinds(), hugeKind())) })
}

func TestSmallEventsAreRequestsAndRepliesOverASlowLink(t *testing.T) {
	onEach(t, field.Far, answering, func(r *rig) { r.askAndAnswer(kinds()) })
}

// askAndAnswer runs in the middle of a rotation: the server encrypts with the new key, and the caller still with the old.
func (r *rig) askAndAnswer(kinds []kind) {
	var sentByCaller, sentByServer tap
	caller := r.busVia(sentByCaller.on(r.link()), eventbus.Config{Payload: r.packer(oldKey, newKey)})
	server := r.busVia(sentByServer.on(r.link()), eventbus.Config{Payload: r.packer(newKey, oldKey)})

	// Only the request is of a topic that is encrypted.
	question, answer := eventbus.NewTopic[note]("patient.asked"), eventbus.NewTopic[note]("open.answered")
	ask := eventbus.NewFunction(question, answer)
	routes := []eventbus.Route{ask.Route(server, func(_ context.Context, n note) (note, error) {
		if n.Text != canary {
			return note{}, fmt.Errorf("cannot take %+v", n)
		}
		return n, nil
	})}
	for _, k := range kinds {
		routes = append(routes, k.answer(r, server))
	}
	r.subscribe(server, eventbus.Subscription{Group: group}, routes...)

	for _, k := range kinds {
		k.request(r, caller)
	}
	echo, err := ask.Request(r.ctx, caller, note{canary})
	check.OK(r, err)
	check.Equal(r, "the reply to an encrypted request", echo, note{canary})
	_, err = ask.Request(r.ctx, caller, note{"not " + canary})
	if remote, ok := errors.AsType[*eventbus.RemoteError](err); !ok {
		r.Errorf("a request that its handler failed ended with %v", err)
	} else {
		check.Contains(r, remote.Text, "cannot take")
		r.checkNoCanary("the error of a request", remote.Text)
	}

	check.OK(r, server.Close(r.ctx))
	r.checkHidden("what the caller sent", sentByCaller.String())
	r.checkHidden("what the server sent", sentByServer.String())
	check.Contains(r, sentByCaller.String(), "aes-256-gcm="+oldKey)
	check.Contains(r, sentByServer.String(), "aes-256-gcm="+newKey)
	r.checkHidden("the log", r.log.String())
	r.checkStore()
}

// tap keeps what a program sends to the broker. No subscriber could see its replies.
type tap struct {
	mu   sync.Mutex
	sent bytes.Buffer
}

func (t *tap) on(l link) link {
	for _, proxy := range l {
		proxy.Tap(func() io.Writer { return t })
	}
	return l
}

func (t *tap) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sent.Write(data)
}

func (t *tap) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sent.String()
}
