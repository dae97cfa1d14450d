package nats

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

// batchAnswered hears an answer to a message of a batch, which may speak for others too.
func (s *session) batchAnswered(reply *natsgo.Msg) {
	bs := &s.batches
	id, rest, _ := strings.Cut(strings.TrimPrefix(reply.Subject, s.inbox), batchMode)
	if upTo, ok := flowAck(reply.Data); ok {
		bs.update(id, func(b *batch) { b.answer(1, upTo, nil) })
		return
	}
	rest, _, _ = strings.Cut(rest, ".")
	sequence, _ := strconv.ParseUint(rest, 10, 64)
	a, failure := s.readAnswer(reply)
	bs.update(id, func(b *batch) {
		switch {
		case hasCode(failure, codeBatchUnknown) && sequence > 1:
			bs.end(b)
			b.answer(sequence, toTheEnd, window.ErrBehind)
		case hasCode(failure, codeBatchDisabled, codeBatchPattern, codeBatchID, codeBatchUnknown, codeTooManyBatches):
			bs.doWithout(b, batchRest)
			b.answer(sequence, toTheEnd, window.ErrBehind)
		case failure != nil && errors.Is(classOf(failure), transport.ErrQuota): // outside a batch, a full stream still takes what no group wants
			bs.doWithout(b, batchRest)
			b.answer(sequence, sequence, window.ErrBehind)
			if a.Type == "err" {
				b.answer(a.Sequence, toTheEnd, window.ErrBehind)
			}
		case failure != nil && a.Type == "err": // the server closes the batch, and answers no later message
			bs.refuse(b, a.Sequence, failure)
			b.answer(a.Sequence, toTheEnd, window.ErrBehind)
		case failure != nil:
			bs.refuse(b, sequence, failure)
		case a.Type == "ack":
			b.answer(1, a.Sequence, nil)
		case a.Type == "gap":
			bs.end(b)
			b.answer(a.Expected, toTheEnd, window.ErrAgain) // a leader that was deposed may have had some
		case a.Batch == id:
			bs.end(b)
			b.answer(1, a.Count, nil)
			b.answer(a.Count, toTheEnd, window.ErrAgain)
		case a.Stream != "": // a server that knows no batches has taken over the stream
			bs.allowed.Store(false)
			bs.refuse(b, sequence, nil)
		}
	})
}

// flowAck reads {"type":"ack","seq":N,"msgs":1} without reflection.
func flowAck(answer []byte) (sequence uint64, ok bool) {
	rest, begins := bytes.CutPrefix(answer, []byte(`{"type":"ack","seq":`))
	digits, ends := bytes.CutSuffix(rest, []byte(`,"msgs":1}`))
	if !begins || !ends {
		return 0, false
	}
	sequence, err := strconv.ParseUint(string(digits), 10, 64)
	return sequence, err == nil
}

func isAgain(err error) bool { return errors.Is(err, window.ErrAgain) }
