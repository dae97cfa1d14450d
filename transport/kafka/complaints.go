package kafka

import (
	"maps"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/driver/observe"
)

const (
	complaintInterval = 30 * time.Second // a problem shows in a bus's health for a minute
	maxComplaints     = 1000             // different ones in an interval
)

// complaints tells the observer of faults that last: at once, and then at intervals while they do.
type complaints struct {
	hub *observe.Hub

	mu   sync.Mutex
	made map[string]time.Time // by text
	told map[string]bool      // by text; those that are made only once
}

// once is make for a fault that stops nothing.
func (c *complaints) once(err error) {
	text := err.Error()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.told[text] && len(c.told) < maxComplaints {
		c.told[text] = true
		c.hub.Problem(err)
	}
}

func (c *complaints) make(err error) {
	text := err.Error()
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.made[text]) < complaintInterval {
		return
	}
	maps.DeleteFunc(c.made, func(_ string, at time.Time) bool { return time.Since(at) >= complaintInterval })
	if len(c.made) < maxComplaints {
		c.made[text] = time.Now()
		c.hub.Problem(err)
	}
}
