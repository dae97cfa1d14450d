package amqp

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/internal/core/progress"
)

// A frame is its type, its channel and its payload's size, then the payload, then one closing byte.
const (
	frameSizeAt = 3
	frameHead   = 7

	methodFrame = 1
	headerFrame = 2
)

// connection.tune and tune-ok differ only in the method's number. Each begins like this, and has frame_max at one place.
const (
	tunePrefix   = "\x01\x00\x00\x00\x00\x00\x0c\x00\x0a\x00\x1e"
	tuneOKPrefix = "\x01\x00\x00\x00\x00\x00\x0c\x00\x0a\x00\x1f"
	frameMaxAt   = len(tunePrefix) + 2
)

// basicReturn is the class and the method that begin the payload of a returned message.
const basicReturn = "\x00\x3c\x00\x32"

const (
	usualFrame   = 128 << 10 // for a broker that sets no limit
	maxReadFrame = 512 << 20 // RabbitMQ takes no larger message
	bulkFrame    = 1 << 10   // more than a heartbeat, a confirm or any other answer takes
	readBuffer   = 32 << 10
)

// frames stands between the client and the connection, above TLS, so that every message can be read.
//
// The client hangs up at a frame over frame_max, or at headers that its parser refuses. The broker sends both: it
// never splits a message's headers, and takes them from other protocols too. So the client is told of a frame_max
// that nothing exceeds while the broker is told the true one, and headers are mended before the client sees them.
type frames struct {
	conn    io.ReadWriteCloser
	problem func(error)
	bulk    atomic.Uint64 // counts the bytes of large frames, which are messages, as they arrive
	returns atomic.Uint64 // counts the messages that come back for want of a queue, before the client has them

	// frameMax is what was agreed with the broker. It is set before the client hears the broker's offer.
	frameMax int
	wanted   int  // the most that the URL allows, or 0
	answered bool // only Write uses it

	in       *bufio.Reader
	frame    io.LimitedReader // what the client has yet to read of the present one
	size     int64            // of the present one, or 0 if it has been read from the connection already
	reported time.Time
	bodies   bodies
}

func newFrames(conn io.ReadWriteCloser, problem func(error)) *frames {
	return &frames{conn: conn, problem: problem, in: bufio.NewReaderSize(conn, readBuffer), bodies: bodies{missing: map[uint16]int64{}}}
}

// nextBulk returns a meter that follows the next n bytes of large frames, and then stops.
func (f *frames) nextBulk(n int) progress.Meter {
	end := f.bulk.Load() + uint64(n)
	return func() uint64 { return min(f.bulk.Load(), end) }
}

func (f *frames) Close() error { return f.conn.Close() }

// Write relies on the client flushing tune-ok by itself.
func (f *frames) Write(p []byte) (int, error) {
	if !f.answered && bytes.HasPrefix(p, []byte(tuneOKPrefix)) {
		f.answered, p = true, bytes.Clone(p)
		binary.BigEndian.PutUint32(p[frameMaxAt:], uint32(f.frameMax))
	}
	return f.conn.Write(p)
}

func (f *frames) Read(p []byte) (int, error) {
	if f.frame.N == 0 {
		if err := f.next(); err != nil {
			return 0, err
		}
	}
	n, err := f.frame.Read(p)
	if f.size > bulkFrame {
		f.bulk.Add(uint64(n))
	}
	// The broker hangs up if a write takes it 30 seconds, however steadily the bytes move.
	if err != nil && f.frameMax > 0 && f.size >= int64(f.frameMax) && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)) {
		err = fmt.Errorf("%w in a large message; if that repeats on a slow network link, raise the broker's tcp_listen_options.send_timeout", err)
	}
	return n, err
}

// next begins a frame. Most pass as they are, and are never gathered in memory.
func (f *frames) next() error {
	if after := f.bodies.after; after != nil {
		f.frame, f.size, f.bodies.after = io.LimitedReader{R: bytes.NewReader(after), N: int64(len(after))}, 0, nil
		return nil
	}
	head, err := f.in.Peek(frameHead)
	if err != nil {
		return err
	}
	f.size = frameHead + int64(binary.BigEndian.Uint32(head[frameSizeAt:])) + 1
	f.frame = io.LimitedReader{R: f.in, N: f.size}
	kind := head[0]
	f.bodies.follow(f.in, kind, binary.BigEndian.Uint16(head[channelAt:]), f.size-frameHead-1)
	switch tuned := f.frameMax != 0; {
	case !tuned && kind == methodFrame && f.size <= readBuffer:
		return f.readOffer()
	case tuned && kind == headerFrame && f.size <= maxReadFrame:
		return f.readHeaders()
	case kind == methodFrame && f.size > frameHead+int64(len(basicReturn)):
		if head, err := f.in.Peek(frameHead + len(basicReturn)); err == nil && string(head[frameHead:]) == basicReturn {
			f.returns.Add(1)
		}
	}
	return nil
}

func (f *frames) readOffer() error {
	frame, err := f.in.Peek(int(f.frame.N))
	if err == nil && bytes.HasPrefix(frame, []byte(tunePrefix)) {
		f.frameMax = int(min(cmp.Or(binary.BigEndian.Uint32(frame[frameMaxAt:]), usualFrame), maxReadFrame))
		f.frameMax = min(f.frameMax, cmp.Or(f.wanted, maxReadFrame))
		binary.BigEndian.PutUint32(frame[frameMaxAt:], maxReadFrame)
	}
	return err
}

func (f *frames) readHeaders() error {
	if f.frame.N <= readBuffer {
		frame, err := f.in.Peek(int(f.frame.N))
		if err != nil || readable(frame) {
			return err
		}
	}
	frame, err := io.ReadAll(io.LimitReader(f, f.frame.N))
	if err != nil || f.frame.N > 0 {
		return cmp.Or(err, io.ErrUnexpectedEOF)
	}
	if !readable(frame) {
		var change string
		if frame, change = mend(frame); time.Since(f.reported) > reportPause {
			f.reported = time.Now()
			f.problem(fmt.Errorf("a message has headers that the AMQP client cannot read: %s", change))
		}
	}
	f.frame, f.size = io.LimitedReader{R: bytes.NewReader(frame), N: int64(len(frame))}, 0
	return nil
}
