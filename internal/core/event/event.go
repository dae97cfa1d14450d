// Package event holds the steps that every layer takes with the messages of a Publish call.
package event

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// Stamp fills in the ID and Time that m lacks. m must be the caller's own copy.
func Stamp(m *transport.Message) *transport.Message {
	if m.ID != "" && !m.Time.IsZero() {
		return m
	}
	now := time.Now()
	if m.ID == "" {
		m.ID = idAt(now)
	}
	if m.Time.IsZero() {
		m.Time = now
	}
	return m
}

// WithLifetime returns m, or a copy that has the ExpiresAt which m lacks: lifetime from now, or from a later
// DeliverAt. A lifetime of 0 gives none.
func WithLifetime(m *transport.Message, lifetime time.Duration) *transport.Message {
	if m == nil || lifetime == 0 || !m.ExpiresAt.IsZero() {
		return m
	}
	limited := *m
	limited.ExpiresAt = time.Now().Add(max(time.Until(m.DeliverAt), 0)).Add(lifetime)
	return &limited
}

// Prepare returns a stamped copy of m, or the reason why m is invalid.
func Prepare(m *transport.Message) (*transport.Message, error) {
	if err := m.Validate(); err != nil {
		return nil, err
	}
	return Stamp(m.Clone()), nil
}

// Admit returns msgs as a transport sends them, each with an ID and a Time, and the reason for each that it refuses.
func Admit(msgs []*transport.Message, can transport.Capabilities) (admitted []*transport.Message, errs []error) {
	admitted, errs = msgs, make([]error, len(msgs))
	for i, m := range msgs {
		if errs[i] = can.Admit(m); errs[i] != nil || m.ID != "" && !m.Time.IsZero() {
			continue
		}
		if &admitted[0] == &msgs[0] {
			admitted = slices.Clone(msgs)
		}
		admitted[i] = Stamp(new(*m))
	}
	return admitted, errs
}

// Forward publishes what vet makes of each message. A message that vet refuses fails alone, and the
// result has its outcomes in the order of msgs.
func Forward(
	ctx context.Context, next transport.Publisher, msgs []*transport.Message,
	vet func(*transport.Message) (*transport.Message, error),
) error {
	passed, changed := msgs, false // most links pass on all that they are given, which then needs no copy
	var errs []error
	for i, given := range msgs {
		m, err := vet(given)
		if !changed && (m != given || err != nil) {
			passed, changed = append(make([]*transport.Message, 0, len(msgs)), msgs[:i]...), true
		}
		switch {
		case err != nil:
			if errs == nil {
				errs = make([]error, len(msgs))
			}
			errs[i] = err
		case changed:
			passed = append(passed, m)
		}
	}
	var result error
	if len(passed) > 0 {
		result = next.Publish(ctx, passed...)
	}
	if errs == nil {
		return result
	}
	outcomes := transport.Outcomes(result, len(passed))
	for i := range errs {
		if errs[i] == nil {
			errs[i], outcomes = outcomes[0], outcomes[1:]
		}
	}
	return transport.JoinOutcomes(errs)
}

const maxCauseBytes = 4 << 10

// ShortCause returns as much of a cause as a dead letter keeps.
func ShortCause(cause string) string {
	return strings.ToValidUTF8(cause[:min(len(cause), maxCauseBytes)], "")
}
