package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// If middleware drops, adds or splits events, the buffer cannot tell a missing row from one that failed, and if it
// fails a whole call, the relay cannot tell which row is at fault. For this long afterwards, each key has one row
// unconfirmed.
const wariness = 10 * time.Second

// sender is the part of a pump that publishes.
type sender struct {
	window    window.Window[*row]
	unsent    []*row // those that the window has not been given
	writing   bool   // a call has begun, and has neither written its rows nor returned
	waryUntil time.Time
}

// flight is a Publish call.
type flight struct {
	*window.Flight[*row]
	p       *pump
	written bool
}

func (p *pump) startSending(ctx context.Context) {
	if p.writing || p.err != nil {
		return
	}
	rows := p.window.Take(p, window.Size{Events: p.cfg.BatchSize, Bytes: maxBatchBytes})
	if rows == nil {
		return
	}
	for i := range rows.Messages() {
		rows.Event(i).key.unsent--
	}
	f := &flight{Flight: rows, p: p}
	p.writing = true
	p.start(func() func() {
		result := f.publish(ctx)
		return func() { f.settle(ctx, result) }
	})
}

// Next implements [window.Source].
func (p *pump) Next() (w *row, ok bool) {
	if ok = len(p.unsent) > 0; ok {
		w, p.unsent[0], p.unsent = p.unsent[0], nil, p.unsent[1:]
	}
	return w, ok
}

// Fit implements [window.Source].
func (p *pump) Fit(w *row) bool {
	if w.behindFailure() {
		w.Ended = true
		p.release(w)
	} else if err := w.check(); err != nil {
		p.finish(w, err)
	}
	if w.Ended {
		w.key.unsent--
	}
	return !w.Ended
}

func (w *row) behindFailure() bool { return w.key.failed != 0 && w.Seq > w.key.failed }

// Resting implements [window.Source]. A failed key waits in the table.
func (*pump) Resting(string) bool { return false }

func (f *flight) publish(ctx context.Context) (err error) {
	ctx, cancel := progress.WithTimeout(buffer.Confirmed(ctx), f.p.cfg.SendTimeout)
	defer cancel()
	switch f.p.to.(type) {
	case *eventbus.Bus, *buffer.Buffer:
		ctx = f.ContextThrough(ctx, f.p.to, f)
	default: // it may also send the rows elsewhere, where nothing is known of the order
		ctx = f.Context(ctx, f.p.to, f)
	}
	if crash := guard.Call(func() { err = f.p.to.Publish(ctx, f.Messages()...) }); crash != nil {
		err = fmt.Errorf("the publisher panicked: %v", crash.Value)
	}
	return err
}

// Written implements [window.Sender].
func (f *flight) Written() { f.tell(f.giveWay) }

// Report implements [window.Sender].
func (f *flight) Report() {
	f.tell(func() {
		for i := range f.Confirmed() {
			if f.land(i); !f.Intercepted() { // otherwise it is marked once the call has returned
				f.p.finish(f.Event(i), nil)
			}
		}
	})
}

// tell does not outlast the pump, as middleware that publishes in the background could make it.
func (f *flight) tell(step func()) {
	select {
	case f.p.steps <- step:
	case <-f.p.done:
	}
}

// giveWay lets the next call begin.
func (f *flight) giveWay() {
	if !f.written {
		f.Learn()
		f.written, f.p.writing = true, false
	}
	if f.Altered() {
		f.p.waryUntil = time.Now().Add(wariness)
	}
	if time.Now().Before(f.p.waryUntil) {
		f.p.window.Forget()
	}
}

// land lets the rows behind the i-th go.
func (f *flight) land(i int) {
	if !f.Landed(i) {
		f.p.advise(f.Event(i))
		f.Land(i, nil)
	}
}

func (f *flight) settle(ctx context.Context, result error) {
	unexplained := f.unexplained(result)
	if unexplained {
		f.p.waryUntil = time.Now().Add(wariness)
	}
	f.giveWay()
	for i, err := range transport.Outcomes(result, len(f.Messages())) {
		w, confirmed := f.Event(i), f.Landed(i)
		if w.Ended {
			continue
		}
		if f.Returned(i) && !confirmed {
			err = cmp.Or(err, window.ErrAgain)
		}
		if err == nil {
			f.land(i)
			f.p.finish(w, nil)
			continue
		}
		blameless := unexplained || f.Follows(i) || f.Returned(i) || errors.Is(err, window.ErrAgain)
		if !confirmed {
			f.Land(i, err)
		}
		switch {
		case ctx.Err() != nil || errors.Is(err, transport.ErrClosed):
			f.p.stop(err) // no fault of the row's
		case blameless && confirmed:
			f.p.release(w)
		case blameless:
			w.key.unsent++
		case w.Msg.Expired():
			f.p.finish(w, errors.Join(middleware.ErrExpired, err))
		default:
			f.p.finish(w, err)
		}
	}
}

// unexplained reports whether middleware has failed a call that has several rows of a key, without saying for which.
func (f *flight) unexplained(result error) bool {
	if _, perEvent := errors.AsType[*transport.BatchError](result); result == nil || perEvent {
		return false
	}
	if f.Joined() && errors.Is(result, transport.ErrUnavailable) {
		return false
	}
	seen := map[*key]bool{}
	for i := range f.Messages() {
		if seen[f.Event(i).key] {
			return true
		}
		seen[f.Event(i).key] = true
	}
	return false
}

// advise names the setting that would help, if w has no key and half a batch of such rows is waiting for it.
func (p *pump) advise(w *row) {
	if w.Key != "" || w.key.unsent < p.cfg.BatchSize/2 || w.key.unsent == 0 {
		return
	}
	if next, ok := p.window.Behind(w.Key); !ok || next.Msg == nil || p.window.Order(w.Msg, next.Msg) == window.Dependent {
		return
	}
	p.advised.Do(func() {
		p.cfg.Logger.Warn("holdfast: outbox rows with no key are sent one at a time to keep their order, and are falling behind; " +
			"give them keys, or set RelayConfig.UnorderedWithoutKey")
	})
}
