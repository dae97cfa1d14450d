package check

import (
	"testing"
	"time"
)

const (
	patience     = 2 * time.Minute
	pollInterval = 10 * time.Millisecond
)

// Eventually polls until done returns true. It ends the test if that takes two minutes, or if the test
// has failed meanwhile, since what it waits for may then never come.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(patience); !done(); <-time.After(pollInterval) {
		if t.Failed() || time.Now().After(giveUp) {
			t.Fatalf("gave up waiting for this: %s", what)
		}
	}
}
