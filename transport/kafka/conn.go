package kafka

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/socket"
)

const maxAnswerBytes = 256 << 20

var (
	errTimedOut = errors.New("no answer in time")
	errRetired  = errors.New("the connection was replaced")
)

// conn is a connection to one broker. Requests are written without waiting for earlier answers, and the
// broker answers them in turn. One goroutine writes and one reads, so no caller blocks on the socket.
type conn struct {
	socket   *socket.Metered // under any TLS, so that closing it never waits
	stream   net.Conn
	clientID string
	versions map[protocol.ApiKey]int16
	expires  time.Time // its login is near its end, after which the broker hangs up; zero for never
	wake     chan struct{}
	closed   chan struct{}

	mu        sync.Mutex
	err       error // why it is closed
	retiring  bool  // it closes once nothing is pending
	lastID    int32
	unwritten [][]byte
	pending   []*exchange
	used      time.Time
	activity
}

// exchange is a request that is on its way. It gets its result whether or not anybody waits for it.
type exchange struct {
	api     protocol.ApiKey
	version int16
	id      int32
	queued  time.Time
	timer   *time.Timer
	done    chan struct{}
	frame   []byte // the answer, from its size on
	err     error
}

func newConn(tcp *socket.Metered, stream net.Conn, clientID string, workers *sync.WaitGroup) *conn {
	c := &conn{
		socket: tcp, stream: stream, clientID: clientID, versions: map[protocol.ApiKey]int16{protocol.ApiVersions: 0},
		wake: make(chan struct{}, 1), closed: make(chan struct{}), used: time.Now(),
	}
	workers.Go(c.write)
	workers.Go(func() { c.close(c.read()) })
	return c
}

// send queues a request, or fails with none of it sent. The connection is closed if it moves nothing for
// as long as patience while this request waits, so neither a long queue nor a thin link times anything out.
func (c *conn) send(request protocol.Message, patience time.Duration) (*exchange, error) {
	e := &exchange{api: request.ApiKey(), done: make(chan struct{})}
	var offered bool
	if e.version, offered = c.versions[e.api]; !offered {
		return nil, errNotOffered
	}
	frame, err := encodeRequest(request, e.version, c.clientID)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return nil, c.err
	}
	c.lastID++
	e.id, e.queued = c.lastID, time.Now()
	c.used = e.queued
	binary.BigEndian.PutUint32(frame[requestIDAt:], uint32(e.id))
	c.pending, c.unwritten = append(c.pending, e), append(c.unwritten, frame)
	e.timer = time.AfterFunc(min(patience, sampleInterval), func() { c.checkProgress(e, patience) })
	pace.Signal(c.wake)
	return e, nil
}

// await returns the answer to e. If ctx ends first, the request goes on and its answer is discarded.
func await[R protocol.Message](ctx context.Context, e *exchange) (answer R, err error) {
	if !pace.Wait(ctx, e.done) {
		return answer, context.Cause(ctx)
	}
	if e.err != nil {
		return answer, e.err
	}
	decoded, err := decodeAnswer(e.frame, e.api, e.version)
	answer, _ = decoded.(R)
	return answer, err
}

func (c *conn) write() {
	out := bufio.NewWriter(c.stream)
	for {
		select {
		case <-c.wake:
		case <-c.closed:
			return
		}
		c.mu.Lock()
		frames := c.unwritten
		c.unwritten = nil
		c.mu.Unlock()
		for _, frame := range frames {
			_, _ = out.Write(frame) // Flush has the error
		}
		if out.Flush() != nil {
			return // the reader fails too, and may first read why, as from a TLS alert
		}
	}
}

func (c *conn) read() error {
	in := bufio.NewReaderSize(c, 16<<10)
	for {
		head, err := in.Peek(4)
		if err != nil {
			return err
		}
		size := binary.BigEndian.Uint32(head)
		switch {
		case head[0] == 0x15 && head[1] == 3: // a TLS alert
			return errors.New("the broker wants TLS; use kafkas://")
		case size < 4 || size > maxAnswerBytes:
			return fmt.Errorf("an answer claims to have %d bytes, and the limit is %d; this may not be a Kafka broker", size, maxAnswerBytes)
		}
		frame := make([]byte, 4+size)
		if _, err := io.ReadFull(in, frame); err != nil {
			return err
		}
		if err := c.deliver(frame); err != nil {
			return err
		}
	}
}

func (c *conn) deliver(frame []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending) == 0 || c.pending[0].id != int32(binary.BigEndian.Uint32(frame[4:])) {
		return errors.New("the broker answered out of order")
	}
	e := c.pending[0]
	c.pending[0], c.pending, c.used = nil, c.pending[1:], time.Now()
	e.frame = frame
	e.timer.Stop()
	close(e.done)
	if c.retiring && len(c.pending) == 0 {
		return errRetired
	}
	return nil
}

// usable reports whether new requests should use c.
func (c *conn) usable() bool {
	return !pace.Closed(c.closed) && (c.expires.IsZero() || time.Now().Before(c.expires))
}

// retire closes c once all its requests are answered.
func (c *conn) retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.retiring = true; len(c.pending) == 0 {
		c.closeLocked(errRetired)
	}
}

// closeIfIdle closes c if it has been unused for a while.
func (c *conn) closeIfIdle(while time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending) == 0 && time.Since(c.used) > while {
		c.closeLocked(errRetired)
	}
}

// close fails the pending requests with cause. Only the first call has an effect.
func (c *conn) close(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeLocked(cause)
}

func (c *conn) closeLocked(cause error) {
	if c.err != nil {
		return
	}
	c.err = cause
	_ = c.socket.Close()
	close(c.closed)
	for _, e := range c.pending {
		e.err = cause
		e.timer.Stop()
		close(e.done)
	}
	c.pending, c.unwritten = nil, nil
}
