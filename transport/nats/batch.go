package nats

import (
	"crypto/rand"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

// JetStream can refuse a message and store the next. In a fast batch (ADR-50) in the mode "fail" it stores nothing
// after the first message that it refuses or misses, so a key may have many unconfirmed there. A connection has one
// open batch, which all calls add to and none commits: each message is stored and acknowledged as it comes.

const (
	// A message's reply subject is INBOX.BATCH.1.fail.SEQUENCE.OPERATION.$FI, where 1 asks for an ack for each.
	batchMode   = ".1.fail."
	batchSuffix = ".$FI"

	// By default the server forgets a batch that has had no message for 10 s, and a large one may take longer than
	// that to cross a thin link.
	batchIdle      = 8 * time.Second
	maxBatchedBody = 256 << 10

	// A failure takes with it all that follows in its batch, of any key. So when two come this close, no batch is
	// opened for as long. A batch that is of no use at all makes each such rest longer than the last.
	batchRest        = time.Second
	longestBatchRest = time.Minute

	// A batch costs the server a sixth more for each message. So one is used only for this long after an event has
	// had to follow an unconfirmed one of its key.
	batchNeed = 10 * time.Second
)

// batcher has a session's fast batches.
type batcher struct {
	allowed   atomic.Bool  // the stream has allow_batched
	restUntil atomic.Int64 // in Unix nanoseconds
	needUntil atomic.Int64

	writing sync.Mutex // held while a message is numbered and written; taken before mu
	reply   []byte

	mu      sync.Mutex
	open    *batch            // nil after a failure
	all     map[string]*batch // by ID: the open one, and those that still await answers
	failure time.Time         // the last
	rest    time.Duration     // the last that followed a useless batch
}

type batch struct {
	way     window.Way
	id      string
	useful  bool // some message of it was confirmed
	written time.Time
	first   uint64   // the sequence of members[0]
	members []member // from the oldest that has no answer
}

// member is a message of a batch. Its out is nil once it has an answer.
type member struct {
	out      *outgoing
	subject  string
	confirms chan<- confirm
}

func (bs *batcher) usable() bool {
	until := bs.restUntil.Load()
	return bs.allowed.Load() && (until == 0 || time.Now().UnixNano() > until)
}

// needed reports whether the messages of a window's call should go in a batch.
func (bs *batcher) needed(outs []outgoing) bool {
	now := time.Now()
	if slices.ContainsFunc(outs, func(out outgoing) bool { return !out.step.May(nil) }) {
		bs.needUntil.Store(now.Add(batchNeed).UnixNano())
	}
	return now.UnixNano() < bs.needUntil.Load()
}

// Order implements [window.Rule].
func (t *pipelining) Order(earlier, next *transport.Message) window.Order {
	if bs := t.batcher.Load(); bs != nil && bs.usable() && t.batches(earlier) && t.batches(next) {
		return window.Dependent
	}
	return window.Unkept
}

// pipelining is the transport's rule, which goes by its latest session.
type pipelining struct {
	batcher atomic.Pointer[batcher]
	joined  *joinedStreams
}

// batches leaves out the joined streams and delayed events, since a batch belongs to one stream.
func (t *pipelining) batches(m *transport.Message) bool {
	return fitsBatch(m) && !isDelayed(m) && t.joined.storing(m.Topic) == nil
}

func fitsBatch(m *transport.Message) bool { return len(m.Body) <= maxBatchedBody }

// writeBatched adds msg to the open batch, unless out must follow a message that is not there, or is not in within
// if that is set. It returns the batch, or nil. The answer comes to confirms.
func (s *session) writeBatched(msg *natsgo.Msg, out *outgoing, within *batch, confirms chan<- confirm) *batch {
	bs := &s.batches
	bs.writing.Lock()
	defer bs.writing.Unlock()
	b, sequence := bs.add(member{out, msg.Subject, confirms}, within)
	if b == nil {
		return nil
	}
	operation := ".1" + batchSuffix
	if sequence == 1 {
		operation = ".0" + batchSuffix
	}
	bs.reply = append(append(append(bs.reply[:0], s.inbox...), b.id...), batchMode...)
	bs.reply = append(strconv.AppendUint(bs.reply, sequence, 10), operation...)
	msg.Reply = string(bs.reply)
	if err := s.conn.PublishMsg(msg); err != nil {
		bs.update(b.id, func(b *batch) { bs.refuse(b, sequence, event.NotSent(err)) })
	} else {
		out.step.Went(&b.way)
	}
	return b
}

func (bs *batcher) add(m member, within *batch) (_ *batch, sequence uint64) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	b, now := bs.open, time.Now()
	if b != nil && len(b.members) == 0 && now.Sub(b.written) > batchIdle {
		delete(bs.all, b.id)
		b, bs.open = nil, nil
	}
	switch {
	case within != nil && b != within, b == nil && !m.out.step.May(nil), b != nil && !m.out.step.May(&b.way):
		return nil, 0
	case b == nil:
		b = &batch{id: rand.Text()[:13], first: 1} // all clients of a stream share its IDs
		if bs.all == nil {
			bs.all = map[string]*batch{}
		}
		bs.open, bs.all[b.id] = b, b
	}
	b.written, b.members = now, append(b.members, m)
	m.out.batch, m.out.place = b, b.first+uint64(len(b.members))-1
	return b, m.out.place
}

// update calls change with a batch, if it is still known.
func (bs *batcher) update(id string, change func(*batch)) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if b := bs.all[id]; b != nil {
		change(b)
		bs.tidy(b)
	}
}

func (bs *batcher) tidy(b *batch) {
	for len(b.members) > 0 && b.members[0].out == nil {
		b.first, b.members = b.first+1, b.members[1:]
	}
	if len(b.members) == 0 && b != bs.open {
		delete(bs.all, b.id)
	}
}

// answer gives an outcome to the messages from one sequence up to another that have none.
func (b *batch) answer(from, to uint64, err error) {
	for n := max(from, b.first); n <= to && n-b.first < uint64(len(b.members)); n++ {
		if m := &b.members[n-b.first]; m.out != nil {
			b.useful = b.useful || err == nil
			m.confirms <- confirm{out: m.out, err: err}
			*m = member{}
		}
	}
}

const toTheEnd = 1<<64 - 1

// refuse fails one message, and ends its batch. Those after it get the server's own answers.
func (bs *batcher) refuse(b *batch, sequence uint64, err error) {
	bs.end(b)
	b.answer(sequence, sequence, err)
}

// end keeps any more messages out of b.
func (bs *batcher) end(b *batch) {
	if bs.open != b {
		return
	}
	now := time.Now()
	if now.Sub(bs.failure) < 2*batchRest {
		bs.restUntil.Store(now.Add(batchRest).UnixNano())
	}
	bs.open, bs.failure = nil, now
}

// doWithout ends b, and has what it could not carry sent outside a batch. On a thin link that may take longer than
// one rest.
func (bs *batcher) doWithout(b *batch, atLeast time.Duration) {
	if bs.open != b {
		return
	}
	now := time.Now()
	if b.useful || now.Sub(bs.failure) > 2*longestBatchRest {
		bs.rest = 0
	}
	bs.rest = min(max(2*bs.rest, atLeast), longestBatchRest)
	bs.restUntil.Store(now.Add(bs.rest).UnixNano())
	bs.open, bs.failure = nil, now
}

// abandon takes out a message whose call has given up. It may have been lost, so its batch ends. If it was overdue,
// the batch may be the cause: its first message has two answers, and a service import passes only one.
func (bs *batcher) abandon(out *outgoing, overdue bool) {
	bs.update(out.batch.id, func(b *batch) {
		if out.place >= b.first {
			b.members[out.place-b.first] = member{}
		}
		if overdue && !b.useful {
			bs.doWithout(b, 2*answerTimeout)
		} else if bs.open == b {
			bs.open = nil
		}
	})
}

// deny fails all that await an answer on a subject which the account may not publish to.
func (bs *batcher) deny(subject string, err error) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	for _, b := range bs.all {
		for i, m := range b.members {
			if m.subject == subject {
				bs.refuse(b, b.first+uint64(i), err)
			}
		}
		bs.tidy(b)
	}
}
