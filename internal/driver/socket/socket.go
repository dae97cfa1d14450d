// Package socket keeps a stalled link from hanging a broker's client, and tells a slow link from a stalled one.
package socket

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// Publishers wait while this many bytes are unwritten.
const maxUnwritten = 1 << 20

// Conn is a connection whose Write never blocks: a goroutine of its own does the writing.
//
// The clients write while they hold their locks and ignore contexts, so on a stalled link every call
// into them would hang. They also make one system call per message, which this coalesces.
type Conn struct {
	*Metered
	wake chan struct{}

	gathering sync.Mutex // held by Together; taken before mu

	mu        sync.Mutex
	unwritten []byte
	taken     chan struct{} // non-nil while a publisher waits for room
	closed    bool
}

// New takes over conn.
func New(conn net.Conn) *Conn {
	s := &Conn{Metered: Meter(conn), wake: make(chan struct{}, 1)}
	go s.drain()
	return s
}

func (s *Conn) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0, net.ErrClosed
	}
	s.unwritten = append(s.unwritten, p...)
	s.offered.Add(uint64(len(p)))
	pace.Signal(s.wake)
	return len(p), nil
}

// Together keeps all that is written while write runs, and sends it afterwards. write must not wait for the peer.
func (s *Conn) Together(write func()) {
	s.gathering.Lock()
	defer s.gathering.Unlock()
	write()
}

// Close discards what is unwritten.
func (s *Conn) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	pace.Signal(s.wake)
	return s.Conn.Close()
}

// AwaitRoom is what bounds the socket. Only small frames, such as acks, are written without it.
func (s *Conn) AwaitRoom(ctx context.Context) bool {
	for ctx.Err() == nil {
		s.mu.Lock()
		if len(s.unwritten) < maxUnwritten || s.closed {
			s.mu.Unlock()
			return true
		}
		if s.taken == nil {
			s.taken = make(chan struct{})
		}
		taken := s.taken
		s.mu.Unlock()
		pace.Wait(ctx, taken)
	}
	return false
}

func (s *Conn) drain() {
	var chunk []byte
	for range s.wake {
		if cap(chunk) > 2*maxUnwritten {
			chunk = nil // one large body does not keep its memory for good
		}
		s.gathering.Lock()
		s.mu.Lock()
		chunk, s.unwritten = s.unwritten, chunk[:0]
		if s.taken != nil {
			close(s.taken)
			s.taken = nil
		}
		closed := s.closed
		s.mu.Unlock()
		s.gathering.Unlock()
		if closed {
			return
		}
		if len(chunk) == 0 {
			continue
		}
		if _, err := s.send(chunk); err != nil {
			_ = s.Close() // the client's reader now fails, and reports the loss
		}
	}
}

// SetWriteDeadline does nothing: a client means the deadline for Write, and it would hit drain.
func (*Conn) SetWriteDeadline(time.Time) error { return nil }
