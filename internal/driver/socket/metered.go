package socket

import (
	"net"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/holdfast/holdfast/internal/core/progress"
)

// A long write is made in pieces, so that its progress shows on systems that cannot tell what was acknowledged.
const piece = 128 << 10

// Metered is a connection that counts the bytes that it moves, so that a thin link can be told from a dead one.
// It belongs directly on the TCP connection, below TLS.
type Metered struct {
	net.Conn
	raw      syscall.RawConn // nil unless it is a socket
	offered  atomic.Uint64   // bytes given to Write
	taken    atomic.Uint64   // those of them that the kernel has taken
	received atomic.Uint64
}

// Meter takes over conn.
func Meter(conn net.Conn) *Metered {
	m := &Metered{Conn: conn}
	if s, ok := conn.(syscall.Conn); ok {
		m.raw, _ = s.SyscallConn()
	}
	return m
}

func (m *Metered) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	m.received.Add(uint64(n))
	return n, err
}

func (m *Metered) Write(p []byte) (int, error) {
	m.offered.Add(uint64(len(p)))
	return m.send(p)
}

func (m *Metered) send(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, piece) {
		n, err := m.Conn.Write(part)
		m.taken.Add(uint64(n))
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// Received counts the bytes that have been read.
func (m *Metered) Received() uint64 { return m.received.Load() }

// Sent counts the bytes that the peer has acknowledged or, where the system does not tell, that the kernel has
// taken. A proxy acknowledges for a server that is dead, so a steady trickle of writes keeps this moving: prefer
// [Metered.SoFar] once a call has written its part.
func (m *Metered) Sent() uint64 {
	taken := m.taken.Load()
	if m.raw != nil {
		_ = m.raw.Control(func(fd uintptr) { taken -= unacknowledged(fd) })
	}
	return taken
}

// SoFar returns a meter that follows Sent until all that has been written by now is sent, and then stops.
func (m *Metered) SoFar() progress.Meter {
	mark := int64(m.offered.Load())
	// During a write the kernel has more than was counted, so Sent can be below zero.
	return func() uint64 { return uint64(min(int64(m.Sent()), mark)) }
}
