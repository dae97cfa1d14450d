package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/custody"
	"github.com/holdfast/holdfast/internal/driver/valve"
	"github.com/holdfast/holdfast/transport"
)

const (
	defaultPartitions = 8

	// lookInterval is how often a member looks whether a partition is to come or go.
	lookInterval = 100 * time.Millisecond

	// A member that hands a partition over has finishTime to settle what it holds. If that is not
	// enough, its cancelled handlers have cancelTime to return before the next member may begin.
	finishTime = 2 * time.Second
	cancelTime = 500 * time.Millisecond
)

var errHandedOver = fmt.Errorf("%w: the partition went to another member", transport.ErrUnavailable)

// partitionsOf returns how many partitions sub has, or 0 if it is not ordered. source is its joined stream, if any.
func partitionsOf(sub transport.Subscription, source string) (int, error) {
	switch {
	case !sub.Ordered:
		return 0, nil
	case sub.Partitions > 1 && source != "":
		return 0, fmt.Errorf("%w: Partitions is %d, but the subjects of stream %q do not include an event's key, so it gives 1; set Partitions to 1", transport.ErrUnsupported, sub.Partitions, source)
	case sub.Partitions > 1 && sub.ReadOnly:
		return 0, fmt.Errorf("%w: Partitions is %d, but a ReadOnly group cannot write leases, so it has 1; set Partitions to 1", transport.ErrUnsupported, sub.Partitions)
	case sub.Ephemeral, sub.ReadOnly, source != "":
		return 1, nil
	case sub.Partitions > keySlots:
		return 0, fmt.Errorf("%w: Partitions is %d; the limit on NATS is %d", transport.ErrUnsupported, sub.Partitions, keySlots)
	}
	return cmp.Or(sub.Partitions, defaultPartitions), nil
}

// partition is one member's part in one share of an ordered, durable group.
type partition struct {
	c       *consumer
	group   *group
	members *members
	lease   lease
	checked time.Time // when the consumer was last read while another member had it
}

func newPartition(c *consumer, g *group, m *members) *partition {
	return &partition{c: c, group: g, members: m, checked: time.Now(), lease: lease{
		subject: c.t.names.leaseSubject(g.name), member: m.self, term: c.t.cfg.AckTimeout, progress: g.progress,
		standIn: standIn{group: g, term: c.t.cfg.AckTimeout},
	}}
}

// serve consumes the partition whenever it falls to this member, until that fails or the member leaves.
func (p *partition) serve(s *session) error {
	ctx, cancel := s.within(p.c.ctx)
	defer cancel(nil)
	for pace.Sleep(ctx, lookInterval) {
		if !p.members.owns(p.group.partition) {
			if err := p.keepPatterns(ctx, s); err != nil {
				return err
			}
			continue
		}
		open, leave, ok := p.c.Enter(ctx)
		if !ok {
			break
		}
		taken, err := p.lease.take(s.aside())
		if taken {
			err = p.hold(open, s)
		}
		leave()
		if err != nil && !errors.Is(err, errHandedOver) {
			return err
		}
	}
	return nil
}

// keepPatterns puts back this member's patterns if another's change has overwritten them. The owner cannot, as it
// may not know them. All of a group's partitions together cost as much as one idle feed.
func (p *partition) keepPatterns(ctx context.Context, s *session) error {
	if !p.group.isDue(p.checked, idleCheckInterval*time.Duration(p.group.partitions)) {
		return nil
	}
	_, err := p.group.declare(ctx, s)
	if err == nil {
		p.checked = time.Now()
	}
	return err
}

// hold runs one feed under the lease. Its claims end before the lease does, and when the consumer is suspended.
func (p *partition) hold(open context.Context, s *session) error {
	held, lose := context.WithCancelCause(s.ctx)
	var jobs sync.WaitGroup
	p.lease.extend()
	jobs.Go(func() { p.lease.keep(held, lose, s.aside()) })
	defer p.lease.release(s.aside())
	defer jobs.Wait()
	defer lose(errTakenBack)

	opening, cancel := context.WithCancel(held)
	defer cancel()
	defer context.AfterFunc(p.c.ctx, cancel)()
	f, err := openFeed(opening, held, p.c, p.group, s)
	if err != nil {
		return err
	}
	f.claim = custody.Checked(f.ctx, func() {
		if p.lease.left() <= 0 {
			lose(errLapsed)
		}
	})
	defer context.AfterFunc(open, func() {
		if valve.Suspended(open) {
			f.fail(errHandedOver)
		}
	})()
	feeds := []*feed{f}
	if p.c.replays != nil { // whoever has a key's events must have its replays too
		if replays, err := openFeed(opening, f.ctx, p.c, p.c.replays, s); err != nil {
			f.fail(err)
		} else {
			replays.claim, feeds = f.claim, append(feeds, replays)
			jobs.Go(func() { f.fail(replays.run()) })
		}
	}
	jobs.Go(func() { p.yieldWhenDue(feeds) })
	err = f.run()
	if slices.ContainsFunc(feeds, (*feed).holds) {
		pace.Sleep(opening, cancelTime)
	}
	// Its acknowledgements are to arrive before the lease's release, which takes another connection.
	goodbye, stop := context.WithTimeout(held, goodbyeTimeout)
	defer stop()
	_ = s.flush(goodbye) // the lease lists them too
	return err
}

func (p *partition) yieldWhenDue(feeds []*feed) {
	f := feeds[0] // the others end with it
	for p.members.owns(p.group.partition) {
		if !pace.Sleep(f.ctx, lookInterval) {
			return
		}
	}
	for _, each := range feeds {
		each.stopTaking()
	}
	ctx, cancel := context.WithTimeout(f.ctx, finishTime)
	defer cancel()
	for slices.ContainsFunc(feeds, (*feed).holds) && ctx.Err() == nil {
		pace.Sleep(ctx, lookInterval/10)
	}
	f.fail(errHandedOver)
}
