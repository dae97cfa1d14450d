package nats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/mailbox"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	// checkInterval is how often the streams are looked at, and a consumer that holds deliveries. One that has no
	// pull waiting would not hear that it was deleted.
	checkInterval = 3 * time.Second

	// An idle member hears of that by its pull, and looks only for edits.
	idleCheckInterval = 15 * time.Second
)

var (
	ack        = []byte("+ACK")
	nak        = []byte("-NAK")
	inProgress = []byte("+WPI")

	errTakenBack = fmt.Errorf("%w: the delivery went back to its group", transport.ErrUnavailable)
)

// feed is one spell of consuming, from one consumer over one connection. Its goroutines each have one
// job, so that a request that hangs in one cannot let the ack deadlines pass.
type feed struct {
	c       *consumer
	group   *group
	s       *session
	ctx     context.Context // every claim ends with it
	fail    context.CancelCauseFunc
	claim   context.Context // of all its deliveries, if it is ordered
	created time.Time       // of the server's consumer
	ackWait atomic.Int64

	replays string // the subject
	inbox   string
	sub     *natsgo.Subscription
	arrived *mailbox.Box[*delivery] // not yet admitted; they are among held
	wake    chan struct{}           // there may be room for a pull
	doubt   chan struct{}           // the consumer may be gone

	// Only admit uses these.
	patterns   []string
	patternsAt time.Time
	changes    int64             // the consumer's count by then
	borrowed   bool              // the server's consumer has no patterns, so all that it brings is wanted
	postponed  map[string]uint64 // the subjects of the retry records that the server's count does not give away

	mu   sync.Mutex           // also orders what is sent about one delivery
	held map[uint64]*delivery // by stream sequence; at most Prefetch
	pull pull
	next outlook

	memory, window int  // what it has of its consumer's budget, and of its session's
	over           bool // it has given that back

	heard    uint64 // deliveries since the rewind
	yielding bool   // the partition is about to move
}

// feedKey finds the feed in a delivery's claim.
type feedKey struct{}

// openFeed makes a feed that ends with life, which ends with the session. ctx bounds the set-up.
func openFeed(ctx, life context.Context, c *consumer, g *group, s *session) (*feed, error) {
	changes := c.changes.Load()
	info, err := g.declare(ctx, s)
	if err != nil {
		return nil, err
	}
	f := &feed{
		c: c, group: g, s: s, created: info.Created, patterns: patternsOf(info), inbox: s.t.inbox.private(),
		arrived: mailbox.New[*delivery](), wake: make(chan struct{}, 1), doubt: make(chan struct{}, 1),
		held: map[uint64]*delivery{}, replays: s.t.names.replaySubject(g.name), changes: changes, borrowed: g.isBorrowed(info.Config),
	}
	f.ackWait.Store(int64(info.Config.AckWait))
	if g.sub.Ordered {
		if err := f.rewind(ctx); err != nil {
			return nil, err
		}
	}
	// After a rewind or a reshape, the server counts an event that was put off as new, so only its record tells.
	if g.sub.Ordered || !g.sub.ReadOnly && info.Delivered.Stream < carriedUpTo(info) {
		if f.postponed, err = s.countSubjects(ctx, s.t.names.state(), s.t.names.retryPrefix(g.name)+"*"); err != nil {
			return nil, err
		}
	}
	f.ctx, f.fail = context.WithCancelCause(context.WithValue(life, feedKey{}, f))
	f.claim = f.ctx
	if f.sub, err = s.listen(f.inbox+"*", f.hear); err != nil {
		f.fail(err)
		return nil, err
	}
	return f, nil
}

// run consumes until the feed fails or its consumer is closed.
func (f *feed) run() error {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	defer context.AfterFunc(f.c.ctx, cancel)()
	defer f.s.waiting.take(f.s.waiting.add(waiter{subject: f.pullSubject(), finish: func(_ uint64, err error) { f.fail(err) }}))
	f.s.feeds.Add(1)
	defer f.s.feeds.Add(-1)
	defer f.settleUp()
	var jobs sync.WaitGroup
	for _, job := range []func(context.Context){f.keepPulling, f.keepAdmitting, f.keepExtending, f.keepChecking} {
		jobs.Go(func() { job(ctx) })
	}
	jobs.Wait()
	if f.ctx.Err() == nil && !f.group.sub.Ordered { // the next ordered feed rewinds instead
		f.handBack()
	}
	f.fail(errTakenBack)
	_ = f.sub.Unsubscribe() // it fails only if it has ended already
	f.c.box.Remove(func(d *delivery) bool { return d.feed == f })
	return context.Cause(f.ctx)
}

// handBack releases all that f holds. The pull ends first, or the server would send them straight back.
func (f *feed) handBack() {
	ctx, cancel := context.WithTimeout(f.ctx, goodbyeTimeout)
	defer cancel()
	drained := make(chan struct{}, 1)
	f.sub.SetClosedHandler(func(string) { pace.Signal(drained) })
	if f.sub.Drain() == nil {
		pace.Wait(ctx, drained)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, sequence := range slices.Sorted(maps.Keys(f.held)) {
		_ = f.s.conn.Publish(f.held[sequence].raw.Reply, nak) // if it is lost, AckTimeout does the same
	}
	clear(f.held)
}

// answer sends the server the last word on d.
func (f *feed) answer(d *delivery, word []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.held[d.meta.Sequence.Stream] != d || f.ctx.Err() != nil {
		return errTakenBack
	}
	if err := f.s.conn.Publish(d.raw.Reply, word); err != nil {
		return event.Unavailable(err)
	}
	delete(f.held, d.meta.Sequence.Stream)
	f.charge(-d.raw.Size(), 0)
	if room := f.room(); f.pull.awaited == 0 && (room == 1 || room >= f.worthAPull()) { // otherwise a timer is set
		pace.Signal(f.wake)
	}
	return nil
}

// keepExtending restarts the ack deadline of each held delivery, which runs while it waits too. On a full link a
// round waits for the one before to leave, which bounds what is queued. To wait for the window instead would let a
// busy publisher starve it.
func (f *feed) keepExtending(ctx context.Context) {
	var queued uint64 // what the socket had been given after the last round
	last, reported := time.Now(), false
	for pace.Sleep(ctx, min(time.Duration(f.ackWait.Load())/5, checkInterval)) {
		socket, ackWait := f.s.socket, time.Duration(f.ackWait.Load())
		if socket.Sent() >= queued || socket.Unsent() <= f.s.up.size() {
			f.extend(min(ackWait*3/10, checkInterval*3/2)) // every second round
			queued, last, reported = socket.Sent()+uint64(socket.Unsent()), time.Now(), false
		} else if !reported && time.Since(last) > ackWait && f.holds() {
			reported = true
			f.s.t.hub.Problem(fmt.Errorf("consumer %q: the link is too slow to extend the deliveries that are held, "+
				"so they may come again; lower Prefetch or raise AckTimeout", f.group.name))
		}
	}
}

// extend restarts the deadlines that have run for at least age.
func (f *feed) extend(age time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	for _, d := range f.held {
		if now.Sub(d.came) >= age && now.Sub(d.extended) >= age {
			d.extended = now
			_ = f.s.conn.Publish(d.raw.Reply, inProgress) // it fails only as the session ends
		}
	}
}

func (f *feed) keepChecking(ctx context.Context) {
	for checked := time.Now(); pace.Sleep(ctx, pullPause); {
		select {
		case <-f.doubt:
		case <-time.After(checkInterval):
			if f.isIdle() && !f.group.seen.Load().Paused && !f.group.isDue(checked, idleCheckInterval) {
				continue
			}
		case <-ctx.Done():
			return
		}
		checked = time.Now()
		info, err := f.check(ctx)
		if err == nil && info.Paused {
			err = fmt.Errorf("its pause_until is %v from now", info.PauseRemaining.Round(time.Second))
		}
		if err != nil && ctx.Err() == nil {
			f.c.report(f.s, f.group, err)
		}
	}
}

func (f *feed) isIdle() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.held) == 0 && time.Since(f.pull.sent) < checkInterval
}

// check reads the consumer, and ends the feed if it is not the one that the feed began with.
func (f *feed) check(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	info, err := f.group.find(ctx, f.s)
	if err == nil && !slices.Equal(unboundOf(info), unboundOf(f.group.seen.Load())) { // the operator's call may not have come
		f.c.changes.Add(1)
	}
	switch {
	case isAbsent(err):
		f.fail(event.Unavailable(fmt.Errorf("it was deleted: %w", err)))
	case err != nil:
	case !info.Created.Equal(f.created):
		err = event.Unavailable(errors.New("it was deleted and made again"))
		f.fail(err)
	case !f.group.upToDate(f.s.t, info) || f.group.check(info.Config) != nil: // somebody has edited it
		if _, err = f.group.declare(ctx, f.s); errors.Is(err, errOtherSettings) {
			f.fail(err)
		}
	default:
		f.group.seen.Store(info)
		f.ackWait.Store(int64(info.Config.AckWait))
	}
	return info, err
}
