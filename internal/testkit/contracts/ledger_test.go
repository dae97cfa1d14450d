package contracts

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

var oneRetry = eventbus.RetryPolicy{Retries: new(1), Delays: []time.Duration{100 * time.Millisecond}}

// names are what encryption binds an event to.
type names struct{ topic, id string }

func namesOf(m *eventbus.Message) names { return names{m.Topic, m.ID} }

// stage is how far an event had come when a handler was given it.
type stage string

const (
	firstAttempt stage = "first attempt"
	retried      stage = "retry"
	replayed     stage = "replay"
)

type visit struct {
	names
	stage stage
}

// ledger is a handler that fails each event until it is a dead letter, and accepts its replay.
type ledger struct {
	spared names // an event that it accepts at once
	visits check.Record[visit]
}

// handle fails with an error that has quote in it.
func (l *ledger) handle(ctx context.Context, quote string) error {
	d := eventbus.DeliveryFrom(ctx)
	v := visit{namesOf(d.Message), firstAttempt}
	switch {
	case !d.DeadAt.IsZero():
		v.stage = replayed
	case d.Attempt > 1:
		v.stage = retried
	}
	if l.visits.Add(v); v.stage == replayed || v.names == l.spared {
		return nil
	}
	return fmt.Errorf("cannot take %s", quote)
}

// seeThrough waits until each of the events has been retried and dead-lettered, replays it, and waits until it is
// accepted. It returns the dead letters.
func (l *ledger) seeThrough(r *rig, g eventbus.Group, events []names) (letters []eventbus.Dead) {
	r.Helper()
	await := func(v visit) {
		check.Eventually(r, fmt.Sprintf("the %s of %q", v.stage, v.names), func() bool { return slices.Contains(l.visits.All(), v) })
	}
	failing := slices.DeleteFunc(slices.Clone(events), func(e names) bool { return e == l.spared })
	check.Eventually(r, "each event to be a dead letter", func() bool {
		letters = r.dead(g)
		for _, d := range letters {
			if d.Attempts != 2 || !slices.Contains(events, namesOf(d.Message)) {
				r.Fatalf("%q died at attempt %d: %s", namesOf(d.Message), d.Attempts, d.Cause)
			}
		}
		return !slices.ContainsFunc(failing, func(e names) bool {
			return !slices.ContainsFunc(letters, func(d eventbus.Dead) bool { return namesOf(d.Message) == e })
		})
	})
	_, err := g.Replay(r.ctx, eventbus.DeadFilter{All: true})
	check.OK(r, err)
	for _, e := range events {
		if await(visit{e, firstAttempt}); e != l.spared {
			await(visit{e, retried})
			await(visit{e, replayed})
		}
	}
	return letters
}
