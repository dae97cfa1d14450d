package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/ops"
)

// sharer is a namespace whose events use the store that is being pruned.
type sharer struct {
	name string // as a message has it
	bus  *eventbus.Bus
}

func (r *pruning) connect() error {
	a := r.app
	a.useManagement()
	namespaces := []string{a.broker.Namespace}
	for _, list := range r.namespaces {
		names := splitNames(list)
		if len(names) == 0 {
			return errors.New("--also-namespace is empty; to include the default namespace, leave out --namespace and name the others with --also-namespace")
		}
		namespaces = append(namespaces, names...)
	}
	for _, namespace := range namespaces {
		a.broker.Namespace = namespace
		bus, _, err := a.newAdminBus()
		if err != nil {
			return err
		}
		name := "the default namespace"
		if namespace != "" {
			name = fmt.Sprintf("namespace %q", namespace)
		}
		r.sharers = append(r.sharers, sharer{name, bus})
	}
	return nil
}

func (r *pruning) disconnect() {
	for _, s := range r.sharers {
		disconnect(s.bus)
	}
}

// survey is what the broker can tell of the events that need stored bodies.
type survey struct {
	dead []iter.Seq2[eventbus.Dead, error]

	// risks say why there may be others. Reading the dead letters can add to them.
	risks []string

	// backlogs describe the groups that are at work on events of unknown age. That is usual, so it stops nothing.
	backlogs []string
}

func (s *survey) risk(format string, args ...any) {
	s.risks = append(s.risks, strings.TrimSuffix(fmt.Sprintf(format, args...), "."))
}

func (r *pruning) survey(ctx context.Context, p *progress) (*survey, error) {
	found := &survey{}
	if r.age < minPruneAge {
		found.risk("--older-than is under an hour, so events that are being sent or retried may lose their bodies")
	}
	for _, s := range r.sharers {
		list, err := s.bus.Groups(ctx)
		switch {
		case err != nil:
			return nil, err
		case list.Caveat != "":
			found.risk("the list of groups in %s may be incomplete: %s", s.name, list.Caveat)
		}
		if len(list.Groups) == 0 {
			found.risk("%s has no group, so this may be the wrong namespace or broker", s.name)
		}
		for _, g := range list.Groups {
			name := fmt.Sprintf("group %q in %s", g.Name, s.name)
			switch {
			case g.Paused:
				found.risk("%s is paused, with %s waiting", name, events(g.Backlog))
			case g.Backlog > 0 && g.Members == 0:
				found.risk("%s has %s waiting and no member", name, events(g.Backlog))
			case g.Backlog > 0:
				found.backlogs = append(found.backlogs, fmt.Sprintf("%s has %s waiting", name, events(g.Backlog)))
			}
			if g.Caveat != "" {
				found.risk("the broker could not tell all about %s: %s", name, g.Caveat)
			}
			found.dead = append(found.dead, found.deadOf(ctx, p, s.bus.Group(g.Name), name, g.Dead))
		}
	}
	return found, nil
}

// deadOf yields a group's dead letters, of which the broker has counted that many.
func (s *survey) deadOf(stopped context.Context, p *progress, g eventbus.Group, name string, count int64) iter.Seq2[eventbus.Dead, error] {
	return func(yield func(eventbus.Dead, error) bool) {
		var read int64
		for d, err := range ops.ReadDead(stopped, g, eventbus.DeadFilter{}, grace) {
			switch {
			case errors.Is(err, eventbus.ErrNoGroup):
				s.risk("%s was being deleted or renamed", name)
				return
			case err != nil:
				yield(d, fmt.Errorf("reading the dead letters of %s: %w", name, err))
				return
			}
			read++
			if p.report("read %d dead letters of %s", read, name); !yield(d, nil) {
				return
			}
		}
		if read < count {
			s.risk("%s had %s, and only %d could be read; somebody may be replaying or reading the rest", name, counted(count, "dead letter"), read)
		}
	}
}
