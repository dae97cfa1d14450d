package bustest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Wait returns once the bus is idle: every event published so far, and all that follows from it, is handled
// or dead-lettered. That includes retries, postponements, delayed events, a batch's Wait, a rate and a breaker's
// probes, which come due only during Wait and [Bus.Advance]. Events of a group that is paused or has no member stay
// where they are. It waits for an outbox only after [Bus.Relay].
//
// Whenever nothing is running, Wait skips to the next delay's end. In a [testing/synctest] bubble it sleeps
// instead, so that handlers see the time pass.
//
// It fails the test if an event is delivered 1,000 times, or at [Config.MaxEvents] or [Config.Patience].
func (b *Bus) Wait() {
	b.t.Helper()
	if err := b.work(time.Time{}); err != nil {
		b.t.Fatalf("bustest: the bus did not become idle: %v", err)
	}
}

// Advance is [Bus.Wait] that lets only d pass, and leaves what is due later. Advance(0) skips no delay.
func (b *Bus) Advance(d time.Duration) {
	b.t.Helper()
	if d < 0 {
		b.t.Fatalf("bustest: Advance was given %v; it cannot be negative", d)
	}
	if err := b.work(b.broker.Now().Add(d)); err != nil {
		b.t.Fatalf("bustest: the bus did not become idle: %v", err)
	}
}

// work runs the broker until end by its clock, or for as long as there is work if end is zero.
func (b *Bus) work(end time.Time) error {
	b.broker.bound(!end.IsZero())
	defer b.broker.bound(false)
	limit := b.broker.progress().published + b.cfg.MaxEvents
	for {
		if err := b.quiet(limit); err != nil {
			return err
		}
		if !b.broker.step(end) {
			return nil
		}
	}
}

func (b *broker) bound(bounded bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bounded = bounded
}

// blockedAfter is how long middleware may run, while other events wait for their batch, before it is taken to be
// waiting for them. The version gate does that.
const blockedAfter = 20 * time.Millisecond

// progress is the broker and its engines at one moment.
type progress struct {
	busy, gathering     bool // gathering is for work that may be waiting for a batch
	published, verdicts int
	steps               uint64
	failure             error
}

func (b *broker) progress() progress {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := progress{published: len(b.published), verdicts: b.verdicts, failure: b.failure}
	for _, m := range b.members {
		if m.activity == nil {
			p.busy = true
			continue
		}
		a := m.activity()
		p.busy = p.busy || a.Busy > a.Gathering || a.Received != m.received || m.next() >= 0
		p.gathering, p.steps = p.gathering || a.Gathering > 0, p.steps+a.Steps
	}
	return p
}

// quiet waits until no handler runs or is about to, and the buffer and the relayed outboxes are empty.
func (b *Bus) quiet(maxPublished int) error {
	patience := time.NewTimer(b.cfg.Patience)
	defer patience.Stop()
	for last := b.broker.progress(); ; {
		now := b.broker.progress()
		if now.verdicts != last.verdicts {
			patience.Reset(b.cfg.Patience)
		}
		switch last = now; {
		case now.failure != nil:
			return now.failure
		case now.published > maxPublished:
			return fmt.Errorf("handlers keep publishing, lately to %q: more than the %d events of Config.MaxEvents", b.broker.lastTopic(), b.cfg.MaxEvents)
		case now.busy:
			select {
			case <-b.broker.changed:
			case <-patience.C:
				return fmt.Errorf("no handler has finished in the %v of Config.Patience; still running: %s", b.cfg.Patience, b.broker.running())
			}
		default:
			if now.gathering {
				time.Sleep(blockedAfter)
			}
			if err := b.drain(); err != nil {
				return err
			}
			box, err := b.unsent()
			switch {
			case err != nil:
				return err
			case box != nil:
				select {
				case <-time.After(relayPoll):
				case <-patience.C:
					return fmt.Errorf("outbox %s still has %d unsent after the %v of Config.Patience; the bus's log says why", box.Table, box.Backlog, b.cfg.Patience)
				}
			case b.broker.progress() == now:
				return nil
			}
		}
	}
}

// drain waits for the buffer.
func (b *Bus) drain() error {
	ctx, cancel := context.WithTimeout(context.Background(), b.cfg.Patience)
	defer cancel()
	if err := b.Flush(ctx); err != nil && ctx.Err() != nil { // a drop is the test's to look for
		return err
	}
	return nil
}

// step lets one waiting thing happen, and reports whether there may be more to do.
func (b *broker) step(end time.Time) bool {
	if b.releaseLate() {
		return true
	}
	due, first := end, b.next(end)
	if first != nil {
		due = first.due
	}
	switch gap := due.Sub(b.Now()); {
	case gap <= 0 && first == nil:
		return false
	case gap <= 0:
		if b.remove(first) {
			first.fire()
		}
	case inBubble():
		time.Sleep(gap)
	default:
		b.skip(gap)
	}
	return true
}

func (b *broker) releaseLate() bool {
	b.mu.Lock()
	defer b.unlock()
	if len(b.late) == 0 {
		return false
	}
	e := b.late[0]
	b.late, e.heldBack = b.late[1:], false
	e.offer()
	return true
}

func (b *broker) lastTopic() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.published[len(b.published)-1].Topic
}

func (b *broker) running() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []string
	for _, h := range b.out {
		if h.running {
			all = append(all, h.String())
		}
	}
	slices.Sort(all)
	return strings.Join(all[:min(len(all), 10)], "; ")
}
