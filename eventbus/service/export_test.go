package service

import "time"

// SetDrainTimeout keeps a test's result from depending on the machine's speed.
func SetDrainTimeout(d time.Duration) (restore func()) {
	old := drainTimeout
	drainTimeout = d
	return func() { drainTimeout = old }
}
