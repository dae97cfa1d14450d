package ops

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// The desks of a namespace tell each other of their runs through the broker. Notes can be lost, so each has all that its desk
// has to say, and is repeated.
const (
	speakEvery, speaksFor = time.Second, 4 * time.Second // after a change
	noteGap               = 100 * time.Millisecond       // two desks that are new answer each other
	lostAfter             = 20 * time.Second
	stopLasts             = time.Hour // longer than a replay outlasts an outage

	joinTime, joinRest = 10 * time.Second, 2 * time.Second

	// A desk that begins a run waits for its own note, and then for the others' answers.
	echoTime, answerTime = 10 * time.Second, 500 * time.Millisecond

	maxRemembered, maxTold = 100, 20 // runs
	maxNote                = 256 << 10
)

var (
	errNoMeeting = errors.New("this transport cannot send messages between replicas")
	errUnheard   = errors.New("it did not begin, because the broker takes no messages now; start another when it is back")
)

type note struct {
	Desk  string   `json:"desk"`
	Hello bool     `json:"hello,omitempty"` // the others are to speak
	Runs  []Run    `json:"runs,omitempty"`
	Stops []string `json:"stops,omitempty"`
}

type runs struct {
	*Desk
	id    string
	wake  chan struct{}
	tried chan struct{} // closed after the first attempt to join
	once  sync.Once

	mu         sync.Mutex
	known      map[string]*run
	stops      map[string]time.Time
	speakUntil time.Time
	helloUntil time.Time
	alone      error
	news       chan struct{} // closed and replaced when another desk is heard
}

type run struct {
	Run
	desk  string
	heard time.Time // if it is another desk's

	stop context.CancelCauseFunc // if it is this desk's
	echo chan struct{}
}

func (r *run) shown() Run {
	shown := r.Run
	if shown.Active() && r.stop == nil && time.Since(r.heard) > lostAfter {
		shown.Stage, shown.Ended = Lost, r.heard
	}
	return shown
}

// Runs returns the latest runs of all desks, newest first, and why those of other desks are not known, if they are not.
func (d *Desk) Runs(ctx context.Context) (all []Run, alone error) {
	s := &d.runs
	s.join(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.known {
		all = append(all, r.shown())
	}
	slices.SortFunc(all, newestFirst)
	return all, s.alone
}

func newestFirst(a, b Run) int { return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(a.ID, b.ID)) }

// Run returns one run. If it does not know it, it asks the other desks and waits a moment.
func (d *Desk) Run(ctx context.Context, id string) (r Run, found bool) {
	s := &d.runs
	s.join(ctx)
	ctx, cancel := context.WithTimeout(ctx, Moment)
	defer cancel()
	for asked := false; ; asked = true {
		s.mu.Lock()
		known, news := s.known[id], s.news
		if known != nil {
			r = known.shown()
		} else if !asked && time.Now().After(s.helloUntil) {
			s.greet()
		}
		if s.mu.Unlock(); known != nil || !pace.Wait(ctx, news) {
			return r, known != nil
		}
	}
}

func (s *runs) isBusy(group string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.known {
		if r.Group == group && r.shown().Active() {
			return true
		}
	}
	return false
}

// remember needs the lock. It forgets the oldest run that has ended, to make room.
func (s *runs) remember(r *run) {
	if s.known[r.ID] == nil && len(s.known) >= maxRemembered {
		if !forgetOldest(s.known, func(r *run) (time.Time, bool) { return r.Started, !r.shown().Active() }) && r.stop == nil {
			return
		}
	}
	s.known[r.ID] = r
}

// speak needs the lock.
func (s *runs) speak() {
	s.speakUntil = time.Now().Add(speaksFor)
	pace.Signal(s.wake)
}

// greet needs the lock.
func (s *runs) greet() {
	s.helloUntil = time.Now().Add(2 * speakEvery)
	s.speak()
}

func (s *runs) join(ctx context.Context) {
	s.once.Do(func() { s.spawn(s.attend) })
	moment(ctx, s.tried)
}

func (s *runs) attend() {
	m, joined := s.convene()
	if !joined {
		return
	}
	defer m.Close()
	tick := time.NewTicker(speakEvery)
	defer tick.Stop()
	for closing := s.life.Done(); ; {
		n, due, active := s.nextNote()
		if due {
			text, _ := json.Marshal(n) // it has only text and finite numbers
			m.Send(text)
			pace.Sleep(s.life, noteGap)
		}
		if s.life.Err() != nil && !active {
			return
		}
		select {
		case <-s.wake:
		case <-tick.C:
		case <-closing:
			closing = nil
		}
	}
}

// convene tries until it has joined, or never can.
func (s *runs) convene() (m transport.Broadcast, joined bool) {
	host, ok := s.can.Admin.(oversee.Host)
	for {
		err := errNoMeeting
		if ok {
			ctx, cancel := context.WithTimeout(s.life, joinTime)
			m, err = host.Convene(ctx, s.receive)
			cancel()
		}
		s.mu.Lock()
		s.alone = err
		s.greet()
		if s.mu.Unlock(); !pace.Closed(s.tried) {
			close(s.tried)
		}
		rest := joinRest
		if !errors.Is(err, transport.ErrUnavailable) {
			rest = shapeLasts // the broker logs each refusal
		}
		if err == nil || !ok || !pace.Sleep(s.life, rest) {
			return m, err == nil
		}
	}
}

func (s *runs) nextNote() (n note, due, active bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.stops, func(id string, at time.Time) bool {
		known := s.known[id]
		return time.Since(at) > stopLasts || known != nil && !known.Active()
	})
	talkative := time.Now().Before(s.speakUntil)
	n = note{Desk: s.id, Hello: time.Now().Before(s.helloUntil), Stops: slices.Collect(maps.Keys(s.stops))}
	var ended []Run
	for _, r := range s.known {
		switch {
		case r.desk == s.id && r.Active():
			n.Runs, active = append(n.Runs, r.Run), true
		case r.desk == s.id && talkative:
			ended = append(ended, r.Run)
		}
	}
	slices.SortFunc(ended, newestFirst)
	n.Runs = append(n.Runs, ended[:min(len(ended), maxTold)]...)
	return n, n.Hello || len(n.Runs)+len(n.Stops) > 0, active
}

func (s *runs) receive(text []byte) {
	var n note
	if len(text) > maxNote || json.Unmarshal(text, &n) != nil {
		return
	}
	var began, ended []string
	s.mu.Lock()
	for _, told := range n.Runs {
		known := s.known[told.ID]
		if n.Desk == s.id {
			if known != nil && known.echo != nil && !pace.Closed(known.echo) {
				close(known.echo)
			}
			continue
		}
		s.defend(told, n.Desk)
		// Of two desks that were asked for one run, one withdraws. Its note may be the later.
		if known = s.known[told.ID]; known != nil && known.desk != n.Desk && (known.desk == s.id || told.Stage == Starting) {
			continue
		}
		switch wasActive := known != nil && known.Active(); {
		case told.Active() && !wasActive:
			began = append(began, told.Group)
		case !told.Active() && (known == nil || wasActive):
			ended = append(ended, told.Group)
		}
		_, stopping := s.stops[told.ID]
		told.Stopping = told.Active() && (told.Stopping || stopping)
		s.remember(&run{Run: told, desk: n.Desk, heard: time.Now()})
	}
	for _, id := range n.Stops {
		s.halt(id)
	}
	if n.Desk != s.id {
		if n.Hello || slices.ContainsFunc(n.Runs, func(r Run) bool { return r.Stage == Starting }) {
			s.speak()
		}
		close(s.news)
		s.news = make(chan struct{})
	}
	s.mu.Unlock()
	for _, group := range began {
		s.scans.giveWay(group)
	}
	for _, group := range ended {
		s.scans.outdate(group)
	}
}

// defend ends this desk's run of a group, if another's comes first.
func (s *runs) defend(rival Run, desk string) {
	for id, own := range s.known {
		same := id == rival.ID
		comesFirst := own.Stage == rival.Stage && desk < s.id || own.Stage == Starting && (rival.Stage == Going || same && !rival.Active())
		if own.desk != s.id || !own.Active() || own.Group != rival.Group || !comesFirst {
			continue
		}
		if own.stop(&BusyError{rival}); same {
			delete(s.known, id)
		}
	}
}

// claim returns nil once no other desk has objected to a run. A purge goes ahead unheard, since two do what one does, and it may
// be what ends a broker's alarm.
func (s *runs) claim(ctx context.Context, own *run) error {
	pace.Wait(ctx, s.tried)
	s.mu.Lock()
	alone := s.alone
	s.mu.Unlock()
	heard := alone != nil && !errors.Is(alone, transport.ErrUnavailable) // by all who ever could
	if alone == nil {
		began := time.Now()
		waiting, cancel := context.WithTimeout(ctx, echoTime)
		heard = pace.Wait(waiting, own.echo)
		cancel()
		pace.Sleep(ctx, answerTime+min(2*time.Since(began), time.Second))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !heard && !own.Purge:
		return errUnheard
	}
	own.Stage = Going
	s.speak()
	return nil
}
