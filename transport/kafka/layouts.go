package kafka

import (
	"cmp"
	"context"
	"time"
)

// layout returns a topic's layout, from memory if it can.
func (s *session) layout(ctx context.Context, topic string) (layout, error) {
	l := s.known(topic)
	if !l.fresh() {
		l = s.layoutsOf(ctx, []string{topic})[topic]
	}
	return l, l.err
}

// layoutsOf returns a layout for each topic, with any error in it. One request serves all that are not in memory.
func (s *session) layoutsOf(ctx context.Context, topics []string) map[string]layout {
	all := make(map[string]layout, len(topics))
	var stale []string
	for _, name := range topics {
		if all[name] = s.known(name); !all[name].fresh() {
			stale = append(stale, name)
		}
	}
	if stale == nil {
		return all
	}
	found, err := s.describe(ctx, stale)
	for _, name := range stale {
		l, ok := found[name]
		if !ok {
			l.err = cmp.Or(err, errNoAnswer)
		}
		all[name] = l
		s.remember(name, l)
	}
	return all
}

// known returns the layout in memory, however old, or the zero layout.
func (s *session) known(topic string) layout {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.layouts[topic]
}

// remember keeps a layout in memory, unless a newer one is there.
func (s *session) remember(topic string, l layout) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.err == nil && !l.behind(s.layouts[topic]) {
		s.rememberLocked(topic, l)
	}
}

func (s *session) rememberLocked(topic string, l layout) {
	if _, ok := s.layouts[topic]; !ok && len(s.layouts) >= maxLayouts {
		clear(s.layouts)
	}
	s.layouts[topic] = l
}

// doubtLayout has the next use of a topic ask the cluster. Its leaders' epochs are kept.
func (s *session) doubtLayout(topic string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l, ok := s.layouts[topic]; ok {
		l.learnt = time.Time{}
		s.layouts[topic] = l
	}
}

// doubtLayouts is doubtLayout for each topic that is picked.
func (s *session) doubtLayouts(picked func(topic string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for topic, l := range s.layouts {
		if picked(topic) {
			l.learnt = time.Time{}
			s.layouts[topic] = l
		}
	}
}

func (s *session) leader(ctx context.Context, p partition) (leader, error) {
	l, err := s.layout(ctx, p.topic)
	if err != nil {
		return leader{}, err
	}
	return l.leader(p.index)
}
