package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/pace"
)

const (
	beatEvery = 5 * time.Second

	// A relay is missing after this long with no sign of one. That leaves time to take over from a crashed leader, whose
	// lease has the default TTL.
	missingAfter = 25 * time.Second

	stuckAfter = time.Minute // for which a row may wait before health reports it
)

// A watch reads the status this often, or less if that would keep a connection busy for over a twentieth of the time.
var watchEvery = 2 * time.Second

// Status reads the outbox's backlog, and whether a relay is running. Any replica may call it.
func (o *Outbox) Status(ctx context.Context) (eventbus.OutboxHealth, error) {
	s, err := o.status(ctx)
	if err != nil {
		return eventbus.OutboxHealth{Table: o.schema.String(), Unknown: true}, fmt.Errorf("outbox: read the status: %w", err)
	}
	report := func(wrong bool, format string, args ...any) {
		if wrong {
			s.Reasons = append(s.Reasons, "outbox "+s.Table+": "+fmt.Sprintf(format, args...))
		}
	}
	report(s.RelayMissing, "no relay is running; start one with service.Relay or Outbox.Serve")
	report(s.Parked > 0, "%d parked, each blocking its key; see \"holdfast outbox list\"", s.Parked)
	report(s.Oldest > stuckAfter, "the oldest of %d unsent rows has waited %v", s.Backlog, s.Oldest.Round(time.Second))
	report(s.Overdue > stuckAfter, "a delayed event is %v overdue", s.Overdue.Round(time.Second))
	return s, nil
}

func (o *Outbox) status(ctx context.Context) (eventbus.OutboxHealth, error) {
	t := o.schema.Table
	s := eventbus.OutboxHealth{Table: t.String()}
	var now, oldest, finished, firstDue, beat int64
	var failures, tried int
	err := t.Row(ctx, o.db, `SELECT `+t.Millis(`{now}`)+`, (SELECT count(*)`+unsent(t)+`),
		`+t.Millis(`(SELECT created_at`+unsent(t)+oldestFirst+` LIMIT 1)`)+`, coalesce((SELECT attempts`+unsent(t)+oldestFirst+` LIMIT 1), 0),
		(SELECT count(*)`+failed(t)+`), (SELECT count(*)`+failed(t)+` AND f.state = 'parked'),
		`+t.Millis(`(SELECT max(done_at) FROM {table} WHERE done_at IS NOT NULL AND done_at > {now+$1} AND state = 'sent')`),
		-missingAfter.Milliseconds()).Scan(&now, &s.Backlog, &oldest, &tried, &failures, &s.Parked, &finished)
	if err != nil {
		return s, err
	}
	since := func(millis int64) time.Duration {
		if millis == 0 {
			return 0
		}
		return time.Duration(max(now-millis, 0)) * time.Millisecond
	}
	s.Oldest, s.Retrying = since(oldest), failures-s.Parked

	err = t.Row(ctx, o.db, `SELECT (SELECT count(*) FROM {table:_delayed}), `+t.Millis(`(SELECT min(due_at) FROM {table:_delayed})`)+`, `+
		t.Millis(`(SELECT max(seen_at) FROM {table:_relay})`)).Scan(&s.Delayed, &firstDue, &beat)
	if t.IsOutOfReach(err) { // then only a row that nothing has tried to send shows it
		s.RelayMissing = finished == 0 && tried == 0 && s.Oldest > missingAfter
		return s, nil
	}
	s.Overdue, s.RelayMissing = since(firstDue), finished == 0 && (beat == 0 || since(beat) > missingAfter)
	return s, err
}

// beat shows that a relay is running, if the table for that can be used.
func (o *Outbox) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if usable, err := o.delayed.Usable(ctx, o.db); !usable {
		return err
	}
	const upsert = `ON CONFLICT (id) DO UPDATE SET`
	_, err := o.schema.Exec(ctx, o.db, `INSERT INTO {table:_relay} (id, seen_at) VALUES (1, {now}) `+
		o.schema.Pick(upsert, upsert, `ON DUPLICATE KEY UPDATE`)+` seen_at = {now}`)
	if o.schema.IsOutOfReach(err) {
		return nil
	}
	return err
}

// Watch shows the result of [Outbox.Status] in the health and the metrics of bus, until ctx ends. [Outbox.Serve] does that too,
// so Watch is for a service that only writes, or that runs the relay under a lease of its own.
func (o *Outbox) Watch(ctx context.Context, bus *eventbus.Bus) {
	show, remove := inside.Of(bus).Outboxes.Add(o.schema.String())
	defer remove()
	for first, missing := true, false; ; first = false {
		began := time.Now()
		call, cancel := context.WithTimeout(ctx, callTimeout)
		s, err := o.Status(call)
		if cancel(); ctx.Err() != nil {
			return
		}
		if err != nil {
			s.Reasons = []string{err.Error()}
		}
		if !first || !s.RelayMissing { // a relay that starts with the watch has yet to show itself
			show(s)
			if s.RelayMissing && !missing {
				inside.Of(bus).Logger.Warn("holdfast: no relay is running, so an outbox's events and timers wait; start one with service.Relay or Outbox.Serve", "table", s.Table)
			}
			missing = s.RelayMissing || missing && s.Unknown
		}
		if !pace.Sleep(ctx, max(watchEvery, min(20*time.Since(began), callTimeout))) {
			return
		}
	}
}
