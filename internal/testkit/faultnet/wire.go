package faultnet

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// Shape is what a link does to the bytes on it. The zero value does nothing.
type Shape struct {
	// RoundTrip is added to each exchange, half in each direction, and once more to a new connection.
	RoundTrip time.Duration

	// Jitter is the most that a round trip takes beyond RoundTrip. Bytes keep their order.
	Jitter time.Duration

	// BitsPerSecond is the bandwidth of each direction, which all connections share. 0 is no limit.
	BitsPerSecond int
}

// Wire is a link with a [Shape], which counts what crosses it. See [Proxy.Over].
type Wire struct {
	shape Shape
	bytes [2]atomic.Int64
	trips atomic.Int64

	mu     sync.Mutex
	free   [2]time.Time // when each direction has sent all that it was given
	random *rand.Rand
}

type direction int

const (
	up direction = iota // from client to server
	down
)

// NewWire returns a wire of the given shape.
func NewWire(s Shape) *Wire { return &Wire{shape: s, random: rand.New(rand.NewPCG(1, 1))} }

// BytesUp counts what has reached the servers.
func (w *Wire) BytesUp() int { return int(w.bytes[up].Load()) }

// BytesDown counts what has reached the clients.
func (w *Wire) BytesDown() int { return int(w.bytes[down].Load()) }

// RoundTrips counts the exchanges so far that followed one another, each sent after the answer to the one before
// had come. Those that overlap, on one connection or on several, count once. Subtract two readings to count a
// job's. A heartbeat is an exchange too, and a client that never stops writing adds one for each RoundTrip of
// time, so it is an upper bound.
func (w *Wire) RoundTrips() int { return int(w.trips.Load()) }

// handshake stands for TCP's own.
func (w *Wire) handshake(ctx context.Context) bool {
	trip := w.trips.Load() + 1
	defer raise(&w.trips, trip)
	return pace.Sleep(ctx, w.shape.RoundTrip)
}

type packet struct {
	bytes []byte
	due   time.Time
	trip  int64
}

// Packets that are on their way, in one direction of one connection. It must exceed what a round trip holds.
const maxInFlight = 1024

// carry copies src to dst until either fails, and then passes on what is still on its way. heard is the last
// round trip of which the connection's server has had the first half.
func (w *Wire) carry(ctx context.Context, way direction, heard *atomic.Int64, dst io.Writer, src net.Conn) {
	packets := make(chan packet, maxInFlight)
	go func() {
		defer close(packets)
		for buf := make([]byte, w.packetSize(src)); ; {
			n, err := src.Read(buf)
			if err != nil {
				return
			}
			p := packet{bytes: append([]byte(nil), buf[:n]...), trip: heard.Load()}
			if way == up {
				p.trip = w.trips.Load() + 1
			}
			start, due := w.book(way, n)
			p.due = due
			select {
			case packets <- p:
			case <-ctx.Done():
				return
			}
			// Reading no faster than the wire sends leaves the backlog with the sender, where a real link has it.
			if !sleepUntil(ctx, start) {
				return
			}
		}
	}()
	defer func() {
		_ = src.SetReadDeadline(time.Unix(1, 0))
		for range packets { // until the reader has ended
		}
	}()
	for p := range packets {
		if !sleepUntil(ctx, p.due) {
			return
		}
		if way == up {
			raise(heard, p.trip)
		} else {
			raise(&w.trips, p.trip)
		}
		w.bytes[way].Add(int64(len(p.bytes)))
		if _, err := dst.Write(p.bytes); err != nil {
			return
		}
	}
}

// packetSize is about 10 ms of the wire, so that a busy connection lets the others take turns. It also keeps the
// kernel from acknowledging megabytes that the wire has yet to carry.
func (w *Wire) packetSize(src net.Conn) int {
	const most = 64 << 10
	if w.shape.BitsPerSecond == 0 {
		return most
	}
	if tcp, ok := src.(*net.TCPConn); ok {
		_ = tcp.SetReadBuffer(most)
	}
	return min(max(w.shape.BitsPerSecond/8/100, 1500), most)
}

// book takes the wire for n bytes. It returns when they begin to leave, and when they have arrived.
func (w *Wire) book(way direction, n int) (start, due time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if start = time.Now(); w.free[way].After(start) {
		start = w.free[way]
	}
	if w.free[way] = start; w.shape.BitsPerSecond > 0 {
		w.free[way] = start.Add(time.Duration(n) * 8 * time.Second / time.Duration(w.shape.BitsPerSecond))
	}
	return start, w.free[way].Add((w.shape.RoundTrip + time.Duration(w.random.Int64N(int64(w.shape.Jitter)+1))) / 2)
}

func sleepUntil(ctx context.Context, t time.Time) bool {
	return ctx.Err() == nil && (time.Until(t) <= 0 || pace.Sleep(ctx, time.Until(t)))
}

func raise(v *atomic.Int64, to int64) {
	for old := v.Load(); old < to && !v.CompareAndSwap(old, to); old = v.Load() {
	}
}
