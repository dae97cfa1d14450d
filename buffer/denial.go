package buffer

import (
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
)

// denialGrace is how long an operator has to grant a missing right. A topic that is forbidden for good
// must not be in the way of others for longer.
const denialGrace = 15 * time.Minute

// denials is a spell in which the broker has denied held events, with no gap as long as denialGrace.
type denials struct{ first, last time.Time }

// lately reports whether a denied event may still be held. It is tried again every two seconds or so.
func (d denials) lately(now time.Time) bool { return now.Sub(d.last) < 5*time.Second }

// awaitsRight reports whether to keep an event of a batch, which the broker has refused. That is for a
// held event that lacks only a right, while it breaks no order and crowds out nothing that the broker takes.
func (b *Buffer) awaitsRight(f *flight, index int, errs []error) bool {
	first, now := f.Event(index), time.Now()
	if first.call != nil || first.suspect || !errors.Is(errs[index], event.ErrDenied) {
		return false
	}
	if now.Sub(b.denials.last) >= denialGrace {
		b.denials.first = now
	}
	b.denials.last = now
	events, bytes := b.taken()
	crowding := b.overtaken(first) && (events > *b.cfg.Size/2 || bytes > b.cfg.MaxBytes/2)
	if crowding || now.Sub(b.denials.first) >= denialGrace {
		return false
	}
	for i := index + 1; i < len(errs); i++ {
		if errs[i] == nil && f.Event(i).Key == first.Key {
			return false
		}
	}
	return true
}
