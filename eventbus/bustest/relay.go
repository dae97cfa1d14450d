package bustest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/pace"
)

const (
	relayPoll = 5 * time.Millisecond

	// queryTimeout is not the Patience, which a test may set lower than a busy database can meet.
	queryTimeout = 30 * time.Second
)

// Relay sends an outbox's rows to the bus until the test ends. [Bus.Wait] and [Bus.Advance] then also wait for every
// committed row, and fail the test if one is parked. The outbox's tables must exist.
//
// The outbox's delayed events, and so a saga's timers, come due by the database's clock, which Wait does not move. For that
// reason Relay cannot run in a [testing/synctest] bubble.
func (b *Bus) Relay(box *outbox.Outbox) {
	b.t.Helper()
	switch {
	case box == nil:
		b.t.Fatalf("bustest: Relay needs an outbox, and it is nil")
	case inBubble():
		b.t.Fatalf("bustest: Relay needs the real clock; call it outside synctest.Test")
	}
	checking, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	if err := box.Check(checking); err != nil {
		b.t.Fatalf("bustest: Relay: %v", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &relay{box: box, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		r.err = box.Serve(ctx, b.Bus, outbox.RelayConfig{Poll: relayPoll, RetryDelay: relayPoll})
	}()
	b.t.Cleanup(func() { stop(); <-r.ended })
	b.relays = append(b.relays, r)
}

type relay struct {
	box   *outbox.Outbox
	ended chan struct{}
	err   error // why, once it has ended
}

// unsent returns the status of an outbox that has rows to send, or nil if none has.
func (b *Bus) unsent() (*eventbus.OutboxHealth, error) {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	for _, r := range b.relays {
		switch s, err := r.box.Status(ctx); {
		case err != nil:
			return nil, err
		case s.Backlog == 0:
		case pace.Closed(r.ended):
			return nil, fmt.Errorf("the relay of outbox %s has stopped: %w", s.Table, r.err)
		default:
			return &s, r.parked(ctx, s)
		}
	}
	return nil, nil
}

// parked returns an error if the outbox has a row that will never be sent.
func (r *relay) parked(ctx context.Context, s eventbus.OutboxHealth) error {
	if s.Parked == 0 {
		return nil
	}
	failures, err := r.box.Failures(ctx)
	if i := slices.IndexFunc(failures, func(f outbox.Failure) bool { return f.State == outbox.Parked }); i >= 0 {
		return fmt.Errorf("outbox %s has parked an event on %q: %s", s.Table, failures[i].Topic, failures[i].Cause)
	}
	return err
}
