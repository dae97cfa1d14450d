package amqp

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/core/event"
)

// Each record of what was declared holds this many names at most.
const maxDeclared = 10_000

// declarations is what a session has declared.
type declarations struct {
	mu      sync.Mutex
	ensured map[string]bool
	objects map[object]bool
}

// ensure runs plan once a session for each name. A whole prefetch may fail at once, and must not open a
// channel each.
func (s *session) ensure(ctx context.Context, name string, plan func(*builder)) error {
	if s.isDeclared(name) {
		return nil
	}
	if s.declaring.Acquire(ctx, 1) != nil {
		return event.Interrupted(ctx)
	}
	defer s.declaring.Release(1)
	if s.isDeclared(name) {
		return nil
	}
	steps := s.t.cfg.steps(plan)
	if err := s.apply(ctx, s.publishing, steps); err != nil {
		return err
	}
	s.t.routes.keep(steps)
	s.declared.mu.Lock()
	defer s.declared.mu.Unlock()
	if s.declared.ensured == nil || len(s.declared.ensured) == maxDeclared {
		s.declared.ensured = map[string]bool{}
	}
	s.declared.ensured[name] = true
	return nil
}

func (s *session) isDeclared(name string) bool {
	s.declared.mu.Lock()
	defer s.declared.mu.Unlock()
	return s.declared.ensured[name]
}

// forgetDeclared is for when something turns out to have been deleted.
func (s *session) forgetDeclared() {
	s.declared.mu.Lock()
	defer s.declared.mu.Unlock()
	s.declared.ensured = nil
}

func (s *session) noteDeclared(steps []step) {
	s.declared.mu.Lock()
	defer s.declared.mu.Unlock()
	if s.declared.objects == nil {
		s.declared.objects = map[object]bool{}
	}
	for _, st := range steps {
		if st.kind != bindingObject && !st.passive && !st.private && len(s.declared.objects) < maxDeclared {
			s.declared.objects[st.object] = true
		}
	}
}

// declaredObjects lists the durable queues and exchanges that this session has declared, or tried to.
func (s *session) declaredObjects() []object {
	s.declared.mu.Lock()
	defer s.declared.mu.Unlock()
	return slices.Collect(maps.Keys(s.declared.objects))
}

// routes are the plans that were ensured for messages which wait in the broker, such as delayed events. Those
// need their way long after the publish, so it is looked after for as long as the transport is open.
type routes struct {
	mu    sync.Mutex
	steps []step // in order, and each once
	ids   stepSet
}

func (r *routes) keep(steps []step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(steps, func(s step) bool { return s.kind == bindingObject }) {
		return // a lone exchange holds nothing, and the next publish finds it missing
	}
	for _, s := range steps {
		if !r.ids.has(s) && len(r.steps) < maxDeclared {
			s.optional = true
			r.steps = append(r.steps, s)
			r.ids.add(s)
		}
	}
}

// drop stops looking after the objects that match, and the bindings to them.
func (r *routes) drop(match func(name string) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.steps = slices.DeleteFunc(slices.Clone(r.steps), func(s step) bool {
		if !match(s.name) {
			return false
		}
		r.ids.ids.Delete(s.id)
		return true
	})
}

func (r *routes) all() []step {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.steps)
}
