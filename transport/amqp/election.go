package amqp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/driver/halt"
	"github.com/holdfast/holdfast/transport"
)

// A quorum queue that is electing a leader nacks what a new channel sends it, just as a full one does. The
// loss of a node brings both the election and the new channel, so for this long after a reconnect a nack
// counts as an outage.
const electionTime = 15 * time.Second

var errElecting = fmt.Errorf("%w: the broker did not store the message: a queue that it routes to is full, or has no leader yet", transport.ErrUnavailable)

func (s *session) mayBeElecting() bool { return time.Now().Before(s.electedBy) }

// sendEvents is [lane.send], except that a nack which an election may explain can be sent again. While
// one may, the call stays alone in its window, so that no more events can pass a nacked one.
func (s *session) sendEvents(ctx context.Context, call *window.Call, l *lane, msgs []*transport.Message, outs []outgoing, errs []error) {
	if !s.mayBeElecting() {
		l.send(ctx, call, outs, errs)
		return
	}
	if s.nacked.Load() {
		sendInWaves(ctx, l, msgs, outs, errs)
	} else {
		l.send(ctx, nil, outs, errs)
	}
	again := resendable(msgs, errs)
	for _, i := range again {
		errs[i] = event.MayArrive(errElecting)
	}
	if len(again) > 0 {
		s.nacked.Store(true)
		go func() { _ = l.ch.Close() }() // on 3.10 a channel can go on nacking after the election
	}
}

// resendable returns the indexes of the nacked events that no later event of their key may have overtaken. Sending
// another again could break the order.
func resendable(msgs []*transport.Message, errs []error) (indexes []int) {
	if !slices.ContainsFunc(errs, func(err error) bool { return errors.Is(err, errNacked) }) {
		return nil
	}
	overtaken := map[string]bool{} // by key
	for i, m := range slices.Backward(msgs) {
		switch {
		case errs[i] == nil, transport.MayHaveArrived(errs[i]) && errors.Is(errs[i], transport.ErrUnavailable):
			overtaken[m.Key] = true
		case errors.Is(errs[i], errNacked) && !overtaken[m.Key]:
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// sendInWaves keeps one event of a key unconfirmed, so that none passes a nacked one as the election ends.
func sendInWaves(ctx context.Context, l *lane, msgs []*transport.Message, outs []outgoing, errs []error) {
	var waves [][]int
	depth := map[string]int{}
	for i, m := range msgs {
		if depth[m.Key] == len(waves) {
			waves = append(waves, nil)
		}
		waves[depth[m.Key]] = append(waves[depth[m.Key]], i)
		depth[m.Key]++
	}
	var stopped halt.Keys
	for _, wave := range waves {
		var sent []int
		var batch []outgoing
		for _, i := range wave {
			if errs[i] = stopped.Err(msgs[i].Key); errs[i] == nil {
				sent, batch = append(sent, i), append(batch, outs[i])
			}
		}
		outcomes := make([]error, len(batch))
		l.send(ctx, nil, batch, outcomes)
		for j, i := range sent {
			if errs[i] = outcomes[j]; errors.Is(errs[i], errNacked) || errors.Is(errs[i], transport.ErrUnavailable) {
				stopped.Stop(msgs[i].Key, errUnconfirmed)
			}
		}
	}
}

// errUnconfirmed has no class, so the events behind a nacked one are unavailable too, and can be sent again.
var errUnconfirmed = errors.New("it was not confirmed")
