package kafka

import (
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
)

const maxDenialMemory = time.Hour

// denials is the topics that the account may not describe. A broker logs each denial, so those that the session can do
// without are seldom asked for: the marker of holds, and the other name of a topic that it uses.
type denials struct {
	mu     sync.Mutex
	byName map[string]denial // at most maxLayouts
}

type denial struct {
	layout      layout
	first, last time.Time
}

// note takes a broker's answer.
func (ds *denials) note(layouts map[string]layout) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	for name, l := range layouts {
		if !errors.Is(l.err, event.ErrDenied) {
			delete(ds.byName, name)
			continue
		}
		d, known := ds.byName[name]
		if !known {
			if d.first = time.Now(); ds.byName == nil || len(ds.byName) >= maxLayouts {
				ds.byName = map[string]denial{}
			}
		}
		d.layout, d.last = l, time.Now()
		ds.byName[name] = d
	}
}

// standing returns a topic's last denial, unless it is time to ask again. The wait doubles with each.
func (ds *denials) standing(topic string) (denied layout, ok bool) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d, ok := ds.byName[topic]
	return d.layout, ok && time.Since(d.last) < min(max(d.last.Sub(d.first), denialMemory), maxDenialMemory)
}

func (ds *denials) stands(topic string) bool {
	_, ok := ds.standing(topic)
	return ok
}
