package kafka

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/core/progress"
)

const (
	// bulkBytes tells a transfer from a trickle. A proxy acknowledges small requests for a broker that is dead.
	bulkBytes = 1 << 10

	sampleInterval = 500 * time.Millisecond
)

// activity is what a connection has moved. The conn's mu guards it.
type activity struct {
	heard time.Time // when it last moved bytes, or when the pause that the broker asked for ends
	reads uint64    // counts those that brought anything
	bulk  uint64    // counts the signs of a large transfer, in either direction

	sent    uint64         // bytes acknowledged at the last sample
	backlog progress.Meter // follows those that were still on their way then
}

// sampleLocked takes it for progress if the peer has acknowledged bytes that were waiting at the last sample.
// A request that is acknowledged at once shows nothing of the broker, and never counts.
func (c *conn) sampleLocked() {
	if c.backlog != nil && int64(c.backlog()-c.sent) >= bulkBytes {
		c.bulk++
		c.excuseLocked(time.Now())
	}
	c.backlog = c.socket.SoFar()
	c.sent = c.backlog()
}

// Read implements io.Reader for the reading goroutine.
func (c *conn) Read(b []byte) (int, error) {
	n, err := c.stream.Read(b)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.excuseLocked(time.Now())
	if c.reads++; n >= bulkBytes {
		c.bulk++
	}
	return n, err
}

// checkProgress closes the connection if it has moved nothing for as long as patience, while e waited.
func (c *conn) checkProgress(e *exchange, patience time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.frame != nil || e.err != nil {
		return
	}
	c.sampleLocked()
	if left := patience - min(time.Since(c.heard), time.Since(e.queued)); left > 0 {
		e.timer.Reset(min(left, sampleInterval))
	} else {
		c.closeLocked(errTimedOut)
	}
}

// excuse counts the connection as alive until a given time.
func (c *conn) excuse(until time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.excuseLocked(until)
}

func (c *conn) excuseLocked(until time.Time) {
	if until.After(c.heard) {
		c.heard = until
	}
}

// meter moves while a large transfer does on one of the routes that are picked. If a request waits on own, any
// answer there counts too, since answers come in turn.
func (p *pool) meter(own route, picked func(route) bool) progress.Meter {
	return func() (sum uint64) {
		p.mu.Lock()
		defer p.mu.Unlock()
		for r, sl := range p.slots {
			c := sl.open()
			if c == nil || !picked(r) {
				continue
			}
			c.mu.Lock()
			c.sampleLocked()
			if sum += c.bulk; r == own {
				sum += c.reads
			}
			c.mu.Unlock()
		}
		return sum
	}
}

// followProducing counts the batches that move to any broker as progress of the work under ctx, whose own
// may be behind them. A batch that is lost still fails, with its connection.
func (s *session) followProducing(ctx context.Context) {
	progress.Follow(ctx, s.pool.meter(route{}, func(r route) bool { return r.purpose == forProducing }))
}

// promptly returns a context for a question that a broker answers at once. It ends after probeTimeout, unless
// records are moving to or from that broker, which may be what fills the link.
func (s *session) promptly(ctx context.Context, addr string) (context.Context, context.CancelFunc) {
	limited, cancel := progress.WithTimeout(s.ctx, probeTimeout) // not under ctx, whose own meter this would replace
	progress.Follow(limited, s.pool.meter(route{addr, forQuestions}, func(r route) bool { return r.addr == addr }))
	stop := context.AfterFunc(ctx, cancel)
	return limited, func() { stop(); cancel() }
}
