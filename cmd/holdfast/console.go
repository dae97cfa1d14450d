package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"

	"github.com/holdfast/holdfast/internal/ops"
)

const consolePrefix = "holdfast: "

// console talks to the user on standard error. It is safe for concurrent use.
type console struct {
	mu  sync.Mutex
	out io.Writer
}

// say writes one message, with no raw control character but the line feed.
func (c *console) say(format string, args ...any) {
	lines := strings.Split(strings.TrimSpace(fmt.Sprintf(format, args...)), "\n")
	for i, line := range lines {
		lines[i] = ops.Escape(strings.ReplaceAll(line, "\t", " "))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	fmt.Fprintln(c.out, consolePrefix+strings.Join(lines, "\n"))
}

// logger returns a logger that says each record's message and error.
func (c *console) logger() *slog.Logger { return slog.New(consoleHandler{c}) }

type consoleHandler struct{ console *console }

func (consoleHandler) Enabled(_ context.Context, l slog.Level) bool { return l >= slog.LevelInfo }
func (h consoleHandler) WithAttrs([]slog.Attr) slog.Handler         { return h }
func (h consoleHandler) WithGroup(string) slog.Handler              { return h }

func (h consoleHandler) Handle(_ context.Context, r slog.Record) error {
	parts := []string{strings.TrimPrefix(r.Message, consolePrefix)}
	for attr := range r.Attrs {
		if attr.Key == "error" {
			parts = append(parts, attr.Value.String())
		}
	}
	h.console.say("%s", strings.Join(parts, ": "))
	return nil
}

func events(n int64) string { return counted(n, "event") }

func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
