package eventlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// The reasons, besides [ErrNotFound] and [middleware.ErrExpired], for which an event is not sent again.
var (
	ErrNoOriginal = errors.New("eventlog: no original was kept")
	ErrUnknownKey = errors.New("eventlog: the key was not given")
	ErrWrongKey   = errors.New("eventlog: wrong key")
	ErrChanged    = errors.New("eventlog: a record was changed")
	ErrAmbiguous  = errors.New("eventlog: different events have this ID")
	ErrRequest    = errors.New("eventlog: the event is a request")
)

// Ref names an event by its ID, or by the Seq of one of its records. Seq chooses among events that share an
// ID, and finds one that has none. If both are set they must agree.
type Ref struct {
	ID  string
	Seq int64
}

func (ref Ref) describe() string {
	switch {
	case ref.Seq == 0:
		return fmt.Sprintf("event %.255q", ref.ID)
	case ref.ID == "":
		return fmt.Sprintf("record %d", ref.Seq)
	}
	return fmt.Sprintf("record %d of event %.255q", ref.Seq, ref.ID)
}

// Resend publishes an event's original to every group that subscribes to its topic, and returns once the
// broker has confirmed it. It refuses a request, whose caller has gone, and an event that has expired.
//
// p is a transport or a bus. A bus applies its middleware, and fills in a Source that the event lacks.
func (rd *Reader) Resend(ctx context.Context, p transport.Publisher, ref Ref) error {
	if p == nil {
		return errors.New("eventlog: the publisher is nil")
	}
	m, err := rd.Original(ctx, ref)
	switch {
	case err != nil:
		return err
	case m.ReplyTo != "":
		return fmt.Errorf("%w: nobody waits for the reply to %s", ErrRequest, ref.describe())
	case m.Expired():
		return fmt.Errorf("eventlog: %s: %w at %s", ref.describe(), middleware.ErrExpired, m.ExpiresAt.Format(time.RFC3339))
	}
	// Inside a handler, a bus would make the handler's event the cause of this one.
	if err := p.Publish(buffer.Confirmed(middleware.WithDelivery(ctx, middleware.Delivery{})), m); err != nil {
		return fmt.Errorf("eventlog: resend %s: %w", ref.describe(), err)
	}
	return nil
}

// Original decrypts an event, secrets and all. It is the first accepted publish of the ID, or failing that the
// first copy that the reader has a key for, such as the one that a handler was given.
//
// Records of the ID that differ in topic, key or body are [ErrAmbiguous]. One that does not decrypt with its
// key is an error even if another would.
func (rd *Reader) Original(ctx context.Context, ref Ref) (*transport.Message, error) {
	if ref == (Ref{}) {
		return nil, fmt.Errorf("%w: neither an ID nor a Seq was given", ErrNotFound)
	}
	c := choice{keys: rd.keys}
	for r, err := range rd.Records(ctx, Query{ID: ref.ID, Seq: ref.Seq, Originals: true}) {
		if err == nil {
			err = c.consider(r)
		}
		if err != nil {
			return nil, err
		}
	}
	switch {
	case c.first.Seq == 0 && c.refused:
		return nil, fmt.Errorf("%w of %s: its body could not be packed", ErrNoOriginal, ref.describe())
	case c.first.Seq == 0:
		return nil, fmt.Errorf("%w: the log does not have %s", ErrNotFound, ref.describe())
	case c.best == nil && c.lacking != "":
		return nil, fmt.Errorf("%w: %s needs the key %.40q", ErrUnknownKey, ref.describe(), c.lacking)
	case c.best == nil:
		return nil, fmt.Errorf("%w of %s: its log had no keys, or the event was invalid or over MaxOriginal", ErrNoOriginal, ref.describe())
	}
	return c.best, nil
}

// choice picks an original from the records of one ID.
type choice struct {
	keys    []Key
	first   Record
	best    *transport.Message
	from    Record // of best
	lacking string // the ID of a key that was not given
	refused bool   // a publish failed before its body was packed
}

func (c *choice) consider(r Record) (err error) {
	if packing.IsRefused(r.Headers) { // it has no body to compare
		c.refused = true
		return nil
	}
	var m *transport.Message
	if i := slices.IndexFunc(c.keys, func(k Key) bool { return k.id == r.KeyID }); i >= 0 {
		if m, err = c.keys[i].open(r); err != nil {
			return err
		}
	} else if c.lacking == "" {
		c.lacking = r.KeyID
	}
	if c.first.Seq == 0 {
		c.first = r
	}
	if r.Topic != c.first.Topic || r.Key != c.first.Key || r.BodyBytes != c.first.BodyBytes {
		return ambiguous(c.first, r)
	}
	if m == nil {
		return nil
	}
	if c.best != nil && (m.Key != c.best.Key || !bytes.Equal(m.Body, c.best.Body)) {
		return ambiguous(c.from, r)
	}
	if c.best == nil || r.Outcome == Published && c.from.Outcome != Published {
		c.best, c.from = m, r
	}
	return nil
}

func ambiguous(a, b Record) error {
	return fmt.Errorf("%w: records %d and %d of %q differ in topic, key or body; choose one by its number", ErrAmbiguous, a.Seq, b.Seq, a.ID)
}
