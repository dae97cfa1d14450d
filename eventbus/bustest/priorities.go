package bustest

import (
	"sync"

	"github.com/holdfast/holdfast/transport"
)

// priorities keeps each event's Priority while the memory broker, which refuses one, has the event. It does not
// change the order of deliveries.
type priorities struct{ byEvent sync.Map }

type eventName struct{ topic, id string }

// remove returns m with no priority.
func (p *priorities) remove(m *transport.Message) *transport.Message {
	if m.Priority == 0 {
		p.byEvent.Delete(eventName{m.Topic, m.ID})
		return m
	}
	p.byEvent.Store(eventName{m.Topic, m.ID}, m.Priority)
	plain := *m
	plain.Priority = 0
	return &plain
}

// restore is given a copy that came from the memory broker.
func (p *priorities) restore(m *transport.Message) {
	if priority, ok := p.byEvent.Load(eventName{m.Topic, m.ID}); ok {
		m.Priority = priority.(uint8)
	}
}
