package nats

import "time"

// A pull is bounded in bytes twice: by its consumer's PrefetchBytes, and by the link's window. The server does not
// tell the size of the next message, and a pull that waits for events may bring all that it asked for at any time.
// So a waiting pull asks for a small, even share. Once events are known to be there, a brief pull takes more of
// what is free. A message that fits in neither comes alone.

const (
	minPullBytes = 4 << 10
	maxPullBytes = 4 << 20

	briefPull = 100 * time.Millisecond
)

// outlook is what a feed knows of the messages that wait for it.
type outlook struct {
	backlog bool // there are several
	size    int  // a guess at the next; 0 if none is known to be there
}

// size says how much p may bring, and takes that of both budgets. If there is no room it returns false, and f is
// woken when there may be. It needs mu held.
func (f *feed) size(p *pull) bool {
	s, c, next := f.s, f.c, f.next
	s.sizing.Lock()
	defer s.sizing.Unlock()
	memory := c.bytes.room(c.maxBytes, f.wake)
	if memory == 0 {
		return false
	}
	window := s.down.size()
	even := max(window/int(max(s.feeds.Load(), 1)), minPullBytes)
	if next == (outlook{}) {
		// Partitions with nothing to do never take the last of the memory. One byte brings nothing, but a status.
		p.memory = min(even, min(maxPullBytes, memory/2)/len(c.groups))
		p.lifetime, p.maxBytes = pullLifetime, max(p.memory, 1)
		f.charge(p.memory, 0)
		return true
	}
	link, alone := s.pulled.room(window, f.wake), next.size > min(window, memory, maxPullBytes)
	switch largest := int(s.conn.MaxPayload()); {
	case link == 0 && (alone || next.size > even):
		return false
	case alone:
		p.batch, p.memory, p.window = 1, min(largest, c.maxBytes), min(largest, window)
	default:
		want := max(even, next.size)
		if next.backlog {
			want = max(want, link/2)
		}
		p.maxBytes = min(want, memory, maxPullBytes)
		p.memory, p.window = p.maxBytes, p.maxBytes
	}
	p.lifetime = briefPull
	f.charge(p.memory, p.window)
	return true
}

// charge adds to what f has of the two budgets. It needs mu held.
func (f *feed) charge(memory, window int) {
	if !f.over {
		f.memory, f.window = f.memory+memory, f.window+window
		f.c.bytes.add(memory)
		f.s.pulled.add(window)
	}
}

// settleUp gives back all that f has.
func (f *feed) settleUp() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.endPull(time.Time{})
	f.charge(-f.memory, -f.window)
	f.over = true
}
