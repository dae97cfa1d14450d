package otel

import (
	"errors"

	"go.opentelemetry.io/otel/metric"

	"github.com/holdfast/holdfast/middleware"
)

// outboxInstruments are gauges, because each replica reports the whole table and a sum would count it several times.
type outboxInstruments struct {
	events, missing metric.Int64ObservableGauge
	oldest          metric.Float64ObservableGauge
}

func newOutboxInstruments(m metric.Meter) (outboxInstruments, error) {
	events, eventsErr := m.Int64ObservableGauge("holdfast.outbox.events",
		metric.WithUnit("{message}"), metric.WithDescription("Unsent events in an outbox, by state."))
	oldest, oldestErr := m.Float64ObservableGauge("holdfast.outbox.oldest.age",
		metric.WithUnit("s"), metric.WithDescription("How long the oldest unsent event has been due."))
	missing, missingErr := m.Int64ObservableGauge("holdfast.outbox.relay.missing",
		metric.WithUnit("{outbox}"), metric.WithDescription("It is 1 while no relay is running, and 0 otherwise."))
	return outboxInstruments{events, missing, oldest}, errors.Join(eventsErr, oldestErr, missingErr)
}

// observe leaves out an outbox that could not be read, so that it does not pass for an empty one.
func (in outboxInstruments) observe(o metric.Observer, bus metric.MeasurementOption, outboxes []middleware.OutboxHealth) {
	for _, s := range outboxes {
		if s.Unknown {
			continue
		}
		table := metric.WithAttributes(outboxKey.String(s.Table))
		for state, n := range map[string]int{
			"pending": s.Backlog - s.Retrying - s.Parked, "retrying": s.Retrying, "parked": s.Parked, "delayed": s.Delayed,
		} {
			o.ObserveInt64(in.events, int64(n), bus, table, metric.WithAttributes(stateKey.String(state)))
		}
		o.ObserveFloat64(in.oldest, max(s.Oldest, s.Overdue).Seconds(), bus, table)
		var missing int64
		if s.RelayMissing {
			missing = 1
		}
		o.ObserveInt64(in.missing, missing, bus, table)
	}
}
