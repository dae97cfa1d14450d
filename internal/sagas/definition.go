// Package sagas decides what an event does to a saga's instance. Package saga runs it on SQL, and sagatest in memory.
package sagas

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

// Kind is when a step runs.
type Kind string

// The kinds of step, by the functions that declare them.
const (
	Start Kind = "Start"
	On    Kind = "On"
	Late  Kind = "Late"
	Timer Kind = "Timer"
)

// Step is a step with its types hidden.
type Step struct {
	Kind Kind
	Name string // of its topic or timer
	Err  error  // what is wrong with its declaration

	// Route describes the topic, and has no handler. Read decodes an event of it, and returns its instance's ID.
	Route eventbus.Route
	Read  func(ctx context.Context, m *transport.Message) (id string, run Run, err error)

	// Fire is a timer's step.
	Fire Run
}

// Run is the user's function, with the event that it is for.
type Run func(ctx context.Context, turn *Turn) error

// Definition is a saga with its types hidden. It does not change once it is in use.
type Definition struct {
	Name  string
	Steps []Step
	State State

	EarlyWait, Keep time.Duration
	MaxStateBytes   int
}

// These names are a stored format.

// Group is the name of the saga's subscription, unless the user gives another.
func (d *Definition) Group() string { return "saga." + d.Name }

// TimerTopic carries the saga's timers when they are due.
func (d *Definition) TimerTopic() string { return "saga." + d.Name + ".timer" }

// EarlyTopic carries the events that were kept for an instance and that its start did not apply.
func (d *Definition) EarlyTopic() string { return "saga." + d.Name + ".early" }

// Topics returns all that the saga subscribes to, as routes with no handler.
func (d *Definition) Topics() []eventbus.Route {
	var routes []eventbus.Route
	for _, s := range d.Steps {
		if s.Kind == Start || s.Kind == On {
			routes = append(routes, s.Route)
		}
	}
	return append(routes, eventbus.Route{Topic: d.TimerTopic()}, eventbus.Route{Topic: d.EarlyTopic()})
}

func (d *Definition) find(name string, kinds ...Kind) *Step {
	for i, s := range d.Steps {
		for _, kind := range kinds {
			if s.Name == name && s.Kind == kind {
				return &d.Steps[i]
			}
		}
	}
	return nil
}

// A saga's name is a word of its topics, which every broker must take.
var sagaName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

const century = 100 * 365 * 24 * time.Hour

// Validate returns all that is wrong with the definition.
func (d *Definition) Validate() error {
	errs := []error{d.State.validate()}
	refuse := func(wrong bool, format string, args ...any) {
		if wrong {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	refuse(!sagaName.MatchString(d.Name), "its name must be 1 to 64 of A-Z, a-z, 0-9, _ and -")
	refuse(d.EarlyWait < time.Millisecond || d.EarlyWait > century, "the setting EarlyWait is %v; it must be from 1ms to 100 years", d.EarlyWait)
	refuse(d.Keep < time.Millisecond || d.Keep > century, "the setting Keep is %v; it must be from 1ms to 100 years", d.Keep)
	refuse(d.MaxStateBytes < 1 || d.MaxStateBytes > 8<<20, "the setting MaxStateBytes is %d; it must be from 1 to %d", d.MaxStateBytes, 8<<20)
	starts := false
	for i, s := range d.Steps {
		if s.Kind == "" {
			refuse(true, "step %d is empty; make it with Start, On, Late or Timer", i+1)
			continue
		}
		rivals := []Kind{s.Kind}
		if s.Kind == Start || s.Kind == On {
			rivals = []Kind{Start, On}
		}
		starts = starts || s.Kind == Start
		refuse(s.Err != nil, "the step %s(%q): %w", s.Kind, s.Name, s.Err)
		refuse(d.find(s.Name, rivals...) != &d.Steps[i], "the step for %q is repeated", s.Name)
		refuse(s.Kind == Late && d.find(s.Name, Start, On) == nil, "the Late step for %q needs a Start or On step for that topic, which finds the instance", s.Name)
		refuse(s.Kind != Timer && (s.Name == d.TimerTopic() || s.Name == d.EarlyTopic()), "the topic %q is the saga's own, for its timers or early events; use another topic", s.Name)
	}
	refuse(!starts, "it has no Start step; add one with saga.Start")
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("saga %.64q: %w", d.Name, err)
	}
	return nil
}
