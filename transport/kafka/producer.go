package kafka

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/window"
)

const (
	maxStreams = 100_000

	// doubtMemory is how long, at least, a connected producer remembers a batch whose answer was lost.
	doubtMemory = 10 * time.Minute
)

// producer sends the batches of all calls. It outlives sessions, so that an answer that an outage took
// causes no repeat.
type producer struct {
	denied atomic.Bool // the observer has heard that there is no idempotence

	mu      sync.Mutex
	streams map[partition]*stream
	outlets map[string]*outlet // by address, while they have work
}

// produce gives an outcome to each of the batches that has no error yet. Those of one partition are
// stored in order, and none is stored behind one that the broker did not store.
func (s *session) produce(ctx context.Context, call *window.Call, batches []*batch) {
	batches = slices.DeleteFunc(slices.Clone(batches), func(b *batch) bool { return b.err != nil })
	if len(batches) == 0 {
		return
	}
	id, err := s.identify(ctx)
	ended := make(chan *batch, len(batches))
	for _, b := range batches {
		b.from, b.ended = id, ended
	}
	if err == nil && ctx.Err() != nil {
		err = event.Interrupted(ctx)
	}
	p := &s.t.producer
	if err == nil {
		s.followProducing(ctx)
		err = p.submit(s, batches)
	}
	if err != nil {
		for _, b := range batches {
			b.err = err
		}
		return
	}
	call.Written()
	for left := len(batches); left > 0; left-- {
		var b *batch
		select {
		case b = <-ended:
		case <-ctx.Done():
			p.withdraw(batches, event.Interrupted(ctx))
			return
		}
		if b.err != nil {
			continue
		}
		progress.Note(ctx)
		for _, o := range b.records {
			o.step.Confirm()
		}
		if left > 1 && len(ended) == 0 {
			call.Report()
		}
	}
}

func (p *producer) submit(s *session, batches []*batch) error {
	if !s.enter() {
		return context.Cause(s.ctx)
	}
	defer s.workers.Done()
	p.mu.Lock()
	defer p.mu.Unlock()
	if batches[0].from.spent.Load() {
		return errAgain
	}
	repeats := map[partition]bool{}
	for _, b := range batches {
		if p.streams[b.partition] == nil {
			p.streams[b.partition] = &stream{partition: b.partition, run: new(window.Way)}
		}
		if st := p.streams[b.partition]; !b.enter(st.run) {
			b.finish(window.ErrAgain)
		} else if st.recognize(b); b.repeats {
			repeats[b.partition] = true
		}
	}
	for _, b := range batches {
		st := p.streams[b.partition]
		if b.done {
			continue
		}
		if repeats[b.partition] { // it will be handed back, and the next batch would pass it
			b.leave(len(b.records))
		}
		if st.airborne == 0 {
			st.leader = b.leader
		}
		b.repeats, st.waiting = repeats[b.partition], append(st.waiting, b)
		if p.outlets[st.leader] == nil {
			p.outlets[st.leader] = &outlet{streams: map[*stream]struct{}{}}
		}
		p.outlets[st.leader].streams[st] = struct{}{}
		st.review()
		p.wake(s, st.leader)
	}
	return nil
}

// withdraw gives err to those of a call's batches that have no outcome. One that is on its way goes on.
func (p *producer) withdraw(batches []*batch, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range batches {
		st := p.streams[b.partition]
		if b.done {
			continue
		}
		if i := slices.Index(st.waiting, b); i >= 0 {
			st.cut(i, func(later *batch) error {
				if later.ended == b.ended {
					return err
				}
				return errAgain
			})
			continue
		}
		f := st.flights[slices.IndexFunc(st.flights, func(f *flight) bool { return slices.Contains(f.owners, b) })]
		f.doubtful = f.doubtful || !f.airborne // it may be kept, and sent again
		f.owners = slices.DeleteFunc(f.owners, func(owner *batch) bool { return owner == b })
		f.disown(b, err)
	}
	for _, b := range batches {
		if st := p.streams[b.partition]; st != nil { // a repeat may now be first
			st.review()
		}
	}
}

// forget lets go of old doubts, and of the streams that no identity needs. current may be nil.
func (p *producer) forget(current *identity) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.streams) > maxStreams && current != nil {
		current.spent.Store(true)
	}
	for key, st := range p.streams {
		if time.Since(st.doubted) < doubtMemory {
			continue
		}
		if st.earlier = nil; len(st.waiting) > 0 || st.airborne > 0 {
			continue
		}
		if len(st.flights) > 0 {
			st.from.spent.Store(true)
		}
		if st.from == nil || st.from.spent.Load() {
			delete(p.streams, key)
		}
	}
}
