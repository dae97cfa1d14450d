package event

import (
	"strconv"

	"github.com/holdfast/holdfast/transport"
)

// Headers gathers the headers of another client's message, which may repeat a name. The last value has the name
// itself, and the earlier ones have "name~1", "name~2" and so on. The zero value is ready.
type Headers struct{ repeats map[string]int }

// Add gives m one more header.
func (h *Headers) Add(m *transport.Message, name, value string) {
	if m.Headers == nil {
		m.Headers = map[string]string{}
	}
	if earlier, repeated := m.Headers[name]; repeated {
		m.Headers[h.spareName(m, name)] = earlier
	}
	m.Headers[name] = value
}

func (h *Headers) spareName(m *transport.Message, name string) string {
	if h.repeats == nil {
		h.repeats = map[string]int{}
	}
	for {
		h.repeats[name]++
		spare := name + "~" + strconv.Itoa(h.repeats[name])
		if _, taken := m.Headers[spare]; !taken {
			return spare
		}
	}
}
