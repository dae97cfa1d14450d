package eventlog

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/lineage"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

// entry is a record before redaction. It never leaves the process.
type entry struct {
	bus     *watch
	msg     *transport.Message // the entry's own, once it is queued
	began   time.Time
	took    time.Duration
	outcome Outcome
	cause   string
	group   string
	attempt int
}

func (e entry) size() int { return e.msg.Size() + len(e.cause) }

// watch is a log's view of one bus.
type watch struct {
	log     *Log
	service string
	policy  redact.Policy
}

// Watch makes l a [middleware.Watcher].
func (l *Log) Watch(b middleware.Watched) middleware.Hooks {
	w := &watch{log: l, service: fitName(b.Service), policy: redact.Policy{Fields: slices.Clone(b.Redact.Fields)}}
	return middleware.Hooks{Publish: w.publish, Handle: w.handle, Drop: w.drop}
}

func (w *watch) publish(next transport.Publisher) transport.Publisher {
	return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
		began := time.Now()
		result := next.Publish(ctx, msgs...)
		took := time.Since(began)
		for i, err := range transport.Outcomes(result, len(msgs)) {
			if msgs[i] == nil {
				continue
			}
			e := entry{msg: msgs[i].Clone(), began: began, took: took, outcome: Published}
			if err != nil {
				e.outcome, e.cause = PublishFailed, err.Error()
			}
			w.add(e)
		}
		return result
	})
}

func (w *watch) handle(next transport.Handler) transport.Handler {
	return func(ctx context.Context, m *transport.Message) error {
		d := middleware.DeliveryFrom(ctx)
		e := entry{msg: m.Clone(), began: time.Now(), group: d.Group, attempt: d.Attempt} // the handler may change m
		err := next(ctx, m)
		e.took = time.Since(e.began)
		verdict.Then(ctx, err, d.Attempt, func(o verdict.Outcome) {
			e.outcome, e.cause = outcomeOf(o), o.Cause
			w.add(e)
		})
		return err
	}
}

func outcomeOf(o verdict.Outcome) Outcome {
	switch {
	case o.Kind == verdict.Answered:
		return RequestFailed
	case o.Kind == verdict.Postponed:
		return Postponed
	case o.Action == transport.Retry:
		return Retried
	case o.Action == transport.DeadLetter:
		return DeadLettered
	case o.Action == transport.Release:
		return Released
	}
	return Handled
}

func (w *watch) drop(d buffer.Drop) {
	cause := string(d.Reason)
	if d.MayHaveArrived {
		cause += " (it may have arrived)"
	}
	if d.Err != nil {
		cause += ": " + d.Err.Error()
	}
	w.add(entry{msg: d.Message.Clone(), began: time.Now(), outcome: Dropped, cause: cause})
}

func (w *watch) add(e entry) {
	e.bus = w
	if err := w.log.queue.add(e); err != nil {
		w.log.missed.add(1, err)
	}
}

// record does the costly work, on the writer's goroutine. Cutting comes after redaction, which could not
// recognise half of a secret.
func (e entry) record(cfg Config) (Record, error) {
	m, view := e.msg, e.bus.policy.View(e.msg)
	flow := m.CorrelationID
	if m.ReplyTo != "" {
		flow = cmp.Or(m.Headers[lineage.FlowHeader], flow)
	}
	r := Record{
		Time: e.began.UTC().Truncate(time.Microsecond), Took: e.took.Truncate(time.Microsecond), Outcome: e.outcome,
		Service: e.bus.service, Group: fitName(e.group), Attempt: e.attempt,
		ID: fitName(m.ID), Topic: fitName(m.Topic), Key: fitName(m.Key), Source: fitName(m.Source),
		CorrelationID: fitName(flow), CausationID: fitName(m.CausationID),
		ContentType: fitName(e.bus.policy.View(nil).Text(m.ContentType)), BodyBytes: len(m.Body),
	}
	if e.cause != "" {
		r.Error, _ = fit(view.Text(e.cause), maxError)
	}
	var headersCut bool
	r.Headers, headersCut = fitHeaders(view.Headers)
	r.Body, r.Cut = fit(view.Body, *cfg.MaxBody)
	r.Cut = r.Cut || headersCut
	if len(cfg.Keys) == 0 || m.Size() > cfg.MaxOriginal || m.Validate() != nil || packing.IsRefused(m.Headers) {
		return r, nil
	}
	return cfg.Keys[0].seal(r, m)
}
