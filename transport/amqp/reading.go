package amqp

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
)

// AMQP cannot browse, and says nothing of a message's size before it sends it. A reading takes the dead letters a page
// at a time: first one, and then as many as the last page suggests will make pageBytes.
const (
	pageGrowth = 8
	pageSize   = 512
	pageBytes  = pageMemory / 2

	// Between these sizes, the dead letters that a reading does not want are held unread. Less is quicker to read,
	// and the broker would load more into its memory at once.
	minUnread, maxUnread = 1 << 20, 512 << 20

	// A page's acks wait for its end, so a lost connection repeats all its replays. A slow sweep takes pages that last about
	// this long.
	pageTime = 2 * time.Second

	// returnPatience is how long dead letters that were given back may take to show in their queue.
	returnPatience = 5 * time.Second
)

// reading is one pass over a dead-letter queue. It has a connection of its own, so that its lock excludes the
// readings of this process too, and so that its bodies hold up no consumer.
type reading struct {
	*visit
	release func() // lets go of the session
	left    int    // how many are still to take, of those that were ready as it began
	pages   []*page

	manners   oversee.Manners
	needsBell bool                // it has none yet, and is to try for one
	unheard   bool                // it cannot ring another's
	total     atomic.Int64        // the queue's dead letters, with those in pages
	moving    *semaphore.Weighted // held while pages are opened, changed or closed

	stepping sync.WaitGroup
	lockless bool // the broker refuses to make its lock, or its connection
	borrows  bool // its link is the session's
}

func (a admin) openReading(ctx context.Context, group string) (*reading, error) {
	release := a.t.loop.Hold()
	v, err := a.visit(ctx, group)
	if err != nil {
		release()
		return nil, err
	}
	manners, mannered := oversee.MannersOf(ctx)
	r := &reading{visit: v, release: release, manners: manners, moving: semaphore.NewWeighted(1)}
	own, err := v.dial(ctx)
	if err != nil { // an operator may allow no third connection
		if v.link, err = v.session.consumingLink(ctx); err != nil {
			release()
			return nil, err
		}
		r.lockless, r.borrows = true, true
		return r, nil
	}
	v.link = own
	stop := context.AfterFunc(v.session.ctx, own.cut)
	r.release, r.needsBell = func() { stop(); release() }, mannered || v.cfg.Topology == Declare
	return r, nil
}

func (v *visit) dial(ctx context.Context) (*link, error) {
	l, err := dial(ctx, v.session.node, v.cfg.ConnectionName+" dead letters")
	switch {
	case err == nil:
		l.onlyConsumes()
		return l, nil
	case ctx.Err() != nil:
		return nil, event.Interrupted(ctx)
	}
	return nil, event.Unavailable(err)
}

// newest returns the page that was opened last, or nil.
func (r *reading) newest() *page {
	if len(r.pages) == 0 {
		return nil
	}
	return r.pages[len(r.pages)-1]
}

// step runs work on the pages. If ctx ends first the work goes on, since a page that was dropped would be given back
// out of order, and the caller may then only close the reading.
func (r *reading) step(ctx context.Context, work func() error) error {
	if ctx.Err() != nil {
		return event.Interrupted(ctx)
	}
	r.stepping.Add(1)
	return await(ctx, func() error { defer r.stepping.Done(); defer r.move()(); return work() })
}

// move keeps a recount away until done is called.
func (r *reading) move() (done func()) {
	_ = r.moving.Acquire(context.Background(), 1) // it fails only with its context
	return func() { r.moving.Release(1) }
}

// turnPage skips the rest of the newest page, and opens the next if there is one.
func (r *reading) turnPage() error {
	size := min(r.left, 1)
	if last := r.newest(); last != nil {
		if last.skipRest(); last.count < last.size { // somebody else has taken the rest
			r.left = 0
		}
		size = min(r.left, pageSize, pageGrowth*last.size, max(pageBytes/last.meanSize(), 1))
		if last.changed {
			size = min(size, max(int(time.Duration(last.count)*pageTime/max(time.Since(last.opened), 1)), pageGrowth))
		}
	}
	if size == 0 {
		return nil
	}
	if slices.ContainsFunc(r.pages, func(p *page) bool { return p.kept() > 0 && p.ch.IsClosed() }) { // so they would come again
		return event.Unavailable(errors.New("the broker took back the dead letters that were being read"))
	}
	ctx, cancel := r.link.patiently(r.session.ctx)
	defer cancel()
	p, err := openPage(ctx, r.visit, r.deadQueue(), size)
	if err != nil {
		return err
	}
	r.left, r.pages = r.left-size, append(slices.DeleteFunc(r.pages, func(p *page) bool { return p.kept() == 0 }), p)
	return nil
}

// close gives the kept dead letters back, and then ends the turn. Once ctx has ended, it goes on unwatched.
func (r *reading) close(ctx context.Context) {
	_ = await(ctx, func() error {
		defer r.release()
		r.stepping.Wait()
		defer r.move()()
		r.giveBack(r.session.ctx)
		if !r.borrows {
			r.link.close(r.session.ctx)
			return nil
		}
		for _, p := range r.pages {
			_ = p.ch.Close() // it is closed either way
		}
		return nil
	})
}

// giveBack returns the kept dead letters in order. The queue learns of each return a moment later. Waiting for that
// keeps the order, and the next reading finds them all.
func (r *reading) giveBack(ctx context.Context) {
	if !slices.ContainsFunc(r.pages, func(p *page) bool { return p.kept() > 0 }) {
		return
	}
	rest := r.takeRest(ctx)
	var holders []holder
	for _, p := range r.pages {
		holders = append(holders, holder{p.kept(), func() { _ = p.ch.Close() }})
	}
	ready := r.awaitReady(ctx, 0)
	for _, h := range append(holders, rest...) {
		h.letGo()
		ready = r.awaitReady(ctx, ready+h.letters)
	}
}

// holder is a channel or a connection that has dead letters.
type holder struct {
	letters int
	letGo   func()
}

// takeRest takes the dead letters that an earlier reading gave back, and this one has not come to. A quorum queue
// puts returned messages behind those that were returned before, so the order holds only if they are all returned.
func (r *reading) takeRest(ctx context.Context) []holder {
	for r.left > 0 {
		p := r.newest()
		if p.skipRest(); !p.wasBack || p.count < p.size {
			break
		}
		if bytes := int64(r.left) * int64(p.meanSize()); bytes > minUnread && bytes <= maxUnread && r.left <= math.MaxUint16 {
			if h, err := r.holdUnread(ctx); err == nil {
				return []holder{h}
			}
		}
		if r.turnPage() != nil {
			break
		}
	}
	return nil
}

// holdUnread takes all the rest on a connection that is cut before most of them have crossed it.
func (r *reading) holdUnread(ctx context.Context) (holder, error) {
	l, err := r.dial(ctx)
	if err != nil {
		return holder{}, err
	}
	ctx, cancel := l.patiently(ctx)
	defer cancel()
	queue, n := r.deadQueue(), r.left
	_, err = l.channel(ctx, func(ch *amqp091.Channel) error {
		if err := ch.Qos(n, 0, false); err != nil {
			return err
		}
		deliveries, err := ch.Consume(queue, pageConsumer, false, false, false, false, nil)
		if err == nil {
			go discard(deliveries)
		}
		return err
	})
	if err != nil {
		l.cut()
	}
	return holder{n, l.cut}, err
}

// awaitReady waits until the queue has want dead letters ready, or their number has stopped growing, and returns it.
func (r *reading) awaitReady(ctx context.Context, want int) (ready int) {
	ctx, cancel := r.link.patiently(ctx)
	defer cancel()
	for grew := time.Now(); time.Since(grew) < returnPatience; pace.Sleep(ctx, time.Millisecond) {
		q, err := r.lookAtDead(ctx)
		if q.Messages > ready {
			ready, grew = q.Messages, time.Now()
			progress.Note(ctx)
		}
		if err != nil || ready >= want {
			break
		}
	}
	return ready
}
