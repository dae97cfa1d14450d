package kafka

import (
	"context"
	"slices"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/fetch"

	"github.com/holdfast/holdfast/internal/event"
	"github.com/holdfast/holdfast/internal/pace"
)

const (
	partitionBytes = 256 << 10 // a broker sends an answer's first batch whole, whatever its size
	fetchBytes     = 4 << 20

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
	s    *session
	addr string
	back chan struct{} // ends a linger

	mu       sync.Mutex
	reads    []*read // the oldest first, since only an answer's first batch may be of any size
	byPlace  map[place]*read
	running  [2]bool
	waiting  bool // a long poll is out
	expected int  // readers to linger for
	turn     int64
}

type place struct {
	partition
	offset int64
	epoch  int32 // of the leader
}

// read is the wish of one or more readers for the records from a place on.
type read struct {
	place
	readers int
	in      [2]bool // the polls that it is in now
	idle    bool    // a poll has found nothing for it
	turn    int64   // of its last poll, or the last before it came
	done    chan struct{}
	result  func() (fetched, error) // decodes once, on a reader's goroutine
}

func (s *session) fetcher(addr string) *fetcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fetchers[addr] == nil {
		s.fetchers[addr] = &fetcher{s: s, addr: addr, back: make(chan struct{}, 1), byPlace: map[place]*read{}}
	}
	return s.fetchers[addr]
}

// fetch waits until there is something past a place, which may be only markers or aborted records.
func (f *fetcher) fetch(ctx context.Context, at place) (fetched, error) {
	if !f.s.enter() {
		return fetched{}, context.Cause(f.s.ctx)
	}
	f.mu.Lock()
	r := f.byPlace[at]
	if r == nil {
		r = &read{place: at, turn: f.turn, done: make(chan struct{})}
		f.byPlace[at], f.reads = r, append(f.reads, r)
		f.start()
	}
	r.readers++
	if f.expected--; f.expected == 0 {
		pace.Signal(f.back)
	}
	f.mu.Unlock()
	f.s.workers.Done()

	if pace.Wait(ctx, r.done) {
		return r.result()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.readers--; r.readers == 0 {
		f.fail(r, ctx.Err())
	}
	return fetched{}, event.Interrupted(ctx)
}

// start runs the loops that may have work. It needs mu held, by one of the session's workers.
func (f *fetcher) start() {
	for p, needed := range [...]bool{long: true, short: f.waiting} {
		if needed && !f.running[p] {
			f.running[p] = true
			f.s.workers.Go(func() { f.run(poll(p)) })
		}
	}
}

func (f *fetcher) run(p poll) {
	for asked := f.pick(p); len(asked) > 0; asked = f.pick(p) {
		began := time.Now()
		answer, err := callOn[*fetchAnswer](f.s.ctx, f.s, route{f.addr, polls[p].purpose}, polls[p].wait+requestTimeout, fetchRequest(asked, polls[p].wait))
		if err == nil {
			err = refusal(answer.ErrorCode, "")
		}
		switch served, linger := f.deliver(p, asked, answer, err); {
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

// pick returns the reads for a poll, and ends its loop if there are none. A request can name a partition
// only once, so its readers at different offsets take turns.
func (f *fetcher) pick(p poll) []*read {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reads = slices.DeleteFunc(f.reads, func(r *read) bool {
		if now := f.s.known(r.topic).leaders; int(r.index) < len(now) && now[r.index] != (leader{f.addr, r.epoch}) {
			f.fail(r, refusal(int16(kafkago.NotLeaderForPartition), "")) // a deposed leader may never say so
		}
		return pace.Closed(r.done)
	})
	chosen := map[partition]*read{}
	for _, r := range f.reads {
		free := p == short && f.waiting && !r.in[long] || p == long && (r.idle || !r.in[short])
		if rival := chosen[r.partition]; free && (rival == nil || r.turn < rival.turn) {
			chosen[r.partition] = r
		}
	}
	f.turn++
	asked := make([]*read, 0, len(chosen))
	for _, r := range f.reads {
		if chosen[r.partition] == r {
			r.in[p], r.turn, asked = true, f.turn, append(asked, r)
		}
	}
	if f.running[p] = len(asked) > 0; p == long && f.running[p] {
		if f.waiting = true; len(asked) < len(f.reads) {
			f.start()
		}
	}
	return asked
}

func fetchRequest(reads []*read, wait time.Duration) *fetch.Request {
	request := &fetch.Request{
		ReplicaID: -1, MaxWaitTime: milliseconds(wait), MinBytes: 1, MaxBytes: fetchBytes,
		IsolationLevel: int8(kafkago.ReadCommitted), SessionEpoch: -1,
	}
	for _, r := range reads { // a topic may be named more than once, which keeps the order
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != r.topic {
			request.Topics = append(request.Topics, fetch.RequestTopic{Topic: r.topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, fetch.RequestPartition{
			Partition: r.index, CurrentLeaderEpoch: r.epoch, FetchOffset: r.offset, LogStartOffset: -1, PartitionMaxBytes: partitionBytes,
		})
	}
	return request
}

// deliver finishes the reads that got something. The others stay, as do all after a throttled fetch.
func (f *fetcher) deliver(p poll, asked []*read, answer *fetchAnswer, err error) (served, linger bool) {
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
	atEnd := 0
	for _, r := range asked {
		r.in[p] = false
		switch got := answers[r.partition]; {
		case err != nil:
			f.fail(r, err)
		case got != nil && got.ErrorCode != 0:
			f.fail(r, refusal(got.ErrorCode, ""))
		case got == nil || firstBatch(got.Batches) == nil:
			r.idle = got == nil || got.LastStableOffset <= r.offset
			continue
		default:
			if len(got.Batches) < partitionBytes/8 {
				atEnd += r.readers
			}
			own := *got // or the reader would keep every partition's bytes alive
			f.finish(r, sync.OnceValues(func() (fetched, error) { return unpack(&own, r.offset) }))
		}
		served = true
	}
	if p == short {
		f.start()
		return served, false
	}
	f.waiting, f.expected = false, atEnd
	select {
	case <-f.back:
	default:
	}
	return served, atEnd > 0
}

func (f *fetcher) fail(r *read, err error) {
	f.finish(r, func() (fetched, error) { return fetched{}, err })
}

// finish needs mu held. A read that is in both polls keeps its first result.
func (f *fetcher) finish(r *read, result func() (fetched, error)) {
	if !pace.Closed(r.done) {
		r.result = result
		delete(f.byPlace, r.place)
		close(r.done)
	}
}
