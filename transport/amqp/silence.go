package amqp

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// wary is a connection that fails once nothing has come for too long. It replaces the client's own watch on
// heartbeats, which waits for a whole frame: on a thin link that can take longer than any heartbeat.
type wary struct {
	net.Conn
	limit atomic.Int64 // a duration, or 0 for none
}

// allow sets the longest silence, also for a Read that is under way.
func (w *wary) allow(silence time.Duration) {
	w.limit.Store(int64(silence))
	_ = w.SetReadDeadline(time.Now().Add(silence)) // it fails only once reads do
}

func (w *wary) Read(p []byte) (int, error) {
	if limit := w.limit.Load(); limit > 0 {
		_ = w.SetReadDeadline(time.Now().Add(time.Duration(limit)))
	}
	n, err := w.Conn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("not even a heartbeat for %v: %w", time.Duration(w.limit.Load()), err)
	}
	return n, err
}
