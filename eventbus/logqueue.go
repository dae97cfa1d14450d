package eventbus

import (
	"context"
	"log/slog"
	"sync"

	"github.com/holdfast/holdfast/internal/core/guard"
)

// Past this many unwritten lines, later ones are left out.
const maxQueuedLines = 2000

// logQueue logs on a goroutine of its own, which runs only while there are lines. A log that is stuck, on
// a full pipe for example, must not stop the transport from reconnecting or closing.
type logQueue struct {
	log *slog.Logger

	mu    sync.Mutex
	lines []logLine
}

type logLine struct {
	level slog.Level
	text  string
	args  []any
}

func (q *logQueue) add(level slog.Level, text string, args ...any) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) == maxQueuedLines {
		return
	}
	if q.lines = append(q.lines, logLine{level, text, args}); len(q.lines) == 1 {
		go q.drain()
	}
}

func (q *logQueue) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ; len(q.lines) > 0; q.lines = q.lines[1:] {
		q.write(q.lines[0])
	}
}

// write lets go of the lock while it logs.
func (q *logQueue) write(line logLine) {
	q.mu.Unlock()
	defer q.mu.Lock()
	guard.Call(func() { q.log.Log(context.Background(), line.level, line.text, line.args...) }) // a log handler's panic has nowhere to go
}
