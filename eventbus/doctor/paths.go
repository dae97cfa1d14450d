package doctor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

var pathNames = []string{exam.Publish, exam.Backlog, exam.Redelivery, exam.Retry, exam.DeadLetter, exam.Replay, exam.Delay, exam.Order}

const (
	wait      = time.Second           // of a retry, and of a delayed event
	tolerance = 50 * time.Millisecond // for a broker's rounding
	cause     = "a test of the doctor's"
)

// enter is the first use of the scratch namespace.
func (g *group) enter(ctx context.Context) outcome {
	return outcome{check: exam.Scratch, detail: "the account can make a group and publish to it", err: g.begin(ctx, g.events(1))}
}

// deliver receives what enter and link have sent.
func (g *group) deliver(ctx context.Context) []outcome {
	return g.result(exam.Publish, g.receive(ctx, unchanged), "events are confirmed, and delivered as they were sent")
}

func unchanged(d *transport.Delivery, sent *transport.Message) (transport.Settlement, error) {
	m := d.Message
	if m.Topic != sent.Topic || m.Key != sent.Key || !bytes.Equal(m.Body, sent.Body) || m.Headers["doctor"] != sent.ID {
		return ack, errors.New("an event came with another topic, key, body or header than it was sent with")
	}
	return ack, nil
}

// backlog has events wait for a group that has no member.
func (g *group) backlog(ctx context.Context) []outcome {
	err := g.join(ctx)
	if err == nil {
		err = g.call(ctx, g.member.Close)
	}
	for batch := range slices.Chunk(g.events(exam.Burst), exam.Burst/4) { // one burst may overshoot a limit
		if err == nil {
			err = g.send(ctx, batch...)
		}
	}
	if err == nil {
		pace.Sleep(ctx, exam.Rest)
		err = g.join(ctx)
	}
	if err == nil {
		err = g.receive(ctx, unchanged)
	}
	return g.result(exam.Backlog, err, "%d events waited %v for a stopped group", exam.Burst, exam.Rest)
}

// redeliver hands an event back again and again, as restarts and lost connections do.
func (g *group) redeliver(ctx context.Context) []outcome {
	released := 0
	err := g.begin(ctx, g.events(1))
	if err == nil {
		err = g.receive(ctx, func(*transport.Delivery, *transport.Message) (transport.Settlement, error) {
			if released == exam.Releases {
				return ack, nil
			}
			released++
			return transport.Settlement{Action: transport.Release}, nil
		})
	}
	if err != nil && released > 0 {
		err = fmt.Errorf("an event did not come again after delivery %d: %w", released, err)
	}
	return g.result(exam.Redelivery, err, "an event that was handed back %d times came again", exam.Releases)
}

func (g *group) retry(ctx context.Context) []outcome {
	var due time.Time
	g.sub.Delays = []time.Duration{wait}
	err := g.begin(ctx, g.events(1))
	if err == nil {
		err = g.receive(ctx, func(d *transport.Delivery, sent *transport.Message) (transport.Settlement, error) {
			if d.Retries == 0 {
				due = cmp.Or(due, time.Now().Add(wait))
				return transport.Settlement{Action: transport.Retry, Delay: wait, Retries: 1}, nil
			}
			verdict, err := unchanged(d, sent)
			return verdict, cmp.Or(err, punctual(due))
		})
	}
	if err != nil && !due.IsZero() {
		err = fmt.Errorf("a retry of %v: %w", wait, err)
	}
	return g.result(exam.Retry, err, "a retry came back after %v, and no sooner", wait)
}

func punctual(due time.Time) error {
	if ahead := time.Until(due); ahead > tolerance {
		return fmt.Errorf("%w, by %v", exam.ErrEarly, ahead.Round(time.Millisecond))
	}
	return nil
}

func (g *group) buryAndReplay(ctx context.Context) []outcome {
	events := g.events(1)
	err := g.bury(ctx, events)
	buried := g.result(exam.DeadLetter, err, "a dead letter was stored, and listed with its cause")
	if err != nil {
		return append(buried, outcome{check: exam.Replay, status: exam.Unchecked, detail: "there is no dead letter to replay"})
	}
	return append(buried, g.result(exam.Replay, g.replay(ctx, events[0]), "a replayed dead letter came back to its group")...)
}

func (g *group) bury(ctx context.Context, events []*transport.Message) error {
	if err := g.begin(ctx, events); err != nil {
		return err
	}
	if err := g.receive(ctx, func(*transport.Delivery, *transport.Message) (transport.Settlement, error) {
		return transport.Settlement{Action: transport.DeadLetter, Cause: cause}, nil
	}); err != nil {
		return err
	}
	pace.Sleep(ctx, exam.Rest)
	return g.findDead(ctx, transport.Keep)
}

func (g *group) findDead(ctx context.Context, fate transport.Fate) error {
	letters, err := g.sweep(ctx, fate)
	if err == nil && !slices.ContainsFunc(letters, func(d transport.Dead) bool { return d.Cause == cause }) {
		return fmt.Errorf("the dead letter is gone from the listing: %w", &exam.LostError{Confirmed: 1})
	}
	return err
}

func (g *group) replay(ctx context.Context, event *transport.Message) error {
	if err := g.findDead(ctx, transport.Replay); err != nil {
		return err
	}
	g.awaited[event.ID] = event
	return g.receive(ctx, unchanged)
}

// delay sends more events than a jammed queue lets through before it stops, which on RabbitMQ is 33.
func (g *group) delay(ctx context.Context) []outcome {
	if g.Scratch.Capabilities().MaxDeliverAfter < wait {
		return []outcome{{check: exam.Delay, status: exam.Unsupported, detail: "this transport has no delayed publish"}}
	}
	err := g.join(ctx)
	// The first event has the way prepared, which may use up its delay.
	for _, n := range []int{1, exam.Burst / 2} {
		if err != nil {
			break
		}
		events := g.events(n)
		for _, m := range events {
			m.DeliverAt = time.Now().Add(wait)
		}
		err = g.send(ctx, events...)
	}
	if err == nil {
		err = g.receive(ctx, func(d *transport.Delivery, sent *transport.Message) (transport.Settlement, error) {
			verdict, err := unchanged(d, sent)
			return verdict, cmp.Or(err, punctual(sent.DeliverAt))
		})
	}
	return g.result(exam.Delay, err, "%d delayed events came after %v, and no sooner", g.made, wait)
}

func (g *group) order(ctx context.Context) []outcome {
	const keys, each = 8, 5
	if g.Scratch.Capabilities().MaxHold == 0 {
		return []outcome{{check: exam.Order, status: exam.Unsupported, detail: "this transport has no ordered groups"}}
	}
	g.sub.Ordered, g.sub.Partitions = true, 2
	events := g.events(keys * each)
	for i, m := range events {
		m.Key, m.Version = strconv.Itoa(i%keys), int64(i+1)
	}
	latest := map[string]int64{}
	err := g.begin(ctx, events)
	if err == nil {
		err = g.receive(ctx, func(_ *transport.Delivery, sent *transport.Message) (transport.Settlement, error) {
			if sent.Version < latest[sent.Key] {
				return ack, fmt.Errorf("event %d came after event %d of the same key", sent.Version, latest[sent.Key])
			}
			latest[sent.Key] = sent.Version
			return ack, nil
		})
	}
	return g.result(exam.Order, err, "the events of %d keys came in order", keys)
}
