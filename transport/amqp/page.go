package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/spill"
	"github.com/holdfast/holdfast/transport"
)

const (
	// pageMemory bounds the dead letters that wait in memory for the sweep. More go to temporary files.
	pageMemory = transport.DefaultPrefetchBytes

	// pagePause is how long a page may get no bytes before it asks whether somebody else has taken the rest.
	pagePause = time.Second
	maxPauses = 30

	// maxChatter is more than heartbeats and answers come to in a pause.
	maxChatter = 1 << 10

	pageConsumer = "sweep"
)

// page is some dead letters, or events being moved, that one channel holds unacknowledged. Closing the channel gives them back. Its consumer
// has a prefetch of their number, so it gets no more, and stays to show that the queue is being read.
type page struct {
	visit   *visit
	queue   string
	ch      *amqp091.Channel
	size    int
	letters chan *parcel // has room for them all
	waiting atomic.Int64 // the bytes of those in letters
	skipped atomic.Bool  // the rest are not wanted
	spilled spill.Store
	warn    sync.Once

	arrived chan struct{} // closed once all have, and the fields below can be read
	err     error
	count   int
	bytes   int
	wasBack bool // the last one had been returned to a quorum queue before

	opened  time.Time
	changed bool // some are replayed or removed
	removed int
}

// openPage asks for size messages, and reads them in the background.
func openPage(ctx context.Context, v *visit, queue string, size int) (*page, error) {
	p := &page{visit: v, queue: queue, size: size, opened: time.Now(), letters: make(chan *parcel, size), arrived: make(chan struct{})}
	_, err := v.link.channel(ctx, func(ch *amqp091.Channel) error {
		// In a transaction a page's acks reach the queue as one command, which closing the channel cannot cut short.
		if err := cmp.Or(ch.Tx(), ch.Qos(size, 0, false)); err != nil {
			return err
		}
		deliveries, err := ch.Consume(queue, pageConsumer, false, false, false, false, nil)
		if p.ch = ch; err == nil {
			go p.read(deliveries)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read %q: %w", queue, err)
	}
	return p, nil
}

func (p *page) read(deliveries <-chan amqp091.Delivery) {
	defer close(p.arrived)
	defer close(p.letters)
	full, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- p.watch(full) }()
	for raw := range deliveries {
		if p.add(raw); p.count == p.size {
			break
		}
	}
	close(full)
	if err := <-ended; p.count < p.size && !errors.Is(err, errDrained) {
		p.err = cmp.Or(err, error(amqp091.ErrClosed))
	}
}

var errDrained = errors.New("somebody else has taken the rest")

// watch ends a page that is not going to fill, and says why. It is not read's own work, because the broker's answers
// may come behind the whole page.
func (p *page) watch(full <-chan struct{}) error {
	received := p.visit.link.socket.Received
	for quiet, drained := 0, 0; ; {
		heard := received()
		select {
		case <-full:
			return nil
		case <-time.After(pagePause):
		}
		if received()-heard > maxChatter {
			quiet, drained = 0, 0
			continue
		}
		q, err := p.ch.QueueDeclarePassive(p.queue, true, false, false, false, nil)
		if q.Messages == 0 && q.Consumers > 0 { // a queue that is too busy to answer says that it has neither
			drained++
		}
		switch quiet++; {
		case err != nil:
			return err
		case received()-heard > maxChatter:
			quiet, drained = 0, 0
		case drained == 2:
			return cmp.Or(p.ch.Cancel(pageConsumer, false), errDrained)
		case quiet == maxPauses:
			_ = p.ch.Close()
			return fmt.Errorf("the broker sent nothing for %v", maxPauses*pagePause)
		}
	}
}

func (p *page) add(raw amqp091.Delivery) {
	letter := newParcel(raw)
	p.count++
	p.bytes += letter.size
	p.wasBack = raw.Redelivered && cmp.Or(raw.Headers[returnsHeader], raw.Headers["x-acquired-count"]) != nil
	if p.skipped.Load() {
		return
	}
	if waiting := p.waiting.Add(int64(letter.size)); waiting > pageMemory && waiting > int64(letter.size) {
		if err := letter.spill(p.visit.link, &p.spilled); err != nil {
			p.warn.Do(func() {
				p.visit.session.t.hub.Problem(fmt.Errorf("a sweep keeps large dead letters in memory: %w", err))
			})
		}
	}
	p.letters <- &letter
}

// next returns the next dead letter, or nil at the page's end.
func (p *page) next(ctx context.Context) (*parcel, error) {
	if ctx.Err() != nil {
		return nil, event.Interrupted(ctx)
	}
	select {
	case letter, open := <-p.letters:
		if !open && p.err != nil {
			return nil, fmt.Errorf("read %q: %w", p.queue, classify(p.err))
		} else if !open {
			return nil, nil
		}
		p.waiting.Add(-int64(letter.size))
		if err := letter.load(); err != nil {
			return nil, err
		}
		return letter, nil
	case <-ctx.Done():
		return nil, event.Interrupted(ctx)
	}
}

// skipRest drops the dead letters that next has not returned, and waits for the last. The channel still holds them.
func (p *page) skipRest() {
	p.skipped.Store(true)
	for letter := range p.letters {
		letter.discard()
	}
	<-p.arrived
}

// remove takes dead letters out of the queue for good. Afterwards next returns no more.
func (p *page) remove(tags []uint64) error {
	p.skipRest()
	// Each ack would bring the consumer another. A failure here shows in the commit.
	_ = p.ch.Cancel(pageConsumer, true)
	for _, tag := range tags {
		_ = p.ch.Ack(tag, false)
	}
	if err := p.ch.TxCommit(); err != nil {
		return classify(err)
	}
	if p.removed += len(tags); p.kept() == 0 {
		_ = p.ch.Close() // it holds nothing
	}
	return nil
}

// kept skips the rest, and returns how many dead letters the page holds.
func (p *page) kept() int {
	p.skipRest()
	return p.count - p.removed
}

// meanSize is the bytes of each dead letter, on average, once all have arrived.
func (p *page) meanSize() int { return max(p.bytes/max(p.count, 1), 1) }
