// Package exam is what the doctor and the transports' examinations share.
package exam

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// The names of the checks. Scripts match them, so they stay as they are.
const (
	Login      = "login"
	Rights     = "rights"
	Settings   = "settings"
	Scratch    = "scratch"
	Link       = "link"
	Publish    = "publish"
	Backlog    = "backlog"
	Redelivery = "redelivery"
	Retry      = "retry"
	DeadLetter = "dead letter"
	Replay     = "replay"
	Delay      = "delay"
	Order      = "order"
	Transport  = "transport"
	CleanUp    = "clean-up"
)

// The size of the tests, and so of the limits that they can find.
const (
	Burst    = 100             // events that wait for a stopped group
	Rest     = 2 * time.Second // how long they wait
	Releases = 25              // times that one event is handed back
)

// ScratchName returns a new namespace of at most 64 bytes. It begins with namespace and separator, so that rights
// and policies that go by that prefix cover it too.
func ScratchName(namespace, separator string) string {
	return fmt.Sprintf("%.48s%sdoctor-%s", namespace, separator, strings.ToLower(rand.Text()[:8]))
}

// ErrEarly marks an event that came before it was due.
var ErrEarly = errors.New("it came early")

// LostError is events that the broker confirmed and did not deliver.
type LostError struct {
	Confirmed, Delivered int

	// Dead counts the group's dead letters by their cause.
	Dead map[string]int
}

func (e *LostError) Error() string {
	parts := []string{fmt.Sprintf("%d confirmed, %d delivered", e.Confirmed, e.Delivered)}
	for _, cause := range slices.Sorted(maps.Keys(e.Dead)) {
		parts = append(parts, fmt.Sprintf("%d in the dead letters (%s)", e.Dead[cause], cause))
	}
	return strings.Join(parts, ", ")
}

// Some lists the first few of names, and counts the rest.
func Some(names []string) string {
	const most = 3
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
