package outbox

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/internal/core/window"
)

const (
	// The relay's bounds, in batches.
	batchesOfKey    = 3
	batchesInFlight = 4
	batchesHeld     = 10
)

// pump reads, sends and marks rows, all three at once. Its state belongs to the goroutine of run. Each statement and
// each Publish call has a goroutine of its own, which hands its result back through steps.
type pump struct {
	*Relay
	term   *leader.Term
	woken  <-chan struct{}
	worked func() // is called when the database has answered

	steps chan func()
	done  chan struct{} // closed when run returns
	jobs  int           // goroutines that have yet to hand back their result
	err   error         // why it is stopping

	held      map[int64]struct{} // the seqs that it has read, and has neither marked nor let go
	heldBytes int
	byKey     map[string]*key
	lastSeq   uint64

	reader
	sender
	marker
}

// key is what the pump holds of one key.
type key struct {
	held, unsent int

	// failed is the Seq of its first row that has failed, or 0. Later rows are let go, and it is read again only when
	// none is held.
	failed uint64
}

func newPump(r *Relay, t *leader.Term, woken <-chan struct{}, worked func()) *pump {
	p := &pump{
		Relay: r, term: t, woken: woken, worked: worked, steps: make(chan func()), done: make(chan struct{}),
		held: map[int64]struct{}{}, byKey: map[string]*key{},
	}
	p.floor.relay = r
	p.window.Bound = window.Size{Events: batchesInFlight * r.cfg.BatchSize, Bytes: maxBatchBytes}
	p.window.KeyBound = window.Size{Events: batchesOfKey * r.cfg.BatchSize, Bytes: maxBatchBytes * batchesOfKey / batchesInFlight}
	return p
}

// run works until ctx ends or something fails, and then waits for its calls and marks what they have sent.
func (p *pump) run(ctx context.Context) error {
	defer close(p.done)
	timer := time.NewTimer(time.Hour) // never due already: see pace.AfterFunc
	defer timer.Stop()
	ended := ctx.Done()
	for {
		p.stop(cmp.Or(p.term.Err(), ctx.Err()))
		now := time.Now()
		p.startSending(ctx)
		due := []time.Time{p.startMarking(ctx, now), p.startReading(ctx, now)}
		if p.err != nil && p.jobs == 0 {
			return p.err
		}
		if due = slices.DeleteFunc(due, time.Time.IsZero); len(due) > 0 {
			timer.Reset(slices.MinFunc(due, time.Time.Compare).Sub(now))
		}
		select {
		case step := <-p.steps:
			step()
		case <-p.woken:
			p.readAt, p.wait = time.Time{}, 0
		case <-timer.C:
		case <-ended:
			ended = nil
		}
	}
}

func (p *pump) stop(cause error) { p.err = cmp.Or(p.err, cause) }

// start runs job, and then on the pump's goroutine what it returns.
func (p *pump) start(job func() (then func())) {
	p.jobs++
	go func() {
		then := job()
		p.steps <- func() { p.jobs--; then() }
	}()
}

// take holds rows that were read, or with firstsOnly the first of each key.
func (p *pump) take(rows []*row, firstsOnly bool) {
	for _, w := range rows {
		if p.spoiled[w.Key] {
			continue
		}
		if firstsOnly {
			p.spoiled[w.Key] = true
		}
		p.lastSeq++
		w.Seq, w.Strict, w.Unordered = p.lastSeq, true, w.Key == "" && p.cfg.UnorderedWithoutKey
		p.held[w.seq], p.heldBytes, p.unsent = struct{}{}, p.heldBytes+w.Size, append(p.unsent, w)
		if w.Unordered {
			w.key = new(key)
		} else if w.key = p.byKey[w.Key]; w.key == nil {
			w.key = new(key)
			p.byKey[w.Key] = w.key
		}
		w.key.held++
		w.key.unsent++
	}
}

// release lets go of a row, which the next read may find again unless it was marked.
func (p *pump) release(w *row) {
	delete(p.held, w.seq)
	p.heldBytes -= w.Size
	if w.key.held--; w.key.held == 0 && !w.Unordered {
		delete(p.byKey, w.Key)
	}
	if w.key.held == 0 && w.key.failed != 0 || w.attempts > 0 { // later rows of its key may be free to go
		p.readAt = time.Time{}
	}
}
