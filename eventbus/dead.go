package eventbus

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/transport"
)

var errNoAdmin = fmt.Errorf("%w: this transport cannot look into groups", ErrUnsupported)

// DeadFilter picks the dead letters that match every field that is set.
type DeadFilter struct {
	// IDs are event IDs. An event that was dead-lettered twice is picked twice.
	IDs []string

	// Topic is a topic or a pattern.
	Topic string

	Key string

	// Cause is a part of the cause, in any letter case.
	Cause string

	// Since and Until bound when the event was dead-lettered. Since is included, and Until is not.
	Since, Until time.Time

	// Limit is the most to pick, oldest first. Unset is no limit.
	Limit int

	// All lets Replay and Remove run with no other field set, and so pick every dead letter. Without it, they
	// refuse an empty filter.
	All bool

	// Progress, if set, is called during the work, with the dead letters read and those picked so far.
	Progress func(read, picked int)
}

// Status counts the group's backlog, members and dead letters, and says whether it is paused.
func (g Group) Status(ctx context.Context) (GroupStatus, error) {
	if err := g.check(); err != nil {
		return GroupStatus{}, err
	}
	return g.admin.Inspect(ctx, g.name)
}

// Dead yields the dead letters that f picks, oldest first, and leaves them in place. An error ends it. They
// are as published, secrets included: see [Config.Redact].
//
// On RabbitMQ the calls that read a group's dead letters run one at a time, so replay or remove after the
// loop, not in it.
func (g Group) Dead(ctx context.Context, f DeadFilter) iter.Seq2[Dead, error] {
	return func(yield func(Dead, error) bool) {
		wanted := true
		_, err := g.sweep(ctx, f, transport.Keep, func(d Dead) bool { wanted = yield(d, nil); return wanted })
		if err != nil && wanted {
			yield(Dead{}, err)
		}
	}
}

// CountDead counts the dead letters that f picks, by reading them. [Group.Status] returns the total more
// cheaply.
func (g Group) CountDead(ctx context.Context, f DeadFilter) (n int, err error) {
	_, err = g.sweep(ctx, f, transport.Keep, func(Dead) bool { n++; return true })
	return n, err
}

// Replay gives the dead letters that f picks to this group again, and to no other. Each starts again at
// attempt 1, and is not skipped as a duplicate. It returns how many it replayed, even if it fails.
//
// If it is interrupted, nothing is lost: run it again. A few events may then come twice.
func (g Group) Replay(ctx context.Context, f DeadFilter) (int, error) {
	return g.sweep(ctx, f, transport.Replay, nil)
}

// Remove permanently deletes the dead letters that f picks. It returns how many it removed, even if it fails.
func (g Group) Remove(ctx context.Context, f DeadFilter) (int, error) {
	return g.sweep(ctx, f, transport.Remove, nil)
}

func (g Group) check() error {
	if g.admin == nil {
		return errNoAdmin
	}
	return g.checkName()
}

// sweep gives fate to each dead letter that f picks. It also shows it to visit, if that is set.
func (g Group) sweep(ctx context.Context, f DeadFilter, fate transport.Fate, visit func(Dead) bool) (done int, err error) {
	if err := errors.Join(g.check(), f.validate(fate)); err != nil {
		return 0, err
	}
	picks, read, picked := f.matcher(), 0, 0
	err = g.admin.Sweep(ctx, transport.Sweep{
		Group: g.name,
		Done:  func(n int) { done += n },
		Decide: func(d Dead) (transport.Fate, bool) {
			read++
			foreign.Recall(&d)
			decision, more := transport.Keep, true
			if picks(d) {
				picked++
				decision, more = fate, (visit == nil || visit(d)) && picked != f.Limit
			}
			if f.Progress != nil {
				f.Progress(read, picked)
			}
			return decision, more
		},
	})
	return done, err
}

func (f DeadFilter) validate(fate transport.Fate) error {
	narrows := len(f.IDs) > 0 || f.Topic != "" || f.Key != "" || f.Cause != "" || !f.Since.IsZero() || !f.Until.IsZero() || f.Limit > 0
	switch {
	case f.Limit < 0:
		return fmt.Errorf("%w: the filter's Limit is %d; it cannot be negative", ErrPermanent, f.Limit)
	case !f.Until.IsZero() && !f.Until.After(f.Since):
		return fmt.Errorf("%w: the filter's Until is not after its Since", ErrPermanent)
	case fate != transport.Keep && !narrows && !f.All:
		return fmt.Errorf("%w: the filter is empty; set All to mean every dead letter", ErrPermanent)
	case f.Topic != "":
		return transport.ValidatePattern(f.Topic)
	}
	return nil
}

func (f DeadFilter) matcher() func(Dead) bool {
	ids := make(map[string]bool, len(f.IDs))
	for _, id := range f.IDs {
		ids[id] = true
	}
	cause := strings.ToLower(f.Cause)
	return func(d Dead) bool {
		m := d.Message
		return (len(ids) == 0 || ids[m.ID]) &&
			(f.Topic == "" || transport.Match(f.Topic, m.Topic)) &&
			(f.Key == "" || f.Key == m.Key) &&
			(cause == "" || strings.Contains(strings.ToLower(d.Cause), cause)) &&
			!d.Time.Before(f.Since) && (f.Until.IsZero() || d.Time.Before(f.Until))
	}
}
