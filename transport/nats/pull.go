package nats

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
)

const (
	// pullLifetime is when the server answers a pull, if only to say that it is over. It must be less than the
	// first release's 2 s: see standIn.
	pullLifetime = 1500 * time.Millisecond
	pullPause    = 100 * time.Millisecond // after a pull that was refused

	// pullLinger is how long a pull waits to be worth its cost: to have room for a quarter of the prefetch.
	pullLinger = 5 * time.Millisecond

	statusHeader       = "Status"
	statusExpired      = "408"
	statusNoResponders = "503"
	statusTooLarge     = "Message Size Exceeds MaxBytes"
)

// pull is the one request for messages that a feed has open. The client's own Consume asks for more as
// messages are received rather than settled, so it cannot keep to Prefetch.
type pull struct {
	id       int
	batch    int
	maxBytes int // 0 is no limit
	lifetime time.Duration

	awaited        int // messages that it may still bring; 0 once it is over
	brought        int // bytes
	memory, window int // what it still has of the budgets
	stopWatching   func()

	sent  time.Time
	pause time.Time // until which none may follow it
}

func (f *feed) pullSubject() string {
	return f.s.api + "CONSUMER.MSG.NEXT." + f.group.stream(f.s) + "." + f.group.name
}

// keepPulling pulls unless the consumer is suspended, which ends an ordered feed altogether.
func (f *feed) keepPulling(ctx context.Context) {
	if f.group.sub.Ordered {
		f.pullWhile(ctx)
		return
	}
	for {
		open, leave, ok := f.c.Enter(ctx)
		if !ok {
			return
		}
		f.pullWhile(open)
		for f.isPulling() && ctx.Err() == nil { // a pull cannot be called back
			pace.Sleep(ctx, pullPause/10)
		}
		leave()
	}
}

func (f *feed) isPulling() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pull.awaited > 0
}

func (f *feed) pullWhile(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-f.wake:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		timer.Reset(f.pullIfDue())
	}
}

// pullIfDue asks for as much as there is room for, and returns when to look again.
func (f *feed) pullIfDue() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.yielding || f.pull.awaited > 0 {
		return pullLifetime
	}
	if wait := time.Until(f.pull.pause); wait > 0 {
		return wait
	}
	if wait := pullLinger - time.Since(f.pull.sent); wait > 0 && f.room() < f.worthAPull() {
		return wait
	}
	p := pull{id: f.pull.id + 1, batch: batchFor(f.group.seen.Load(), f.room()), sent: time.Now()}
	if p.batch > 0 && f.size(&p) {
		p.awaited, p.stopWatching = p.batch, f.s.whenOverdue(func() { f.pullLost(p.id) })
		f.pull = p
		request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, p.batch, p.maxBytes, p.lifetime)
		_ = f.s.conn.PublishRequest(f.pullSubject(), f.inbox+strconv.Itoa(p.id), request) // it fails only as the session ends
	}
	return pullLifetime
}

// batchFor is as much of want as one pull may ask for. A server's max_request_batch becomes each consumer's own.
func batchFor(consumer *jetstream.ConsumerInfo, want int) int {
	if limit := consumer.Config.MaxRequestBatch; limit > 0 {
		return min(want, limit)
	}
	return want
}

// room needs mu held.
func (f *feed) room() int { return f.group.sub.Prefetch - len(f.held) }

func (f *feed) worthAPull() int { return f.group.sub.Prefetch / 4 }

// hear takes what a pull brings. It never waits for the server.
func (f *feed) hear(raw *natsgo.Msg) {
	meta, err := raw.Metadata()
	if err != nil {
		f.pullEnded(raw)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.count(raw.Size(), meta.NumPending > 0) // once it is held, so that its bytes are never free meanwhile
	if f.group.sub.Ordered {
		f.hearInOrder(raw, meta)
		return
	}
	if stale := f.held[meta.Sequence.Stream]; stale != nil {
		stale.end(errTakenBack)
		f.arrived.Remove(func(d *delivery) bool { return d == stale })
		f.c.box.Remove(func(d *delivery) bool { return d == stale })
		f.charge(-stale.raw.Size(), 0)
	} else if len(f.held) >= f.group.sub.Prefetch { // from a pull that was taken for lost
		_ = f.s.conn.Publish(raw.Reply, nak)
		return
	}
	d := f.newDelivery(raw, meta)
	d.claim, d.end = context.WithCancelCause(f.ctx)
	f.hold(d)
}

func (f *feed) newDelivery(raw *natsgo.Msg, meta *natsgo.MsgMetadata) *delivery {
	dropServersNotes(raw.Header)
	d := &delivery{feed: f, raw: raw, meta: meta, topic: raw.Subject, came: time.Now()}
	if f.group.joined {
		return d
	}
	d.topic = f.s.t.names.topic(raw.Subject)
	if raw.Subject == f.replays {
		replay := cloudevent.DecodeCopy(fields(raw.Header))
		d.topic, d.deadAt = replay.Topic, replay.DeadAt
	}
	return d
}

// hold moves d's bytes from the pull's account to its own. It needs mu held.
func (f *feed) hold(d *delivery) {
	reserved := min(d.raw.Size(), f.pull.memory)
	f.pull.memory -= reserved
	f.charge(d.raw.Size()-reserved, 0)
	f.held[d.meta.Sequence.Stream] = d
	f.arrived.Put(d)
}

// count notes a message, of a size as the server reckons it. It needs mu held.
func (f *feed) count(size int, more bool) {
	p := &f.pull
	if f.next = (outlook{}); more {
		f.next = outlook{backlog: true, size: size}
	} else {
		f.charge(0, -p.window)
		p.window = 0
	}
	p.awaited, p.brought = p.awaited-1, p.brought+size
	if p.awaited <= 0 || p.brought == p.maxBytes { // the server sends no status for an exact fit
		f.endPull(time.Time{})
	}
}

func (f *feed) pullEnded(status *natsgo.Msg) {
	code, why := status.Header.Get(statusHeader), status.Header.Get("Description")
	if strings.HasPrefix(why, "Exceeded") { // a limit that an operator set on the consumer
		f.fail(fmt.Errorf("the server refuses its pulls: %s", why))
	}
	if code == statusNoResponders && f.group.blind.Load() { // nothing else will tell
		f.fail(fmt.Errorf("stream %q has no such consumer, or has no leader", f.group.stream(f.s)))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	p := &f.pull
	if status.Subject != f.inbox+strconv.Itoa(p.id) {
		return
	}
	// In a cluster the status overtakes messages that wait to be replicated, so those are still awaited.
	unsent, err := strconv.Atoi(status.Header.Get("Nats-Pending-Messages"))
	if err != nil {
		unsent = p.awaited
	}
	switch {
	case why == statusTooLarge && unsent == p.batch:
		f.next = outlook{size: 4 * max(p.maxBytes, minPullBytes/4)}
	case why == statusTooLarge:
		f.next.backlog = true
	case code == statusExpired:
		f.next = outlook{}
	case why != "Batch Completed":
		f.endPull(time.Now().Add(pullPause))
		pace.Signal(f.doubt)
		return
	}
	if p.awaited -= unsent; p.awaited <= 0 {
		f.endPull(time.Time{})
	}
}

func (f *feed) pullLost(id int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pull.id == id && f.pull.awaited > 0 {
		f.endPull(time.Time{})
		pace.Signal(f.doubt)
	}
}

// endPull lets the next pull go after pause. It needs mu held.
func (f *feed) endPull(pause time.Time) {
	p := &f.pull
	if p.stopWatching != nil {
		p.stopWatching()
	}
	f.charge(-p.memory, -p.window)
	p.awaited, p.memory, p.window, p.stopWatching, p.pause = 0, 0, 0, nil, pause
	pace.Signal(f.wake)
}
