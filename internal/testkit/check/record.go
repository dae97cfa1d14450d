package check

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
)

// Record collects values from any goroutine. The zero value is ready.
type Record[T any] struct {
	mu     sync.Mutex
	values []T
}

// Add appends v.
func (r *Record[T]) Add(v T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.values = append(r.values, v)
}

// All returns the values so far, in order.
func (r *Record[T]) All() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.values)
}

// Log collects log lines. The zero value is ready.
type Log struct{ lines Record[string] }

// Logger returns a logger that writes text to l, at every level.
func (l *Log) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// Write takes one line.
func (l *Log) Write(line []byte) (int, error) {
	l.lines.Add(string(line))
	return len(line), nil
}

// String returns the whole log.
func (l *Log) String() string { return strings.Join(l.lines.All(), "") }

// Count returns how often part occurs in the log.
func (l *Log) Count(part string) int { return strings.Count(l.String(), part) }
