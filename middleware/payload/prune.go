package payload

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/transport"
)

// PrunableStore is a [Store] that [Packer.Prune] can clear.
type PrunableStore interface {
	Store

	// List yields the names in the store, in any order. Deleting one meanwhile does not disturb it. An error ends it.
	List(ctx context.Context) iter.Seq2[string, error]

	// Delete removes a body. It is no error if that is gone already.
	Delete(ctx context.Context, name string) error
}

// Prune removes the stored bodies of events that were published, or were due, before that time, unless one of
// the dead letters refers to them. Give it eventbus.Group.Dead of every group that reads from the store.
//
// Nothing else removes a body, since a publisher cannot know who still needs it. An older event that is still
// waiting, being retried or being replayed loses its body, so choose the time with a wide margin. Prune
// removes nothing if it cannot read all the dead letters, and never removes what a Packer did not store.
func (p *Packer) Prune(ctx context.Context, before time.Time, dead ...iter.Seq2[transport.Dead, error]) (removed int, err error) {
	store, ok := p.cfg.Store.(PrunableStore)
	switch {
	case !ok:
		return 0, errors.New("payload: Prune needs a Config.Store that can list and delete")
	case before.After(time.Now()):
		return 0, fmt.Errorf("payload: Prune was given %s, which is in the future; give a time in the past", before.Format(time.RFC3339))
	}
	needed, err := referencesIn(dead)
	if err != nil {
		return 0, fmt.Errorf("payload: read the dead letters: %w", err)
	}
	for name, err := range store.List(ctx) {
		if err != nil {
			return removed, fmt.Errorf("payload: list the store: %w", err)
		}
		if needed[name] || !storedBefore(name, before) {
			continue
		}
		if err := store.Delete(ctx, name); err != nil {
			return removed, fmt.Errorf("payload: remove %s: %w", name, err)
		}
		removed++
	}
	return removed, nil
}

func referencesIn(dead []iter.Seq2[transport.Dead, error]) (map[string]bool, error) {
	names := map[string]bool{}
	for _, letters := range dead {
		for d, err := range letters {
			if err != nil {
				return nil, err
			}
			// A letter whose steps this release cannot read may still be replayed to one that can.
			if m := d.Message; m != nil && packing.HasFrame(m.Body) && len(m.Body) >= nameBytes {
				if name := m.Body[len(m.Body)-nameBytes:]; validName.Match(name) {
					names[string(name)] = true
				}
			}
		}
	}
	return names, nil
}

func storedBefore(name string, before time.Time) bool {
	if !validName.MatchString(name) {
		return false
	}
	at, err := time.Parse(nameTime, name[:len(nameTime)])
	return err == nil && !at.Add(time.Second).After(before) // the name has whole seconds
}
