// Package guard runs a user's function so that neither a panic nor [runtime.Goexit] ends the caller's goroutine.
package guard

import "runtime/debug"

// Exited stands in for the panic value of a function that called [runtime.Goexit].
const Exited = "runtime.Goexit was called, as t.Fatal does"

// Crash is how a function failed to return.
type Crash struct {
	Value any
	Stack []byte
}

// Call runs f and waits for it. It returns nil if f returned. Nothing can stop a Goexit, so f has a goroutine of its own.
func Call(f func()) *Crash {
	ended := make(chan *Crash)
	go Watch(f, func(c *Crash) { ended <- c })
	return <-ended
}

// Watch runs f on the caller's goroutine, and then after, which is given nil if f returned. If f called Goexit, the
// goroutine ends when after returns.
func Watch(f func(), after func(*Crash)) {
	returned := false
	defer func() {
		if returned {
			after(nil)
			return
		}
		c := &Crash{Value: recover(), Stack: debug.Stack()}
		if c.Value == nil {
			c.Value = Exited
		}
		after(c)
	}()
	f()
	returned = true
}
