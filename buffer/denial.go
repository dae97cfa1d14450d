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

// awaitsRight reports whether to keep the first of some events, which the broker has refused. That is for a
// held event that lacks only a right, while it breaks no order and crowds out nothing that the broker takes.
func (b *Buffer) awaitsRight(entries []*entry, errs []error) bool {
	first, now := entries[0], time.Now()
	if first.call != nil || first.suspect || !errors.Is(errs[0], event.ErrDenied) {
		return false
	}
	if now.Sub(b.denials.last) >= denialGrace {
		b.denials.first = now
	}
	b.denials.last = now
	events, bytes := b.usage()
	crowding := b.overtaken(first) && (events > *b.cfg.Size/2 || bytes > b.cfg.MaxBytes/2)
	if crowding || now.Sub(b.denials.first) >= denialGrace {
		return false
	}
	for i, e := range entries {
		if errs[i] == nil && e.key == first.key {
			return false
		}
	}
	return true
}
