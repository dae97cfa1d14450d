package kafka

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
)

const (
	// A broker sends an answer's first batch whole, whatever its size.
	partitionBytes    = 256 << 10
	maxPartitionBytes = 1 << 20 // for a consumer whose budget has room for it
	fetchBytes        = 4 << 20

	// After an answer, readers that are at their partition's end have this long to get into the next long poll.
	maxLinger = time.Millisecond
)

// poll is one of a fetcher's two loops. The long one waits at the broker until any partition has records.
// Nothing can be added to it meanwhile, so the short one serves those that come too late.
type poll int

const (
	long poll = iota
	short
)

var polls = [...]struct {
	purpose
	wait time.Duration
}{long: {forLongFetches, time.Second}, short: {forShortFetches, 25 * time.Millisecond}}

// fetcher reads from one broker for all of a session's readers.
type fetcher struct {
	s        *session
	addr     string
	back     chan struct{}   // ends a linger
	sessions [2]fetchSession // by poll

	mu       sync.Mutex
	reads    []*read // the oldest first, since only an answer's first batch may be of any size
	running  [2]bool
	out      [2]map[partition]place // what each poll has asked for; nil unless it is out
	expected int                    // readers to linger for
	turn     int64
}

type place struct {
	partition
	offset int64
	epoch  int32 // of the leader
}

// wish is for up to so many bytes from a place on.
type wish struct {
	place
	bytes int
}

// read is one reader's wish. Those at one place share a fetch.
type read struct {
	wish
	budget *budget     // nil for none
	in     [2]bool     // the polls that it is in now
	idle   bool        // a poll has found nothing for it
	dry    atomic.Bool // and has said that there is nothing
	turn   int64       // of its last poll, or the last before it came
	done   chan struct{}
	got    batches
	err    error
}

func (s *session) fetcher(addr string) *fetcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fetchers[addr] == nil {
		s.fetchers[addr] = &fetcher{s: s, addr: addr, back: make(chan struct{}, 1)}
	}
	return s.fetchers[addr]
}

// fetch waits until there is something past a place, which may be only markers or aborted records. It asks for
// nothing while b is full, and counts its result as packed there.
func (f *fetcher) fetch(ctx context.Context, at wish, b *budget) (batches, error) {
	if !f.s.enter() {
		return batches{}, context.Cause(f.s.ctx)
	}
	r := &read{wish: at, budget: b, done: make(chan struct{})}
	f.mu.Lock()
	r.turn, f.reads = f.turn, append(f.reads, r)
	for p, out := range f.out {
		if there, asked := out[at.partition]; asked && there == at.place && f.affords(r) {
			r.in[p] = true
		}
	}
	if !r.in[long] {
		f.start()
	}
	if f.expected--; f.expected == 0 {
		pace.Signal(f.back)
	}
	f.mu.Unlock()
	f.s.workers.Done()

	if b == nil { // a claim has no timeout
		progress.Follow(ctx, f.meter(r))
	}
	select {
	case <-r.done:
		return r.got, r.err
	case <-ctx.Done():
	case <-f.s.ctx.Done(): // no loop runs for a read whose budget is full
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	r.finish(batches{}, f.s.broken(ctx, f.addr, ctx.Err()))
	return r.got, r.err
}

// meter moves while answers come that may have r's records, or are ahead of them.
func (f *fetcher) meter(r *read) progress.Meter {
	fetching := f.s.pool.meter(route{}, func(on route) bool {
		return on == route{f.addr, forLongFetches} || on == route{f.addr, forShortFetches}
	})
	return func() uint64 {
		if r.dry.Load() {
			return 0
		}
		return fetching()
	}
}

// affords reports whether r's reader has room for more. If not, the loops start again once it has.
func (f *fetcher) affords(r *read) bool {
	return r.budget == nil || r.budget.hasRoom(packed) || r.budget.roomOr(packed, f, f.resume)
}

func (f *fetcher) resume() {
	if f.s.enter() {
		defer f.s.workers.Done()
		f.mu.Lock()
		defer f.mu.Unlock()
		f.start()
	}
}

// start runs the loops that may have work. It needs mu held, by one of the session's workers.
func (f *fetcher) start() {
	for p, needed := range [...]bool{long: true, short: f.out[long] != nil} {
		if needed && !f.running[p] {
			f.running[p] = true
			f.s.workers.Go(func() { f.run(poll(p)) })
		}
	}
}

func (f *fetcher) run(p poll) {
	for asked := f.pick(p); len(asked) > 0; asked = f.pick(p) {
		began := time.Now()
		answer, err := callOn[*fetchAnswer](f.s.ctx, f.s, route{f.addr, polls[p].purpose}, polls[p].wait+requestTimeout, f.sessions[p].request(asked, polls[p].wait))
		if err == nil {
			err = refusal(answer.ErrorCode, "")
		}
		if f.sessions[p].note(answer, err) {
			answer, err = &fetchAnswer{}, nil
		}
		switch served, linger := f.deliver(p, answer, err); {
		case linger:
			select {
			case <-f.back:
			case <-time.After(maxLinger):
			}
		case !served: // a broker need not wait
			pace.Sleep(f.s.ctx, polls[short].wait-time.Since(began))
		}
	}
}

// pick returns the wishes for a poll, and ends its loop if there are none. A request can name a partition
// only once, so its readers at different offsets take turns.
func (f *fetcher) pick(p poll) []wish {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reads = slices.DeleteFunc(f.reads, func(r *read) bool {
		if now := f.s.known(r.topic).leaders; int(r.index) < len(now) && now[r.index] != (leader{f.addr, r.epoch}) {
			r.finish(batches{}, refusal(int16(kafkago.NotLeaderForPartition), "")) // a deposed leader may never say so
		}
		return pace.Closed(r.done)
	})
	var free []*read
	chosen := map[partition]*read{}
	for _, r := range f.reads {
		if (p == short && f.out[long] != nil && !r.in[long] || p == long && (r.idle || !r.in[short])) && f.affords(r) {
			if free = append(free, r); chosen[r.partition] == nil || r.turn < chosen[r.partition].turn {
				chosen[r.partition] = r
			}
		}
	}
	if f.running[p] = len(free) > 0; !f.running[p] {
		return nil
	}
	f.turn++
	asked, served := make([]wish, 0, len(chosen)), 0
	f.out[p] = make(map[partition]place, len(chosen))
	for _, r := range free {
		if chosen[r.partition].place == r.place {
			r.in[p], r.turn = true, f.turn
			served++
		}
		if chosen[r.partition] == r {
			f.out[p][r.partition], asked = r.place, append(asked, r.wish)
		}
	}
	if p == long && served < len(f.reads) {
		f.start()
	}
	return asked
}

// deliver finishes the reads that got something. The others stay, as do all after a throttled fetch.
func (f *fetcher) deliver(p poll, answer *fetchAnswer, err error) (served, linger bool) {
	answers := map[partition]*fetchPartition{}
	if err == nil {
		for _, t := range answer.Topics {
			for i := range t.Partitions {
				answers[partition{t.Name, t.Partitions[i].Index}] = &t.Partitions[i]
			}
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.out[p] = nil
	atEnd := 0
	for _, r := range f.reads {
		if !r.in[p] {
			continue
		}
		r.in[p] = false
		switch got := answers[r.partition]; {
		case err != nil:
			r.finish(batches{}, err)
		case got == nil:
			r.idle = true
			continue
		case got.ErrorCode != 0:
			r.finish(batches{}, refusal(got.ErrorCode, ""))
		case firstBatch(got.Batches) == nil:
			r.idle = got.LastStableOffset <= r.offset
			if r.dry.Store(r.idle); !r.idle { // it may need to be first, and a session keeps an order of its own
				f.sessions[p].restart()
			}
			continue
		default:
			if len(got.Batches) < partitionBytes/8 {
				atEnd++
			}
			r.finish(batches{got.Batches, slices.Clone(got.Aborted)}, nil)
		}
		served = true
	}
	if p == short {
		f.start()
		return served, false
	}
	f.expected = atEnd
	select {
	case <-f.back:
	default:
	}
	return served, atEnd > 0
}

// finish needs the fetcher's mu held. A read that is in both polls keeps its first result.
func (r *read) finish(got batches, err error) {
	if !pace.Closed(r.done) {
		r.got, r.err = got, err
		r.budget.add(packed, len(got.data))
		close(r.done)
	}
}
