package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
)

// Publishers hold a topic's events while partitions are added to it, or one that knew of the new partitions could pass
// one that did not. The sign is a marker topic, which exists only meanwhile. A session that publishes looks for it each
// second, with its probe of the brokers. Its records have the Kafka topic as their key. It is a stored format.
const (
	holdTime     = 30 * time.Second // from a record's timestamp; so a crash holds nobody for longer
	holdInterval = time.Second

	// holdNotice is how long a publisher goes by its last look, and so how long it may take to see a hold.
	holdNotice = 3 * time.Second

	anyTopic = "" // is held by an account that may not read the marker
)

type hold struct {
	topic string
	since time.Time
	end   int64 // of the marker, by which an account that may not read it knows a new hold
}

func (h hold) running() bool { return time.Since(h.since) < holdTime }

func holdRecord(topic string) record { return record{key: []byte(topic)} }

func (s *session) readHolds(ctx context.Context) (all []hold, err error) {
	err = s.scan(ctx, s.t.names.hold(), func(r record) { all = append(all, hold{topic: string(r.key), since: r.time}) })
	return all, err
}

// holds is what a session that publishes knows of the marker.
type holds struct {
	watching sync.Once
	last     atomic.Pointer[holdLook]
	sighted  chan sighting // from the probes
}

// sighting is what a broker said of the marker, when it was asked at some time.
type sighting struct {
	marker layout
	at     time.Time
}

// glanceForHolds is a probe. It asks for the marker if the session looks for that, and for no topic otherwise.
func (s *session) glanceForHolds(ctx context.Context, addr string) (view, error) {
	marker, began := s.t.names.hold(), time.Now()
	if s.holds.last.Load() == nil || s.denials.stands(marker) {
		return s.glance(ctx, addr, []string{})
	}
	v, err := s.glance(ctx, addr, []string{marker})
	if err == nil {
		select {
		case s.holds.sighted <- sighting{v.layouts[marker], began}:
		default: // a look is under way
		}
	}
	return v, err
}

// holdLook is the outcome of one look.
type holdLook struct {
	at     time.Time       // when it began
	latest map[string]hold // by Kafka topic; it is never changed
	era    int             // counts the times that partitions may have been added
	next   chan struct{}   // is closed when there is a later one
	denied bool            // the account may not describe the marker, and so never holds

	overdue  sync.Once
	patience time.Time // for the next, once a publisher has found this one too old
}

func (l *holdLook) holds(topic string) bool {
	return len(l.latest) > 0 && (l.latest[topic].running() || l.latest[anyTopic].running())
}

// watchHolds begins to look for the marker, if the session does not yet.
func (s *session) watchHolds() {
	s.holds.watching.Do(func() {
		s.holds.last.Store(&holdLook{next: make(chan struct{})})
		if s.enter() {
			go func() {
				defer s.workers.Done()
				(&holdWatch{s: s}).run()
			}()
		}
	})
}

// lastLook waits a moment for a new one if the last is too old, as after the process was frozen. It does not wait for
// longer: publishing must not depend on the broker that is asked.
func (s *session) lastLook(ctx context.Context) *holdLook {
	l := s.holds.last.Load()
	if l.denied || time.Since(l.at) < holdNotice {
		return l
	}
	l.overdue.Do(func() { l.patience = time.Now().Add(holdInterval) })
	ctx, cancel := context.WithDeadline(ctx, l.patience)
	defer cancel()
	pace.Wait(ctx, l.next)
	return s.holds.last.Load()
}

// holdWatch belongs to the goroutine that looks.
type holdWatch struct {
	s    *session
	seen map[hold]time.Time // when each of the marker's records was first read
}

// run asks for the marker itself only at first, and when a probe is late.
func (w *holdWatch) run() {
	for w.ask(); w.s.ctx.Err() == nil; {
		select {
		case got := <-w.s.holds.sighted:
			w.look(got)
		case <-time.After(holdInterval * 3 / 2):
			w.ask()
		case <-w.s.ctx.Done():
		}
	}
}

func (w *holdWatch) ask() {
	s, marker, began := w.s, w.s.t.names.hold(), time.Now()
	if l, denied := s.denials.standing(marker); denied {
		w.look(sighting{l, began})
	} else if v, err := s.look(s.ctx, s.contactAddr(), []string{marker}); err == nil {
		w.look(sighting{v.layouts[marker], began})
	}
}

func (w *holdWatch) look(got sighting) {
	s, was := w.s, w.s.holds.last.Load()
	if got.at.Before(was.at) {
		return
	}
	now := &holdLook{at: got.at, era: was.era, next: make(chan struct{}), denied: errors.Is(got.marker.err, event.ErrDenied)}
	var err error
	if now.latest, err = w.read(got.marker, len(was.latest) > 0); err != nil && len(was.latest) == 0 {
		return
	} else if err != nil {
		now.latest = was.latest // they run out by themselves
	}
	// A look that comes late may have missed a whole hold.
	if missed := !was.at.IsZero() && !was.denied && time.Since(was.at) > holdNotice; missed || len(was.latest) > 0 {
		s.doubtLayouts(func(topic string) bool {
			return missed || was.latest[topic] != hold{} || was.latest[anyTopic] != hold{}
		})
		now.era++
	}
	for topic, h := range now.latest {
		if !h.running() {
			s.t.complaints.once(fmt.Errorf("adding partitions to Kafka topic %q was interrupted, and publishing continues; "+
				"order its group again, which deletes the topic %q", topic, s.t.names.hold()))
		} else if !was.latest[topic].running() {
			s.t.hub.Notice(fmt.Sprintf("events for Kafka topic %q are buffered for up to %v, while partitions are added", topic, holdTime))
		}
	}
	s.holds.last.Store(now)
	close(was.next)
}

// read returns the latest hold of each topic. One begins no later than it was first read, whatever its writer's clock.
func (w *holdWatch) read(sighted layout, held bool) (map[string]hold, error) {
	s, marker := w.s, w.s.t.names.hold()
	if !sighted.present() && (!held || !s.canvass(s.ctx, marker)[marker].present()) { // one broker may be behind
		w.seen = nil
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, holdNotice)
	defer cancel()
	s.doubtLayout(marker)
	records, err := s.readHolds(ctx)
	if errors.Is(err, event.ErrDenied) {
		var last []int64
		last, err = s.edges(ctx, marker, newest)
		records = []hold{{topic: anyTopic, end: ends{marker: last}.offset(partition{marker, 0})}}
	}
	if err != nil {
		return nil, err
	}
	latest, seen := map[string]hold{}, w.seen
	w.seen = map[hold]time.Time{}
	for _, h := range records {
		if w.seen[h] = seen[h]; seen[h].IsZero() {
			w.seen[h] = time.Now()
		}
		if h.since.IsZero() || h.since.After(w.seen[h]) {
			h.since = w.seen[h]
		}
		latest[h.topic] = h
	}
	return latest, nil
}

// errHeld is the outcome of an event whose caller could not wait until the hold was over.
func errHeld(cause error) error {
	return event.Unavailable(fmt.Errorf("its events are buffered while partitions are added: %w", cause))
}

// heedHolds takes the last look for a round. It reports whether the call has had to forget its layouts.
func (c *sending) heedHolds(ctx context.Context) bool {
	if c.look = c.s.lastLook(ctx); c.look.era == c.era {
		return false
	}
	c.era = c.look.era
	maps.DeleteFunc(c.known, func(_ string, l layout) bool { return l.err == nil })
	return true
}

// awaitLook waits for the next look, or for as long as it should take.
func (c *sending) awaitLook(ctx context.Context) {
	ctx, release := c.s.bound(ctx)
	defer release()
	select {
	case <-c.look.next:
	case <-time.After(holdNotice):
	case <-ctx.Done():
	}
}
