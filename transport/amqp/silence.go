package amqp

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
)

// wary is a connection that fails once nothing has come for too long. It replaces the client's own watch on
// heartbeats, which waits for a whole frame: on a thin link that can take longer than any heartbeat.
type wary struct {
	net.Conn
	limit atomic.Int64 // a duration, or 0 for none

	opened     time.Time
	wrote, gap atomic.Int64 // since opened: the last write, and the end of the last gap in writes that was over the limit
}

var errMute = event.Unavailable(errors.New("this process sent no heartbeat for too long, as when it is frozen, so another member may have its keys"))

func (w *wary) Write(p []byte) (int, error) {
	now := int64(time.Since(w.opened))
	if w.overdue(now) {
		w.gap.Store(now)
	}
	w.wrote.Store(now)
	return w.Conn.Write(p)
}

func (w *wary) overdue(now int64) bool {
	limit := w.limit.Load()
	return limit > 0 && now-w.wrote.Load() > limit
}

// whenMute returns a check that calls lapse if the connection has, from now on, written nothing for longer than the limit.
func (w *wary) whenMute(lapse func()) (check func()) {
	from := int64(time.Since(w.opened))
	return func() {
		if w.overdue(int64(time.Since(w.opened))) || w.gap.Load() > from {
			lapse()
		}
	}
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
