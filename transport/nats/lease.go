package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// checkpointInterval bounds how much of a lost member's work its successor does not know of.
const checkpointInterval = 2 * time.Second

var errLapsed = fmt.Errorf("%w: the partition's lease was not renewed in time", transport.ErrUnavailable)

// leaseRecord is who has a partition. It is a stored format.
type leaseRecord struct {
	Holder string        `json:"holder,omitempty"` // empty once it is given up
	Term   time.Duration `json:"term"`
	Done   checkpoint    `json:"done"`
}

// lease is one member's view of a partition's record. No two clocks are compared: the holder stops a
// fifth of a term early, counting from before it wrote, and another member waits a whole term from after
// it read.
type lease struct {
	subject  string
	member   string
	term     time.Duration
	progress *ledger
	standIn  standIn

	sequence uint64    // of the latest record that this member read or wrote
	stored   time.Time // of the latest that it read: sequences start again if the server loses its data
	since    time.Time // when it first read the latest record, or began to write it
	lapsed   bool      // that record has run out, and this member has stood in for it

	ends atomic.Pointer[time.Time] // when the holder must have stopped
}

// extend counts the holder's time from its latest write.
func (l *lease) extend() { l.ends.Store(new(l.since.Add(l.term - l.term/5))) }

func (l *lease) left() time.Duration { return time.Until(*l.ends.Load()) }

// take makes one attempt to get the lease.
func (l *lease) take(s *session) (bool, error) {
	stored, err := s.lookUp(s.ctx, l.subject)
	if err != nil {
		return false, err
	}
	var record leaseRecord
	if stored == nil {
		l.sequence = 0
	} else {
		if json.Unmarshal(stored.Data, &record) != nil {
			record = leaseRecord{Holder: "unknown", Term: l.term}
		}
		if stored.Sequence != l.sequence || !stored.Time.Equal(l.stored) {
			l.sequence, l.stored, l.since, l.lapsed = stored.Sequence, stored.Time, time.Now(), false
		}
	}
	if record.Holder != l.member && !l.lapsed { // or else this member knows more than it wrote
		if record.Holder != "" && time.Since(l.since) < record.Term {
			return false, nil
		}
		l.progress.load(record.Done)
	}
	l.standIn.token = 0 // the server may be deleting an earlier claim at this moment
	if err = l.write(s.ctx, s, l.member); err == nil {
		err = l.standIn.awaitOthers(s.ctx, s)
	} else if isFull(err) {
		if err = l.improvise(s); err != nil {
			l.dropStandIn(s.ctx, s)
		}
	}
	if isOutdated(err) || errors.Is(err, errHeldByAnother) {
		return false, nil
	}
	return err == nil, err
}

// renew goes over to the stand-in when storage fills, and back when there is room.
func (l *lease) renew(s *session) error {
	err := l.write(s.ctx, s, l.member)
	if isFull(err) {
		return l.improvise(s)
	}
	if err == nil {
		l.dropStandIn(s.ctx, s)
	}
	return err
}

// improvise holds the partition with no write. It raises the fence and then reads the record, while a member that
// finds room writes the record and then looks for the fence. So at least one of the two sees the other.
func (l *lease) improvise(s *session) error {
	began := time.Now()
	if err := l.standIn.hold(s.ctx, s); err != nil {
		return err
	}
	stored, err := s.lookUp(s.ctx, l.subject)
	if err != nil {
		return err
	}
	if stored != nil && stored.Sequence != l.sequence {
		return errHeldByAnother
	}
	l.since, l.lapsed = began, true
	return nil
}

func (l *lease) write(ctx context.Context, s *session, holder string) error {
	data, err := json.Marshal(leaseRecord{Holder: holder, Term: l.term, Done: l.progress.save()})
	if err != nil {
		return err
	}
	began := time.Now()
	sequence, err := s.replace(ctx, l.subject, l.sequence, data)
	if err == nil {
		l.sequence, l.since = sequence, began
	}
	return err
}

// keep renews the lease until held ends, and ends held before the lease can run out. A write under way
// is awaited, because the next one needs its sequence.
func (l *lease) keep(held context.Context, lose context.CancelCauseFunc, s *session) {
	lapse := time.AfterFunc(l.left(), func() { lose(errLapsed) })
	defer lapse.Stop()
	for pace.Sleep(held, min(l.term/5, checkpointInterval)) {
		if err := l.renew(s); err != nil {
			lose(fmt.Errorf("%w: %w", errLapsed, err))
			return
		}
		l.extend()
		lapse.Reset(l.left())
	}
}

// release lets the next member in at once. Failing that, the lease runs out.
func (l *lease) release(s *session) {
	ctx, cancel := context.WithTimeout(s.ctx, goodbyeTimeout)
	defer cancel()
	_ = l.write(ctx, s, "")
	l.dropStandIn(ctx, s)
}

func (l *lease) dropStandIn(ctx context.Context, s *session) {
	if l.standIn.token != 0 {
		_ = l.standIn.drop(ctx, s) // failing this, the next renewal or holder does
	}
}
