package kafka

import (
	"errors"
	"math"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxFlights = 5 // a broker recognizes a repeat of a producer's last five batches for a partition
	maxEarlier = 100_000

	// A broker that has forgotten a producer takes any sequence number, and so may store a batch behind
	// one that it refused. After this long without an answer, a stream does not count on being known.
	proofMemory = time.Minute

	// A batch that a broker hangs up on, or fails for no stated reason, may itself be the cause. After this
	// many such attempts it no longer goes ahead of the partition's others, at the risk of a repeat.
	maxUpsets = 3
)

// errAgain is the outcome of a batch that was not stored through no fault of its own.
var errAgain = errors.New("send it again")

// stream is the batches for one partition, in order. The producer's mu guards it.
//
// When a batch fails, so do all behind it, and their callers decide what to send again. One that may have
// been stored stays, with its bytes and its number, and goes out again ahead of the next. The broker then
// stores it or knows it for a repeat, and a caller who sends its records again is given that outcome.
type stream struct {
	partition
	leader   string
	from     *identity
	sequence int32     // of the next record
	proven   time.Time // when the broker last stored a batch; zero after a failure
	waiting  []*batch
	flights  []*flight   // from the oldest that is not known to be stored
	run      *window.Way // is replaced whenever a batch leaves without being stored
	airborne int
	trouble  error // nothing is sent until all answers are in, and the batches have failed

	earlier map[digest]*flight // the records whose callers were left in doubt
	doubted time.Time          // when one was last added or sent again
}

// flight is one batch as the broker sees it, with its number. It has the records of all the calls that were
// waiting when it left, since a partition can have only a few in flight.
type flight struct {
	stream   *stream
	owners   []*batch  // those that have no outcome yet
	shared   bool      // it began with several
	encoded  []encoded // until it is packed
	packed   []byte
	size     int
	from     *identity
	sequence int32
	airborne bool
	stored   bool
	doubtful bool // some attempt may have been stored
	upsets   int
	err      error // of its last attempt
}

func (st *stream) window() int {
	if time.Since(st.proven) < proofMemory && st.from.idempotent() {
		return maxFlights
	}
	return 1
}

func (f *flight) grounded() bool { return !f.airborne && !f.stored }

// ready reports whether launch has a flight to give.
func (st *stream) ready() bool {
	switch {
	case st.trouble != nil || len(st.waiting) == 0:
		return false
	case len(st.flights) == 0:
		return true
	case slices.ContainsFunc(st.flights, (*flight).grounded):
		return st.airborne < st.window()
	}
	next := st.waiting[0]
	return !next.repeats && next.from == st.from && len(st.flights) < st.window()
}

// launch returns the oldest flight that must be sent again, or else a new one.
func (st *stream) launch() *flight {
	i := slices.IndexFunc(st.flights, (*flight).grounded)
	if i < 0 {
		i, st.flights = len(st.flights), append(st.flights, st.board())
	}
	st.flights[i].airborne = true
	st.airborne++
	return st.flights[i]
}

// board makes a flight of the first waiting batch, and of those behind it that can go with it.
func (st *stream) board() *flight {
	first := st.waiting[0]
	if first.from != st.from {
		st.from, st.sequence, st.proven = first.from, 0, time.Time{}
	}
	f := &flight{stream: st, from: st.from, sequence: st.sequence}
	for _, b := range st.waiting {
		if b != first && (!first.mingles() || !b.mingles() || b.from != f.from || f.size+b.size > maxBatchBytes) {
			break
		}
		f.owners, f.size = append(f.owners, b), f.size+b.size
		f.encoded = slices.Grow(f.encoded, len(b.records))
		for _, o := range b.records {
			f.encoded = append(f.encoded, o.encoded)
		}
	}
	f.shared, st.waiting = len(f.owners) > 1, slices.Delete(st.waiting, 0, len(f.owners))
	st.sequence = (st.sequence + int32(len(f.encoded))) & math.MaxInt32
	return f
}

// pack needs no lock, since nothing else uses an airborne flight's bytes.
func (f *flight) pack(compression protocol.Attributes) (err error) {
	if f.packed != nil {
		return nil
	}
	if f.packed, err = pack(f.encoded, compression, f.from, f.sequence); err == nil {
		f.encoded = nil
	}
	return err
}

// land records a flight's answer.
func (f *flight) land(err error) {
	st := f.stream
	f.airborne, f.err = false, err
	st.airborne--
	if err != nil {
		f.doubtful, st.trouble = f.doubtful || mayBeStored(err), err
		if hungUp(err) && !is[outageError](err) || hasCode(err, kafkago.Unknown) {
			f.upsets++
		}
		return
	}
	f.stored, f.packed, st.proven = true, nil, time.Now()
	for _, b := range f.owners {
		b.finish(nil)
	}
	f.owners = nil
}

// review acts on what has landed. It reports whether the broker has lost batches that it had confirmed.
func (st *stream) review() (lost bool) {
	for len(st.flights) > 0 && st.flights[0].stored {
		st.flights = slices.Delete(st.flights, 0, 1)
	}
	if st.trouble != nil && st.airborne == 0 {
		lost = st.abort()
	}
	for len(st.flights) == 0 && len(st.waiting) > 0 && st.waiting[0].repeats {
		st.waiting[0].finish(errAgain)
		st.waiting = slices.Delete(st.waiting, 0, 1)
	}
	return lost
}

// abort fails every batch, with the error of the oldest.
func (st *stream) abort() (lost bool) {
	cause := st.trouble
	if len(st.flights) > 0 && st.flights[0].err != nil {
		cause = st.flights[0].err
		lost = hasCode(cause, kafkago.OutOfOrderSequenceNumber) && st.flights[0].sequence > 0
	}
	own, others := cause, cause
	revoked := len(st.flights) > 0 && st.from.idempotent() && hasCode(cause, kafkago.ClusterAuthorizationFailed)
	if revoked { // [session.noteDenial] has the next try do without idempotence
		own = errAgain
	}
	if errors.Is(cause, transport.ErrPermanent) || errors.Is(cause, transport.ErrQuota) {
		others = errAgain
		if len(st.flights) > 0 && st.flights[0].shared { // the calls go again one by one, to learn whose fault it is
			own = errAgain
			for _, b := range st.flights[0].owners {
				b.setApart()
			}
		}
	}
	kept := st.keep(cause)
	for i, f := range st.flights {
		if i < kept {
			f.doubtful, f.err = true, nil
		} else {
			f.encoded, f.packed = nil, nil // earlier may still point to it
		}
		outcome := others
		if i == 0 {
			outcome = own
		}
		for _, b := range f.owners {
			f.disown(b, outcome)
		}
		f.owners = nil
	}
	st.cut(0, func(*batch) error {
		if len(st.flights) == 0 {
			return cause // with nothing ahead of it, another try would meet the same
		}
		return others
	})
	if dropped := st.flights[kept:]; len(dropped) > 0 {
		// Numbers are used again only if the broker has certainly refused them.
		if st.sequence = dropped[0].sequence; revoked || outOfSequence(cause) || slices.ContainsFunc(dropped, (*flight).mayBeThere) {
			st.from.spent.Store(true)
		}
	}
	st.flights, st.trouble, st.proven = slices.Delete(st.flights, kept, len(st.flights)), nil, time.Time{}
	return lost
}

// cut fails the waiting batches from the i-th on, and begins a new run.
func (st *stream) cut(i int, outcome func(*batch) error) {
	for _, b := range st.waiting[i:] {
		b.finish(outcome(b))
	}
	st.waiting, st.run = slices.Delete(st.waiting, i, len(st.waiting)), new(window.Way)
}

func (f *flight) mayBeThere() bool { return f.doubtful || f.stored }

// keep returns how many flights stay after a failure: up to the last that may be stored. A broker stores
// none behind one that it has refused.
func (st *stream) keep(cause error) int {
	if len(st.flights) == 0 || !st.flights[0].doubtful || st.flights[0].upsets >= maxUpsets || !st.from.idempotent() || outOfSequence(cause) ||
		errors.Is(cause, transport.ErrPermanent) || errors.Is(cause, transport.ErrQuota) {
		return 0
	}
	kept := len(st.flights)
	for !st.flights[kept-1].mayBeThere() {
		kept--
	}
	return kept
}

// disown gives one of a flight's owners its outcome, and remembers the records if they may yet be stored.
func (f *flight) disown(b *batch, err error) {
	if st := f.stream; f.doubtful || f.airborne {
		if st.earlier == nil || len(st.earlier) > maxEarlier {
			st.earlier = map[digest]*flight{}
		}
		for _, o := range b.records {
			o.unknown, st.earlier[o.digest()] = true, f
		}
		st.doubted = time.Now()
	}
	b.finish(err)
}

// recognize looks for records of b that an earlier batch had. If there are any, b is not sent: it waits
// until that one's fate is known, and then its caller sends what is left.
func (st *stream) recognize(b *batch) {
	for _, o := range b.records {
		if len(st.earlier) == 0 {
			return
		}
		d := o.digest()
		switch f := st.earlier[d]; {
		case f == nil:
		case f.stored:
			o.stored, b.repeats = true, true
			delete(st.earlier, d)
		case slices.Contains(st.flights, f):
			o.unknown, b.repeats, st.doubted = true, true, time.Now()
		default:
			delete(st.earlier, d)
		}
	}
}
