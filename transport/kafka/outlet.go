package kafka

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/segmentio/kafka-go/protocol/rawproduce"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxRequests     = 5       // unanswered produce requests to one broker
	maxRequestBytes = 1 << 20 // a request ends with the batch that reaches this
)

// outlet is the streams that have batches for one broker.
type outlet struct {
	streams  map[*stream]struct{}
	requests int
	pumping  bool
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
