package sagas

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/store/record"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

const maxEventID = 1024 // which another client's may exceed, and an index may not

// incoming is an event that has been read.
type incoming struct {
	msg      *transport.Message
	eventID  string
	instance string
	step     *Step
	run      Run
	wasKept  bool
}

// label names the event's step in the history.
func (e *incoming) label() string {
	if e.step.Kind == Timer {
		return "timer " + e.step.Name
	}
	return e.step.Name
}

// read returns m as its step takes it, and the step's context.
func (d *Definition) read(ctx context.Context, m *transport.Message) (context.Context, *incoming, error) {
	if m.Topic == d.TimerTopic() {
		e, err := d.readTimer(m)
		return ctx, e, err
	}
	e := &incoming{msg: m}
	if d.IsOwn(m) {
		original, err := unwrap(m)
		if err != nil {
			return ctx, nil, middleware.Permanent(fmt.Errorf("the event of %s is not one that the saga kept: %w", m.Topic, err))
		}
		delivery := middleware.DeliveryFrom(ctx)
		e.msg, e.wasKept, delivery.Message = original, true, original
		ctx = middleware.WithDelivery(ctx, delivery)
	}
	if e.step = d.find(e.msg.Topic, Start, On); e.step == nil {
		return ctx, nil, fmt.Errorf("there is no step for the topic %q", e.msg.Topic)
	}
	if e.eventID = e.msg.ID; e.eventID == "" { // it can never be a duplicate
		e.eventID = event.NewID()
	} else if len(e.eventID) > maxEventID {
		return ctx, nil, middleware.Permanent(fmt.Errorf("the event's ID has %d bytes; the limit is %d", len(e.eventID), maxEventID))
	}
	var err error
	if e.instance, e.run, err = e.step.Read(ctx, e.msg); err != nil {
		return ctx, nil, err
	}
	if err := CheckName("the key that finds the instance", e.instance); err != nil {
		return ctx, nil, middleware.Permanent(fmt.Errorf("%s: %w", e.msg.Topic, err))
	}
	return ctx, e, nil
}

// CheckName refuses what cannot be an instance's ID, a stage or a timer's name. Its error does not quote it.
func CheckName(what, name string) error {
	switch {
	case strings.TrimSpace(name) == "":
		return errors.New(what + " is empty")
	case len(name) > 255:
		return fmt.Errorf("%s has %d bytes; the limit is 255", what, len(name))
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return errors.New(what + " must be UTF-8 with no NUL")
	}
	return nil
}

// never is the ExpiresAt of the saga's own events, so that a bus's Lifetime cannot leave an instance waiting for one.
var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// ownKey is the key of an instance's timers and kept events, and a stored format. It is not the instance's ID, which may be
// private, and which the saga's other events may have as their key: a parked one of those must not hold back a time-out.
func (d *Definition) ownKey(instance string) string {
	sum := sha256.Sum256([]byte(d.Name + " " + instance))
	return "saga-" + hex.EncodeToString(sum[:16])
}

// IsOwn reports whether m is a timer or a kept event, even if it is known by the topic that it first had.
func (d *Definition) IsOwn(m *transport.Message) bool {
	if m.Topic == d.TimerTopic() || m.Topic == d.EarlyTopic() {
		return true
	}
	original, err := unwrap(m)
	return err == nil && m.Topic == original.Topic
}

// timerBody is a stored format. It repeats the event's ID, which middleware may change.
type timerBody struct {
	Instance string `json:"instance"`
	Timer    string `json:"timer"`
	Event    string `json:"event"`
}

func (d *Definition) timerEvent(instance, name string, timer PendingTimer) *transport.Message {
	body, _ := json.Marshal(timerBody{instance, name, timer.EventID}) // strings always encode
	return &transport.Message{
		ID: timer.EventID, Topic: d.TimerTopic(), Key: d.ownKey(instance), Body: body, ContentType: "application/json", DeliverAt: timer.Due, ExpiresAt: never,
	}
}

func (d *Definition) readTimer(m *transport.Message) (*incoming, error) {
	var body timerBody
	err := json.Unmarshal(m.Body, &body)
	if err = errors.Join(err, CheckName("its instance", body.Instance), CheckName("its ID", body.Event)); err != nil {
		return nil, middleware.Permanent(fmt.Errorf("the event of %s is not a timer: %w", m.Topic, err))
	}
	step := d.find(body.Timer, Timer)
	if step == nil { // which matters only if it is still set. A retry may reach a newer replica.
		step = &Step{Kind: Timer, Name: body.Timer, Fire: func(context.Context, *Turn) error {
			return fmt.Errorf("there is no step for the timer %q", body.Timer)
		}}
	}
	return &incoming{msg: m, eventID: body.Event, instance: body.Instance, step: step, run: step.Fire}, nil
}

// originalHeader is a stored format. It has a kept event's own fields, as a message record in base64.
const originalHeader = "hf-saga-event"

// wrap returns the event that stands for e in the outbox until a given time. Its body and headers are e's, so that
// redaction and encryption treat it as they would e.
func (d *Definition) wrap(e *incoming, until time.Time) *transport.Message {
	fields := *e.msg
	fields.ID, fields.Body, fields.Headers, fields.ReplyTo = e.eventID, nil, nil, ""
	m := &transport.Message{
		Topic: d.EarlyTopic(), Key: d.ownKey(e.instance), Body: e.msg.Body, ContentType: e.msg.ContentType, Headers: packing.Without(e.msg).Headers,
		DeliverAt: until, ExpiresAt: never,
	}
	m.Headers[originalHeader] = base64.StdEncoding.EncodeToString(record.Append(nil, &fields))
	return m
}

var errNoOriginal = errors.New("it has no header " + originalHeader)

func unwrap(m *transport.Message) (*transport.Message, error) {
	if m.Headers[originalHeader] == "" {
		return nil, errNoOriginal
	}
	fields, err := base64.StdEncoding.DecodeString(m.Headers[originalHeader])
	if err != nil {
		return nil, err
	}
	original, err := record.Parse(fields)
	if err != nil {
		return nil, err
	}
	original.Body, original.Headers = m.Body, packing.Without(m, originalHeader).Headers
	return original, nil
}
