package consume

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast/holdfast/internal/core/batch"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxSights = 32
	withheld  = "[withheld]"
)

// Redactor returns the function that hides m's secrets in a text.
type Redactor func(m *transport.Message) func(text string) string

// Sight is something that a handler has seen, whose secrets cannot be found in its event as that came.
type Sight struct {
	Message   *transport.Message
	Tombstone bool

	// Secrets is nil if they are in Message's body.
	Secrets Revealer
}

// Revealer returns a message that has a sight's secrets, or nil if there are none. If they are not known, the handler's
// error is withheld. It is called only after a failure.
type Revealer func(seen *transport.Message, tombstone bool) (m *transport.Message, known bool)

// sights are those of one attempt, or of one call of a batch handler.
type sights struct {
	mu         sync.Mutex
	all        []Sight
	first      [1]Sight // backs all, so that the usual single sight costs no allocation
	overflowed bool     // an encrypted one was past the bound, so the error is withheld; any other is forgotten
}

type sightsKey struct{}

// Conceal keeps what s has out of any error of ctx's handler.
func Conceal(ctx context.Context, s Sight) {
	var seen *sights
	if a := attemptOf(ctx); a != nil { // asked first, since any other key makes an attempt join its contexts
		seen = &a.seen
	} else if seen, _ = ctx.Value(sightsKey{}).(*sights); seen == nil {
		return
	}
	seen.mu.Lock()
	defer seen.mu.Unlock()
	if seen.all == nil {
		seen.all = seen.first[:0]
	}
	if len(seen.all) < maxSights {
		seen.all = append(seen.all, s)
	} else if packing.IsPrivate(s.Message) {
		seen.overflowed = true
	}
}

// forget lets go of the bodies, since an attempt outlasts its handler.
func (seen *sights) forget() {
	seen.mu.Lock()
	defer seen.mu.Unlock()
	seen.all, seen.first = nil, [1]Sight{}
}

// secrets are what some sights turn out to have.
type secrets struct {
	named   []*transport.Message     // whose fields are secret by their names
	private map[privateKind][][]byte // bodies of which everything is
	unknown bool
}

// privateKind is what the bodies that can be searched as one have in common.
type privateKind struct {
	mark   string
	isJSON bool
}

func (s *secrets) learn(seen *sights) {
	seen.mu.Lock()
	all, overflowed := slices.Clone(seen.all), seen.overflowed
	seen.mu.Unlock()
	s.unknown = s.unknown || overflowed
	for _, sight := range all {
		m, known := sight.Message, sight.Secrets == nil
		if !known {
			_ = guard.Call(func() { m, known = sight.Secrets(m, sight.Tombstone) }) // after a crash they are not known
		}
		switch {
		case !known:
			s.unknown = true
		case m == nil:
		case packing.IsPrivate(m):
			if s.private == nil {
				s.private = map[privateKind][][]byte{}
			}
			body := foreign.Legible(m)
			kind := privateKind{m.Headers[packing.PrivateHeader], json.Valid(body)}
			s.private[kind] = append(s.private[kind], body)
		default:
			s.named = append(s.named, m)
		}
	}
}

// hider returns the function that takes the secrets out of an error. It searches many private bodies as one, so that
// the errors of a batch do not cost the square of its size.
func (s *secrets) hider(redact Redactor) func(error) error {
	var steps []func(string) string
	for _, m := range s.named {
		steps = append(steps, redact(m))
	}
	for kind, bodies := range s.private {
		all := &transport.Message{Headers: map[string]string{packing.PrivateHeader: kind.mark}, Body: bodies[0]}
		if len(bodies) > 1 || kind.isJSON {
			all.Body = slices.Concat([]byte("["), bytes.Join(bodies, []byte(",")), []byte("]"))
		}
		steps = append(steps, redact(all))
	}
	return func(err error) error {
		if s.unknown {
			return concealed(err, withheld)
		}
		text := err.Error()
		for _, hide := range steps {
			text = hide(text)
		}
		return concealed(err, text)
	}
}

// concealed is [Reworded] for a text that may have lost the words which an operator looks for.
func concealed(err error, text string) error {
	kind := ""
	if _, panicked := errors.AsType[*middleware.PanicError](err); panicked {
		kind = "panic"
	} else if errors.Is(err, event.ErrValidation) {
		kind = event.ErrValidation.Error()
	}
	if strings.Contains(err.Error(), kind) && !strings.Contains(text, kind) {
		text = kind + ": " + text
	}
	return Reworded(err, text)
}

// Concealing is the middleware that applies [Conceal]. It goes outside recover, and inside all that record an error.
func Concealing(next transport.Handler) transport.Handler {
	return func(ctx context.Context, m *transport.Message) error {
		err := next(ctx, m)
		if err == nil {
			return nil
		}
		if a := attemptOf(ctx); a != nil && a.leftOut() == nil {
			var s secrets
			s.learn(&a.seen)
			return s.hider(a.engine.cfg.Redact)(err)
		}
		return err
	}
}

// concealBatch is [Concealing] for a call of a batch handler, before a watcher sees its result. Any event's error may
// quote any other event.
func (e *Engine) concealBatch(ctx context.Context, attempts []*attempt, call func(context.Context) error) error {
	var seen sights
	result := call(context.WithValue(ctx, sightsKey{}, &seen))
	if result == nil {
		return nil
	}
	var all secrets
	all.learn(&seen)
	shared, own := len(all.named), make([]secrets, len(attempts))
	for i, a := range attempts {
		before := len(all.named)
		all.learn(&a.seen)
		own[i].named = all.named[before:]
	}
	errs, each := batch.Split(result, len(attempts))
	if !each {
		return all.hider(e.cfg.Redact)(result)
	}
	all.named, errs = all.named[:shared], slices.Clone(errs)
	hide := all.hider(e.cfg.Redact)
	for i, err := range errs {
		if err != nil {
			errs[i] = hide(own[i].hider(e.cfg.Redact)(err))
		}
	}
	return batch.Join(errs)
}

// Reworded returns an error with that text, which otherwise is err.
func Reworded(err error, text string) error {
	if text == err.Error() {
		return err
	}
	return &rewordedError{err, text}
}

type rewordedError struct {
	error
	text string
}

func (e *rewordedError) Error() string { return e.text }
func (e *rewordedError) Unwrap() error { return e.error }
