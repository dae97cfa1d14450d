package kafka

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/segmentio/kafka-go/protocol/rawproduce"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxRequests     = 5       // unanswered produce requests to one broker
	maxRequestBytes = 1 << 20 // a request ends with the batch that reaches this
	maxStreams      = 100_000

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

// outlet is the streams that have batches for one broker.
type outlet struct {
	streams  map[*stream]struct{}
	requests int
	pumping  bool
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

// wake starts an outlet's pump. It needs mu held, by one of the session's workers.
func (p *producer) wake(s *session, addr string) {
	if o := p.outlets[addr]; o != nil && !o.pumping {
		o.pumping = true
		s.workers.Go(func() { p.pump(s, addr, o) })
	}
}

// pump is the only goroutine that writes to a broker's producing connection, which keeps the order.
func (p *producer) pump(s *session, addr string, o *outlet) {
	for p.hasWork(addr, o) {
		c, err := s.connection(s.ctx, route{addr, forProducing}, protocol.Produce)
		flights := p.gather(addr, o, err)
		if len(flights) == 0 {
			continue
		}
		request, err := produceRequest(flights, codecs[s.t.cfg.Compression])
		if err != nil {
			p.land(s, addr, flights, nil, fmt.Errorf("%w: compress: %w", transport.ErrPermanent, err))
			continue
		}
		e, err := c.send(request, requestTimeout)
		if err != nil {
			p.land(s, addr, flights, nil, event.NotSent(s.broken(s.ctx, addr, fmt.Errorf("send to %s: %w", addr, err))))
			continue
		}
		s.workers.Go(func() {
			answer, err := answerTo[*produce.Response](s.ctx, s, addr, c, e)
			p.land(s, addr, flights, answer, err)
		})
	}
}

// hasWork stops the pump if it has none.
func (p *producer) hasWork(addr string, o *outlet) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for st := range o.streams {
		if st.leader != addr || len(st.waiting) == 0 {
			delete(o.streams, st)
		} else if o.requests < maxRequests && st.ready() {
			return true
		}
	}
	if o.pumping = false; o.requests == 0 && len(o.streams) == 0 {
		delete(p.outlets, addr)
	}
	return false
}

// gather returns the flights for one request, or fails the streams if there is no connection.
func (p *producer) gather(addr string, o *outlet, unreachable error) (flights []*flight) {
	p.mu.Lock()
	defer p.mu.Unlock()
	size := 0
	for st := range o.streams { // in no fixed order, so that none always comes too late
		switch {
		case st.leader != addr || !st.ready():
		case unreachable != nil:
			st.trouble = unreachable
			st.review()
		case size < maxRequestBytes:
			f := st.launch()
			flights, size = append(flights, f), size+f.size
		}
	}
	if len(flights) > 0 {
		o.requests++
	}
	return flights
}

func produceRequest(flights []*flight, compression protocol.Attributes) (*rawproduce.Request, error) {
	request := &rawproduce.Request{Acks: int16(kafkago.RequireAll), Timeout: milliseconds(brokerTimeout)}
	for _, f := range flights {
		if err := f.pack(compression); err != nil {
			return nil, err
		}
		i := slices.IndexFunc(request.Topics, func(t rawproduce.RequestTopic) bool { return t.Topic == f.stream.topic })
		if i < 0 {
			i, request.Topics = len(request.Topics), append(request.Topics, rawproduce.RequestTopic{Topic: f.stream.topic})
		}
		request.Topics[i].Partitions = append(request.Topics[i].Partitions, rawproduce.RequestPartition{
			Partition: f.stream.index, RecordSet: protocol.RawRecordSet{Reader: bytes.NewReader(f.packed)},
		})
	}
	return request, nil
}

func (p *producer) land(s *session, addr string, flights []*flight, answer *produce.Response, err error) {
	var outcomes map[partition]error
	if err == nil {
		outcomes, err = produceOutcomes(answer), errNoAnswer
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range flights {
		outcome, answered := outcomes[f.stream.partition]
		if !answered {
			outcome = err
		}
		s.noteDenial(f.stream.from, outcome)
		if f.land(outcome); f.stream.review() {
			s.t.hub.Problem(fmt.Errorf("%v has lost events that it had confirmed, as after an unclean election", f.stream.partition))
		}
	}
	p.outlets[addr].requests--
	p.wake(s, addr)
}

func produceOutcomes(answer *produce.Response) map[partition]error {
	outcomes := map[partition]error{}
	for _, t := range answer.Topics {
		for _, p := range t.Partitions {
			detail := p.ErrorMessage
			if len(p.RecordErrors) > 0 { // the batch's own message may say only that a record was rejected
				detail = cmp.Or(p.RecordErrors[0].BatchIndexErrorMessage, detail)
			}
			if kafkago.Error(p.ErrorCode) == kafkago.DuplicateSequenceNumber {
				p.ErrorCode = 0
			}
			outcomes[partition{t.Topic, p.Partition}] = refusal(p.ErrorCode, detail)
		}
	}
	return outcomes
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
