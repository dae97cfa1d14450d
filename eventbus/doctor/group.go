package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/transport"
)

// group is one path's group in the scratch namespace, with a topic of its own. Closing the transport ends its
// member.
type group struct {
	*visit
	sub    transport.Subscription
	member transport.Consumer

	made    int                           // events
	awaited map[string]*transport.Message // confirmed and not yet delivered, by ID
	refusal error                         // the latest for want of room
}

func (v *visit) group(check string) *group {
	name := strings.ReplaceAll(check, " ", "-")
	return &group{
		visit: v, awaited: map[string]*transport.Message{},
		sub: transport.Subscription{Group: name, Topics: []string{"doctor." + name}, Prefetch: exam.Burst},
	}
}

func (g *group) join(ctx context.Context) error {
	return g.call(ctx, func(ctx context.Context) (err error) {
		if g.member, err = g.Scratch.Subscribe(ctx, g.sub); err != nil {
			return fmt.Errorf("subscribe: %w", err)
		}
		return nil
	})
}

// events returns n new events, whose IDs count up. Their keys differ, so that they need no round trip each.
func (g *group) events(n int) []*transport.Message {
	events := make([]*transport.Message, n)
	for i := range events {
		g.made++
		id := strconv.Itoa(g.made)
		events[i] = &transport.Message{
			ID: id, Key: id, Topic: g.sub.Topics[0], Source: "holdfast-doctor", Time: time.Now(),
			ContentType: "application/json", Body: []byte(`{"test":` + id + `}`), Headers: map[string]string{"doctor": id},
		}
	}
	return events
}

// send publishes events. A refusal for want of room loses nothing, so it is an error only if there is nothing
// to wait for.
func (g *group) send(ctx context.Context, events ...*transport.Message) error {
	err := g.call(ctx, func(ctx context.Context) error { return g.Scratch.Publish(ctx, events...) })
	for i, err := range transport.Outcomes(err, len(events)) {
		switch {
		case err == nil:
			g.awaited[events[i].ID] = events[i]
		case errors.Is(err, transport.ErrQuota):
			g.refusal = err
		default:
			return fmt.Errorf("publish: %w", err)
		}
	}
	if len(g.awaited) == 0 {
		return fmt.Errorf("publish: %w", g.refusal)
	}
	return nil
}

// begin joins the group and sends it events.
func (g *group) begin(ctx context.Context, events []*transport.Message) error {
	if err := g.join(ctx); err != nil {
		return err
	}
	return g.send(ctx, events...)
}

// handler says how to settle a delivery of the event that was sent. With an Ack or a DeadLetter, the event
// is no longer awaited.
type handler func(d *transport.Delivery, sent *transport.Message) (transport.Settlement, error)

var ack = transport.Settlement{Action: transport.Ack}

// receive hands each awaited event to handle, until none is left.
func (g *group) receive(ctx context.Context, handle handler) error {
	for confirmed := len(g.awaited); len(g.awaited) > 0; {
		limited, cancel := context.WithTimeout(ctx, g.timeout)
		d, err := g.member.Receive(limited)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return &exam.LostError{Confirmed: confirmed, Delivered: confirmed - len(g.awaited), Dead: g.causes(ctx)}
		} else if err != nil {
			return err
		}
		verdict := ack // for a duplicate
		if sent := g.awaited[d.Message.ID]; sent != nil {
			if verdict, err = handle(d, sent); err != nil {
				return err
			}
		}
		if err := g.call(ctx, func(ctx context.Context) error { return d.Settle(ctx, verdict) }); err != nil {
			return fmt.Errorf("settle: %w", err)
		}
		if slices.Contains([]transport.Action{transport.Ack, transport.DeadLetter}, verdict.Action) {
			delete(g.awaited, d.Message.ID)
		}
	}
	return nil
}

// sweep gives each of the group's dead letters the same fate, and returns them.
func (g *group) sweep(ctx context.Context, fate transport.Fate) (letters []transport.Dead, err error) {
	admin := g.Scratch.Capabilities().Admin
	if admin == nil {
		return nil, fmt.Errorf("%w: this transport cannot inspect dead letters", transport.ErrUnsupported)
	}
	err = g.call(ctx, func(ctx context.Context) error {
		return admin.Sweep(ctx, transport.Sweep{Group: g.sub.Group, Decide: func(d transport.Dead) (transport.Fate, bool) {
			letters = append(letters, d)
			return fate, len(letters) < exam.Burst
		}})
	})
	return letters, err
}

// causes counts the dead letters, where a broker may say why it gave up on an event.
func (g *group) causes(ctx context.Context) map[string]int {
	letters, _ := g.sweep(ctx, transport.Keep) // the loss is reported either way
	counts := map[string]int{}
	for _, d := range letters {
		counts[d.Cause]++
	}
	return counts
}

// result is the outcome of a path that ended with err.
func (g *group) result(check string, err error, format string, args ...any) []outcome {
	o := outcome{check: check, detail: fmt.Sprintf(format, args...), err: err}
	if err == nil && g.refusal != nil {
		o.status, o.err = exam.Note, g.refusal
		o.detail = fmt.Sprintf("the broker refused some of %d test events, and lost none: %v", g.made, g.refusal)
	}
	return []outcome{o}
}
