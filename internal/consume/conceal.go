package consume

import (
	"context"
	"slices"

	"github.com/holdfast/holdfast/internal/core/batch"
	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/transport"
)

// An attempt that has seen more than this, as by making many private requests, has its errors withheld.
const maxConcealers = 32

const withheld = "[withheld]"

// Redactor hides m's secrets in text.
type Redactor func(m *transport.Message, text string) string

// concealer hides in text the secrets of something that an attempt has seen.
type concealer func(hide Redactor, text string) string

// Conceal has f go over the text of any error of ctx's attempt. It is for secrets that cannot be found in the event as
// it came. f is called only after a failure.
func Conceal(ctx context.Context, f func(hide Redactor, text string) string) {
	if a := attemptOf(ctx); a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		if !a.ended && len(a.concealers) <= maxConcealers {
			a.concealers = append(a.concealers, f)
		}
	}
}

// Concealing is the link that applies [Conceal]. It goes outside recover, and inside all that record an error.
func Concealing(next transport.Handler) transport.Handler {
	return func(ctx context.Context, m *transport.Message) error {
		err := next(ctx, m)
		if err == nil {
			return nil
		}
		if a := attemptOf(ctx); a != nil && a.leftOut() == nil {
			return Reworded(err, a.conceal(err.Error()))
		}
		return err
	}
}

func (a *attempt) conceal(text string) string {
	a.mu.Lock()
	concealers := slices.Clone(a.concealers)
	a.mu.Unlock()
	if len(concealers) > maxConcealers {
		return withheld
	}
	for _, f := range concealers {
		if crash := guard.Call(func() { text = f(a.engine.cfg.Redact, text) }); crash != nil {
			return withheld
		}
	}
	return text
}

// concealBatch is [Concealing] for the result of a batch handler, before a watcher sees it.
func concealBatch(result error, attempts []*attempt) error {
	if result == nil {
		return nil
	}
	if errs, own := batch.Split(result, len(attempts)); own {
		errs = slices.Clone(errs)
		for i, err := range errs {
			errs[i] = concealBatch(err, attempts[i:i+1:i+1])
		}
		return batch.Join(errs)
	}
	text := result.Error()
	for _, a := range attempts {
		text = a.conceal(text)
	}
	return Reworded(result, text)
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
