// Package pace holds the ways in which Holdfast's goroutines wait.
package pace

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Backoff returns waits that double from 50 ms to 2 s, each varied by a quarter so that the clients
// of one broker do not come back in step.
func Backoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     50 * time.Millisecond,
		MaxInterval:         2 * time.Second,
		Multiplier:          2,
		RandomizationFactor: 0.25,
	}
}

// AfterFunc is [time.AfterFunc], and returns the timer's Stop. Like [Sleep], it makes no timer that is due already: two of
// those at once in a synctest bubble crash the race detector of Go 1.26 (go.dev/issue/78156).
func AfterFunc(d time.Duration, f func()) (stop func() bool) {
	if d <= 0 {
		go f()
		return func() bool { return false }
	}
	return time.AfterFunc(d, f).Stop
}

// Sleep waits for d, and reports whether it did so before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return ctx.Err() == nil
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Wait reports whether done was closed by the time that ctx ended.
func Wait(ctx context.Context, done <-chan struct{}) bool {
	if Closed(done) {
		return true
	}
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return Closed(done)
	}
}

// Closed reports whether done is closed.
func Closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// Signal leaves a token in c, a channel with room for one, unless one is there.
func Signal(c chan<- struct{}) { Offer(c) }

// Offer puts a token in c if there is room. It is far cheaper than a select that may wait.
func Offer(c chan<- struct{}) bool {
	select {
	case c <- struct{}{}:
		return true
	default:
		return false
	}
}
