package buffer

import "testing"

// SetLoaded makes the part of a store that is in memory small, for the rest of a test that runs alone.
func SetLoaded(t *testing.T, events int) {
	before := loadedEvents
	loadedEvents = events
	t.Cleanup(func() { loadedEvents = before })
}
