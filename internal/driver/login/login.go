// Package login gets a transport's credentials from the user's function, and keeps them until they are due for
// renewal.
package login

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const maxSecretBytes = 256 << 10 // half of what a Kafka broker reads of a login by default

// Source is safe for concurrent use. All the connections of a transport share one.
type Source struct {
	supply  transport.CredentialsFunc
	asking  chan struct{} // holds a token while supply runs
	current atomic.Pointer[Grant]
}

// Grant is one answer of the user's function. It is never modified.
type Grant struct {
	transport.Credentials

	// Renew is when to ask again. It is zero if the credentials have no expiry.
	Renew time.Time
}

// New returns a source that has not yet called supply.
func New(supply transport.CredentialsFunc) *Source {
	return &Source{supply: supply, asking: make(chan struct{}, 1)}
}

// Get returns the credentials for a new connection. If fresh ones are due and cannot be had, it goes on with
// those that are still valid. It returns when ctx ends, even if the user's function does not.
func (s *Source) Get(ctx context.Context) (*Grant, error) {
	old := s.current.Load()
	if deadline, ok := ctx.Deadline(); ok && old != nil && deadline.Before(old.Expires) {
		var cancel func() // leave time to log in with the old ones
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	fresh, err := s.Fresh(ctx)
	if err != nil && old != nil && time.Now().Before(old.Expires) {
		return old, nil
	}
	return fresh, err
}

// Fresh is Get, but fails where that would go on with old credentials.
func (s *Source) Fresh(ctx context.Context) (*Grant, error) {
	if g := s.undue(); g != nil {
		return g, nil
	}
	g, err := s.askInTurn(ctx)
	if err != nil {
		return nil, fmt.Errorf("get the credentials: %w", err)
	}
	return g, nil
}

// Refused says that the broker did not accept g, so that the next Get asks again.
func (s *Source) Refused(g *Grant) { s.current.CompareAndSwap(g, nil) }

func (s *Source) undue() *Grant {
	if g := s.current.Load(); g != nil && time.Now().Before(g.Renew) {
		return g
	}
	return nil
}

func (s *Source) askInTurn(ctx context.Context) (*Grant, error) {
	select {
	case s.asking <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	var fresh *Grant
	err, done := errors.New("the Credentials function panicked"), make(chan struct{})
	go func() {
		defer func() {
			_ = recover() // its value may hold a secret
			<-s.asking
			close(done)
		}()
		fresh, err = s.ask(ctx)
	}()
	if !pace.Wait(ctx, done) {
		return nil, context.Cause(ctx)
	}
	return fresh, err
}

func (s *Source) ask(ctx context.Context) (*Grant, error) {
	if g := s.undue(); g != nil {
		return g, nil // another connection has just asked
	}
	c, err := s.supply(ctx)
	// A secret that was read from a file ends with its line.
	c.User, c.Secret = strings.TrimRight(c.User, "\r\n"), strings.TrimRight(c.Secret, "\r\n")
	g, left := &Grant{Credentials: c}, time.Until(c.Expires)
	switch {
	case err != nil:
		return nil, err
	case c.Secret == "":
		return nil, errors.New("the Secret is empty")
	case len(c.Secret) > maxSecretBytes:
		return nil, fmt.Errorf("the Secret is %d bytes; the limit is %d", len(c.Secret), maxSecretBytes)
	case c.Expires.IsZero():
	case left <= 0:
		return nil, fmt.Errorf("they expired at %s", c.Expires.UTC().Format(time.RFC3339))
	default:
		g.Renew = time.Now().Add(left / 4 * 3)
	}
	s.current.Store(g)
	return g, nil
}
