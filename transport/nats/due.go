package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/transport"
)

// These are a stored format.
const (
	deliverAtHeader = cloudevent.OwnPrefix + "deliver-at"

	// A forwarded event's Nats-Msg-Id is this and its place in the stream of delayed events. Its own ID would have
	// the server drop a deliberate second publish.
	forwardIDPrefix = cloudevent.OwnPrefix + "later-"
)

const (
	// maxForwarding bounds the events that are read and stored at once.
	maxForwarding = 64

	// An event that cannot be forwarded is tried again after as long as it is overdue, within these bounds.
	minForwardRetry, maxForwardRetry = time.Second, 30 * time.Second

	// The server looks for due events 10 ms after the latest delayed nak, so a steady flow of those would keep it from
	// ever looking. All forwarders therefore send none in the same part of each period, by the time of day.
	nakPeriod, nakSilence = 500 * time.Millisecond, 100 * time.Millisecond
)

// waitingEvent is a delayed event that has been pulled, without its body.
type waitingEvent struct {
	raw  *natsgo.Msg
	meta *natsgo.MsgMetadata
	due  time.Time
}

func (w waitingEvent) size() int {
	body, _ := strconv.Atoi(w.raw.Header.Get(natsgo.MsgSize))
	return w.raw.Size() + max(body, 0)
}

// isForwardID reports whether a header is the one that a forwarder adds, which handlers and copies do not get.
func isForwardID(name string, values []string) bool {
	return name == natsgo.MsgIdHdr && len(values) == 1 && strings.HasPrefix(values[0], forwardIDPrefix)
}

// hold reports whether raw is an event. One that has no due time is due since it was stored.
func (f *forwarder) hold(raw *natsgo.Msg) bool {
	meta, err := raw.Metadata()
	if err == nil {
		f.held = append(f.held, waitingEvent{raw, meta, cmp.Or(cloudevent.ParseTime(raw.Header.Get(deliverAtHeader)), meta.Timestamp)})
	}
	return err == nil
}

// answer fails only as the session ends, and the event then comes again.
func (f *forwarder) answer(w waitingEvent, verdict []byte) {
	_ = f.s.conn.Publish(w.raw.Reply, verdict)
}

func (f *forwarder) putOff(ctx context.Context, w waitingEvent, until time.Time) {
	if silence := nakSilence - time.Duration(time.Now().UnixNano())%nakPeriod; silence > 0 {
		pace.Sleep(ctx, silence)
	}
	f.answer(w, delayedNak(min(time.Until(until), delay.Max)))
}

// dispatch answers all that is held, unless ctx ends. The server's timer only says when to look at an event again: it
// is rounded down by a restart, and starts over with a new consumer.
func (f *forwarder) dispatch(ctx context.Context) {
	slices.SortStableFunc(f.held, func(a, b waitingEvent) int { return a.due.Compare(b.due) })
	for last := len(f.held) - 1; last >= 0 && time.Until(f.held[last].due) > 0; last-- {
		f.putOff(ctx, f.held[last], f.held[last].due)
		f.held = f.held[:last]
	}
	for len(f.held) > 0 {
		n, room := 1, f.s.down.size()-f.held[0].size()
		for ; n < min(len(f.held), maxForwarding) && f.held[n].size() <= room; n++ {
			room -= f.held[n].size()
		}
		errs := f.move(ctx, f.held[:n])
		if ctx.Err() != nil {
			return
		}
		f.settle(ctx, f.held[:n], errs)
		f.held = slices.Delete(f.held, 0, n)
	}
}

// move copies events to their own subjects, and returns the outcome of each.
func (f *forwarder) move(ctx context.Context, due []waitingEvent) []error {
	s := f.s
	outs := make([]outgoing, len(due))
	var reading sync.WaitGroup
	for i, w := range due {
		reading.Go(func() {
			stored, err := s.get(ctx, s.t.names.later(), messageQuery{From: w.meta.Sequence.Stream})
			if err == nil && !stored.Time.Equal(w.meta.Timestamp) { // the stream was made again, and this is another event
				err = jetstream.ErrMsgNotFound
			}
			if outs[i] = (outgoing{key: strconv.Itoa(i), err: err, done: err != nil}); err == nil {
				outs[i].msg = s.t.names.forwarded(stored)
			}
		})
	}
	reading.Wait()
	s.send(ctx, outs)
	errs := make([]error, len(due))
	for i, out := range outs {
		switch {
		case errors.Is(out.err, jetstream.ErrMsgNotFound): // another transport has forwarded it, or an operator removed it
		case out.err == nil && out.sequence == 0:
			errs[i] = errors.New("the server treats it as a duplicate, but has not stored the first")
		default:
			errs[i] = classify(out.err)
		}
	}
	return errs
}

// forwarded is the copy that the groups get. It is the same each time, so the server drops a second one.
func (n names) forwarded(stored *jetstream.RawStreamMsg) *natsgo.Msg {
	out := &natsgo.Msg{Subject: n.dueSubject(stored.Subject), Header: inert(stored.Header), Data: stored.Data}
	out.Header.Set(natsgo.MsgIdHdr, forwardIDPrefix+place(stored.Time, stored.Sequence))
	return out
}

// settle removes the events that were forwarded, and keeps and reports the others.
func (f *forwarder) settle(ctx context.Context, due []waitingEvent, errs []error) {
	n := f.s.t.names
	for i, w := range due {
		if errs[i] == nil {
			f.answer(w, ack)
			continue
		}
		f.putOff(ctx, w, time.Now().Add(min(max(time.Since(w.due), minForwardRetry), maxForwardRetry)))
		if time.Since(f.reported) > checkInterval && f.s.alive() {
			f.reported = time.Now()
			f.s.t.hub.Problem(fmt.Errorf("a delayed event of topic %q is due and cannot be forwarded, so it stays in stream %q as message %d: %w",
				n.topic(n.dueSubject(w.raw.Subject)), n.later(), w.meta.Sequence.Stream, errs[i]))
		}
	}
	if !slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, transport.ErrQuota) }) {
		pace.Sleep(ctx, pullPause) // or all that are due would cross the link at full speed, only to be refused
	}
}
