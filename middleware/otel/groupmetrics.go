package otel

import (
	"errors"
	"time"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"

	"github.com/holdfast/holdfast/middleware"
)

// groupInstruments are gauges, because each process that watches reports the whole namespace.
type groupInstruments struct {
	backlog, dead, members, paused, unreadable metric.Int64ObservableGauge
	oldest                                     metric.Float64ObservableGauge
}

func newGroupInstruments(m metric.Meter) (in groupInstruments, err error) {
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		g, failure := m.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		err = errors.Join(err, failure)
		return g
	}
	in.oldest, err = m.Float64ObservableGauge("holdfast.group.oldest.age",
		metric.WithUnit("s"), metric.WithDescription("How long the oldest event of a group's backlog has waited."))
	in.backlog = gauge("holdfast.group.backlog", "{message}", "Events that wait for a group.")
	in.dead = gauge("holdfast.group.dead_letters", "{message}", "A group's dead letters.")
	in.members = gauge("holdfast.group.members", "{member}", "A group's members.")
	in.paused = gauge("holdfast.group.paused", "{group}", "It is 1 while a group is paused, and 0 otherwise.")
	in.unreadable = gauge("holdfast.group.unreadable", "{group}", "It is 1 while a group, or the list of groups, cannot be read, and 0 otherwise.")
	return in, err
}

// groupTotal is the groups that share a name in metrics.
type groupTotal struct {
	backlog, dead, members, paused, unreadable int64
	oldest                                     time.Duration
	undated                                    bool
}

func (t *groupTotal) add(s middleware.GroupSample) {
	t.backlog += s.Status.Backlog
	t.dead += s.Status.Dead
	t.members += int64(s.Status.Members)
	t.oldest, t.undated = max(t.oldest, s.Oldest), t.undated || !s.OldestKnown
	if s.Status.Paused {
		t.paused++
	}
	if s.Unknown {
		t.unreadable++
	}
}

// observe leaves out a figure of which any part is unknown, so that it does not pass for a lower one.
func (in groupInstruments) observe(o metric.Observer, bus metric.MeasurementOption, names *names, groups middleware.GroupSamples) {
	switch {
	case groups.ListUnknown:
		o.ObserveInt64(in.unreadable, 1, bus)
	case groups.Watching:
		o.ObserveInt64(in.unreadable, 0, bus)
	}
	totals := map[string]groupTotal{}
	for _, s := range groups.Samples {
		s.Name = names.admit(s.Name)
		t := totals[s.Name]
		t.add(s)
		totals[s.Name] = t
	}
	for name, t := range totals {
		group := metric.WithAttributes(semconv.MessagingConsumerGroupName(name))
		if o.ObserveInt64(in.unreadable, t.unreadable, bus, group); t.unreadable > 0 {
			continue
		}
		o.ObserveInt64(in.backlog, t.backlog, bus, group)
		o.ObserveInt64(in.dead, t.dead, bus, group)
		o.ObserveInt64(in.members, t.members, bus, group)
		o.ObserveInt64(in.paused, t.paused, bus, group)
		if !t.undated {
			o.ObserveFloat64(in.oldest, t.oldest.Seconds(), bus, group)
		}
	}
}
